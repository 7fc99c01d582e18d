import { rm } from "node:fs/promises";
import { isAbsolute } from "node:path";
import { parseArgs } from "node:util";
import { build } from "rolldown";
import { startVitest } from "vitest/node";

const { values } = parseArgs({
  options: {
    seeds: { type: "string", default: "1000" },
    from: { type: "string", default: "1" },
    story: { type: "string", default: "" },
  },
});
for (const name of ["seeds", "from"] as const) {
  if (/^[1-9]\d*$/.test(values[name])) continue;
  console.error(`--${name} must be a whole number from 1, not "${values[name]}".`);
  process.exit(2);
}

// As one file the stories run faster, and the source may change during a long search. The whole search is one test.
const file = `dist/search-${process.pid}.js`;
await build({
  input: "test/simulation/search.ts",
  platform: "node",
  external: (name, importer) => importer !== undefined && !name.startsWith(".") && !isAbsolute(name),
  output: { file, codeSplitting: false },
});
const vitest = await startVitest("test", [], {
  config: false,
  watch: false,
  include: [file],
  exclude: [],
  testNamePattern: "^the search",
  testTimeout: 0,
  disableConsoleIntercept: true,
  experimental: { viteModuleRunner: false, nodeLoader: false },
  execArgv: ["--min-semi-space-size=64", "--single-threaded-gc"],
  env: { SEARCH: JSON.stringify(values), SEEDS: "0", HISTORY: process.env.HISTORY ?? "15" },
});
await vitest.close();
await rm(file);
