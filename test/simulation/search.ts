import { setImmediate } from "node:timers/promises";
import { expect, test } from "vitest";
import "./connectors-faults.test.js";
import "./elasticity.test.js";
import "./jms-faults.test.js";
import "./members-faults.test.js";
import "./random-faults.test.js";
import { watchPaths } from "./paths.js";
import { faultStories } from "./seeds.js";

function print(title: string, counts: Map<string, number>) {
  const rows = Array.from(counts.keys()).sort();
  console.log(`\n${title}\n${rows.map((name) => `${String(counts.get(name)).padStart(9)}  ${name}`).join("\n")}`);
}

// `npm run simulate` runs this. The stories take the seeds in turn.
test("the search finds no failing seed, and reaches every recovery path", async () => {
  const options = JSON.parse(process.env.SEARCH);
  const stories = Array.from(faultStories).filter(([title]) => title.includes(options.story));
  expect(stories.length, `the stories with "${options.story}" in their title`).toBeGreaterThan(0);
  const { faults, paths } = watchPaths();
  const failures: string[] = [];
  for (let seed = Number(options.from); seed < Number(options.from) + Number(options.seeds); seed++) {
    const [title, story] = stories[seed % stories.length];
    await story(seed).catch((error) => {
      failures.push(`seed ${seed}: ${title}`);
      console.log(`FAILED seed ${seed}: ${title}\n  ${error}`, error.actual ?? "");
    });
    if (seed % 1000 === 0) console.log(`At seed ${seed}.`);
    await setImmediate();
  }
  print("Faults injected", faults);
  print("Paths reached", paths);
  console.log(`\n${options.seeds} seeds, of which ${failures.length} failed.`);
  // One story alone cannot reach every path.
  const unreached = Array.from(paths.keys()).filter((name) => paths.get(name) === 0 && options.story === "");
  expect({ failures, unreached }).toEqual({ failures: [], unreached: [] });
});
