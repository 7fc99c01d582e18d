import { existsSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { mutations } from "../../scripts/mutations.js";

test.each(mutations)("the mutation $name still fits the source", ({ file, from, suite }) => {
  expect(readFileSync(file, "utf8").split(from)).toHaveLength(2);
  expect(existsSync(suite)).toBe(true);
});
