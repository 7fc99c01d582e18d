import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { KiB, MiB } from "../../lib/message/limits.js";
import { Backlogs } from "../../services/connection-manager/backlogs.js";
import { WindowPool, windowBytesMin } from "../../services/connection-manager/window-pool.js";
import { connectTo, freshName, numbers, take, useBroker } from "../support/broker.js";
import { connectStomp } from "../support/stomp.js";

const broker = useBroker();
const patiently = { timeout: 60_000 };

async function subscribeDeaf(topic: string, count: number) {
  for (const _ of numbers(count)) {
    const stomp = await connectStomp(broker);
    await stomp.ask("SUBSCRIBE", { id: 1, destination: `/topic/${topic}`, ack: "client" });
    stomp.socket.pause();
  }
}

test("windows that stand still take no more than the pool, and idle ones give it back", () => {
  const pool = new WindowPool();
  let narrowed = 0;
  const users = numbers(1000).map(() => ({ heldBytes: 0, onNarrowed: () => narrowed++ }));
  const takenBytes = () => users.reduce((sum, user) => sum + pool.bytesOf(user) - windowBytesMin, 0);
  for (const user of users) {
    pool.onUse(user, 16 * MiB, 8 * MiB);
    user.heldBytes = pool.bytesOf(user);
  }
  expect(pool.bytesOf(users[0])).toBe(8 * MiB);
  for (const _ of numbers(3)) pool.tick(1000);
  expect(takenBytes() / MiB).toBeCloseTo(64, 0);
  expect(narrowed).toBe(0);

  for (const user of users) user.heldBytes = 0;
  pool.tick(1000);
  expect(takenBytes()).toBe(0);
  expect(narrowed).toBeGreaterThan(8);
});

test("in a congestion only those that read nothing are dropped, the largest first, and no more than need be", () => {
  const [changes, dropped] = [[], []];
  const backlogs = new Backlogs(
    (isCongested) => changes.push(isCongested),
    () => {},
  );
  const [slow] = Object.entries({ slow: 100, small: 10, huge: 90, large: 80 }).map(([name, size]) => {
    const backlog = { unreadBytes: size * MiB, drop: () => dropped.push(name) };
    backlogs.all.add(backlog);
    return backlog;
  });
  for (const _ of numbers(50)) {
    slow.unreadBytes--;
    backlogs.tick(100);
  }
  expect(dropped).toEqual(["huge", "large"]);
  expect(changes).toEqual([true, false]);
});

test("consumers that do not read share a bounded window, and stay connected", async () => {
  const [topic, connection] = [freshName(), await connectTo(broker)];
  await subscribeDeaf(topic, 40);
  const reader = await connection.consume(`topic:${topic}`);
  for (const _ of numbers(64)) await connection.send(`topic:${topic}`, new Uint8Array(256 * KiB));
  await Promise.all((await take(reader, 64)).map((message) => message.ack()));
  const { inFlight, consumers } = await connection.show(`topic:${topic}`);
  // The system buffers up to 4 MiB for each.
  expect(inFlight * 256 * KiB).toBeLessThan(64 * MiB + 40 * 5.5 * MiB);
  expect(consumers).toBe(41);
});

test("consumers that leave large messages unread are dropped, and one that reads is served", async () => {
  const [topic, connection] = [freshName(), await connectTo(broker)];
  await subscribeDeaf(topic, 24);
  const reader = await connection.consume(`topic:${topic}`);
  await connection.send(`topic:${topic}`, new Uint8Array(15 * MiB));
  await expect.poll(async () => (await connection.show(`topic:${topic}`)).consumers, patiently).toBeLessThan(25);
  await connection.send(`topic:${topic}`, "more");
  expect((await take(reader, 2))[1].body).toBe("more");
});

test("a flow goes on after a pause has narrowed its windows", async () => {
  const [queue, connection] = [freshName(), await connectTo(broker)];
  const consumer = await connection.consume(queue);
  for (const pauseMs of [2500, 0]) {
    await Promise.all(numbers(90).map(() => connection.send(queue, new Uint8Array(100 * KiB))));
    await take(consumer, 90);
    await sleep(pauseMs);
  }
  expect(await connection.show(queue)).toMatchObject({ ready: 0, inFlight: 180 });
});
