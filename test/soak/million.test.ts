import { expect, test } from "vitest";
import { fill } from "../../bench/figures.js";
import { eventually } from "../../scripts/launch.js";
import { startCapped } from "./capped-broker.js";
import { Flow } from "./flow.js";
import { print, watch } from "./watch.js";

const million = 1_000_000;

/** `fill` for bodies that are counted. */
const sendMillion = (connection, flow: Flow, address: string, options = () => ({})) =>
  fill({ send: () => flow.send((body) => connection.send(address, body, options())) } as never, address, million, 128);

test("a million messages expire at once on each shard: dropped, kept there, and sent to another", async () => {
  const broker = await startCapped();
  const watching = await watch(broker);
  const connection = await broker.connect();
  const queues = {
    dropped: { shards: [0] },
    kept: { shards: [1], expiryQueue: "queue:kept.dlq" },
    sent: { shards: [2], expiryQueue: "queue:far" },
  };
  await connection.admin.apply({ queues: { ...queues, far: { shards: [0] } } });
  const flows = { dropped: new Flow(100), kept: new Flow(100), sent: new Flow(100) };
  // A trial tells how long the sending will take on this machine.
  const trialMs = Date.now();
  await fill(connection, "trial", million / 10, 128, () => ({ ttlMs: 1 }));
  const expiresAtMs = Date.now() + 36 * (Date.now() - trialMs);
  const options = () => ({ ttlMs: Math.max(expiresAtMs - Date.now(), 1) });
  for (const [name, flow] of Object.entries(flows)) await sendMillion(connection, flow, name, options);

  const countOf = async (name: string) => (await connection.show(name)).ready;
  const counts = () => Promise.all([...Object.keys(queues), "kept.dlq", "far"].map(countOf));
  const waiting = (await counts()).slice(0, 3).reduce((sum, count) => sum + count);
  await expect.poll(counts, { timeout: 300_000, interval: 200 }).toEqual([0, 0, 0, million, million]);
  print({ "expired at once": waiting, "ms until all had gone": Date.now() - expiresAtMs });
  await connection.consume("kept.dlq", { onMessage: flows.kept.onMessage });
  await connection.consume("far", { onMessage: flows.sent.onMessage });
  await flows.kept.verify();
  await flows.sent.verify();
  await watching.verify();
});

test("a million messages become dead letters in one rollback", async () => {
  const broker = await startCapped();
  const watching = await watch(broker);
  const [connection, flow] = [await broker.connect(), new Flow(100)];
  await connection.admin.configure("doomed", { redelivery: { attempts: 1 } });
  await sendMillion(connection, flow, "doomed");
  const session = await connection.session({ mode: "transacted" });
  const consumer = await session.consume("doomed");
  for (let count = 0; count < million; count++) consumer.receiveNow() ?? (await consumer.receive());

  const startMs = performance.now();
  await session.rollback();
  await eventually(async () => (await connection.show("doomed")).deadLetters === million, 300_000, 100);
  print({ "ms until all were dead letters": Math.round(performance.now() - startMs) });
  await connection.consume("doomed.dlq", { onMessage: flow.onMessage });
  await flow.verify();
  await watching.verify();
});
