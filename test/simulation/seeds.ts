import { test } from "vitest";

/** SEED=17 replays one seed, and SEEDS=5000 runs that many. */
export function seeds(count: number) {
  if (process.env.SEEDS === undefined && process.env.SEED !== undefined) return [Number(process.env.SEED)];
  return Array.from(
    { length: Number(process.env.SEEDS ?? count) },
    (_, index) => Number(process.env.SEED ?? 1) + index,
  );
}

type Story = (seed: number) => Promise<unknown>;

/** Every fault story that has been imported, by its title. */
export const faultStories = new Map<string, Story>();

/** Makes a test of each seed, and of those that `onceFailed`. It also offers the story to `npm run simulate`. */
export function forSeeds(count: number, onceFailed: number[] = []) {
  return (title: string, story: Story) => {
    faultStories.set(title.replace(": seed %i", ""), story);
    test.each([...seeds(count), ...((process.env.SEED ?? process.env.SEEDS) ? [] : onceFailed)])(title, story);
  };
}
