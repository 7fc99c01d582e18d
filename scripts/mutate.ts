// Breaks each safety rule in turn, in memory, and names the test that notices. Exits with 1 if none does.

import { resolve } from "node:path";
import { startVitest, type TestCase } from "vitest/node";
import { type Mutation, mutations } from "./mutations.js";

/** The tests that failed. It stops at the first. */
async function run(suite: string, mutation?: Mutation): Promise<TestCase[]> {
  const transform = (source: string, file: string): string | undefined =>
    mutation && file === resolve(mutation.file) ? source.replace(mutation.from, () => mutation.to) : undefined;
  const vitest = await startVitest(
    "test",
    [suite],
    { watch: false, bail: 1, silent: true, reporters: [{}] },
    { plugins: [{ name: "mutation", enforce: "pre", transform }] },
  );
  const tests = vitest.state.getTestModules().flatMap(({ children }) => Array.from(children.allTests()));
  await vitest.close();
  if (tests.length === 0) throw new Error(`The suite ${suite} could not be loaded.`);
  return tests.filter((test) => test.result().state === "failed");
}

const [pattern = ""] = process.argv.slice(2);
const chosen = mutations.filter(({ name }) => name.includes(pattern));
if (chosen.length === 0) throw new Error(`No mutation has "${pattern}" in its name.`);
for (const suite of new Set(chosen.map(({ suite }) => suite))) {
  const [failed] = await run(suite);
  if (failed !== undefined) throw new Error(`"${failed.name}" in ${suite} fails without any mutation.`);
}
let unnoticed = 0;
for (const mutation of chosen) {
  const [failed] = await run(mutation.suite, mutation);
  if (failed === undefined) unnoticed++;
  const cause = failed?.result().errors?.[0]?.message.split("\n")[0];
  console.log(`${mutation.name}\n  ${failed ? `${mutation.suite}: ${failed.name}\n  ${cause}` : "NOT NOTICED"}`);
}
console.log(`\n${chosen.length} mutations, of which ${unnoticed} went unnoticed.`);
// Vitest has set it for the failures that were wanted.
process.exitCode = unnoticed > 0 ? 1 : 0;
