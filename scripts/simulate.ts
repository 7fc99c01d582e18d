import { parseArgs } from "node:util";
import { startVitest } from "vitest/node";

const { values } = parseArgs({
  options: {
    seeds: { type: "string", default: "100" },
    from: { type: "string", default: "1" },
    story: { type: "string", default: "" },
  },
});
for (const name of ["seeds", "from"] as const) {
  if (/^[1-9]\d*$/.test(values[name])) continue;
  console.error(`--${name} must be a whole number from 1, not "${values[name]}".`);
  process.exit(2);
}

// The stories are TypeScript that is never built, so Vitest loads them. The whole search is one test.
const vitest = await startVitest("test", [], {
  config: false,
  watch: false,
  include: ["test/simulation/search.ts"],
  testNamePattern: "^the search",
  testTimeout: 0,
  disableConsoleIntercept: true,
  env: { SEARCH: JSON.stringify(values), SEEDS: "0", HISTORY: process.env.HISTORY ?? "15" },
});
await vitest.close();
