import { setImmediate as nextTurn } from "node:timers/promises";
import { expect, test } from "vitest";
import { Turnstile } from "../../lib/coordination/turnstile.js";
import { numbers } from "../support/broker.js";

test("calls take turns in order, and a failure ends those that wait without using up the room", async () => {
  const [turnstile, running] = [new Turnstile(2), []];
  const pass = (number: number) =>
    turnstile
      .pass(() => new Promise((resolve, reject) => running.push({ number, resolve, reject })))
      .catch((error) => error.message);
  const started = () => nextTurn().then(() => running.map(({ number }) => number));
  const calls = numbers(5).map(pass);
  expect(await started()).toEqual([0, 1]);
  running[1].resolve("one");
  expect(await started()).toEqual([0, 1, 2]);
  running[0].reject(new Error("down"));
  await nextTurn();
  running[2].resolve("two");
  expect(await Promise.all(calls)).toEqual(["down", "one", "two", "down", "down"]);
  for (const number of [5, 6, 7]) void pass(number);
  expect(await started()).toEqual([0, 1, 2, 5, 6]);
});
