import { expect, test } from "vitest";
import { Lookahead } from "../../client/conversation/lookahead.js";

test.each([
  { credit: 1000, taken: 700, waitMs: 50, count: 1000 },
  { credit: 1000, taken: 700, waitMs: 500, count: 0 },
  { credit: 1000, taken: 10, waitMs: 50, count: 0 },
  { credit: 10, taken: 10, waitMs: 1, count: 0 },
])("$taken of a credit of $credit in $waitMs ms have $count fetched ahead", ({ credit, taken, waitMs, count }) => {
  let nowMs = 0;
  const lookahead = new Lookahead({ steadyMs: () => nowMs }, () => true);
  lookahead.onCredit(credit);
  for (let left = taken; left > 0; left--) lookahead.onTaken();
  nowMs += waitMs;
  lookahead.onCredit(credit);
  expect(lookahead.count).toBe(count);
  nowMs += 1000;
  lookahead.onCredit(credit);
  expect(lookahead.count).toBe(0);
});
