import { expect, test } from "vitest";
import { MessageEncoder } from "../../lib/message/encode-message.js";
import { LoginAttempts } from "../../services/connection-manager/access/login-attempts.js";
import { allRights, Pass } from "../../services/connection-manager/access/pass.js";
import { Usage, userQuotas } from "../../services/connection-manager/access/usage.js";
import { receiveWithHold } from "../../services/connection-manager/timed-hold.js";
import { Ageing } from "../../services/shard/engine/ageing.js";
import { Step } from "../../services/shard/engine/step.js";
import { ShardState } from "../../services/shard/state/shard-state.js";
import { allOf } from "../support/pipeline.js";
import { type SimCluster, simulate } from "./cluster.js";

const hourMs = 3_600_000;
const dayMs = 24 * hourMs;
const eitherWay = test.each([hourMs, -hourMs, dayMs, -dayMs]);

function jumpAll({ processes }: SimCluster, ms: number) {
  for (const process of processes.values()) process.skewMs += ms;
}

/** How long it takes to end, if every clock jumps a second into it. */
async function timeAcrossJump(cluster: SimCluster, jumpMs: number, wait: Promise<unknown>) {
  const { world } = cluster;
  const startMs = world.nowMs;
  world.after(1000, () => jumpAll(cluster, jumpMs));
  await Promise.race([wait, world.sleep(60_000)]);
  return Math.round((world.nowMs - startMs) / 1000);
}

function jumpPods(cluster: SimCluster, ms: number) {
  for (const pod of cluster.podNames) cluster.process(pod).skewMs += ms;
}

/** Its transaction has received the only message of "orders", and sent one to "invoices". */
async function startWork(cluster: SimCluster) {
  const app = await cluster.connect();
  await app.admin.configure("orders", { ackDeadline: "1m", redelivery: { attempts: 1 } });
  await app.send("orders", "order");
  const session = await app.session({ mode: "transacted" });
  await (await session.consume("orders")).receive();
  await session.send("invoices", "invoice");
  await cluster.world.sleep(2000);
  return { app, session };
}

test("a clock that jumps forwards makes no consumer miss its ack deadline", () =>
  simulate(1, async (cluster, world) => {
    const { app, session } = await startWork(cluster);
    jumpPods(cluster, hourMs);
    await world.sleep(3000);
    await session.commit();
    expect(await app.show("orders")).toMatchObject({ bytes: 0, deadLetters: 0 });
  }));

test("a clock that jumps backwards does not keep a dead app's transaction open", () =>
  simulate(2, async (cluster, world) => {
    const { app } = await startWork(cluster);
    const observer = await cluster.connect();
    expect(await observer.show("invoices")).toMatchObject({ inTransaction: 1 });
    app.process.die();
    await world.sleep(5000);
    jumpPods(cluster, -hourMs);
    await world.sleep(40_000);
    expect(await observer.show("invoices")).toMatchObject({ inTransaction: 0, ready: 0 });
  }));

eitherWay("a timed hold lasts its time though the clocks jump by %i ms", (jumpMs) =>
  simulate(3, async (cluster) => {
    const app = await cluster.connect();
    await app.admin.configure("orders", { redelivery: { delay: "10ms" } });
    await app.send("orders", "order");
    const request = { address: "orders", maxMessages: 1, waitMs: 0, holdMs: 5000, selector: "" };
    const asker = { pass: Pass.trusted(), timeoutMs: 1000 };
    await receiveWithHold(cluster.gateways.get("manager-0"), request, asker, new AbortController().signal);
    expect(await timeAcrossJump(cluster, jumpMs, (await app.consume("orders")).receive())).toBe(5);
  }),
);

eitherWay("a consumer on another member waits for the time threshold though the clocks jump by %i ms", (jumpMs) =>
  simulate(4, async (cluster) => {
    const [producer, receiver] = [await cluster.connectNear(0), await cluster.connectNear(1)];
    await producer.admin.configure("work", { members: 3, timeThreshold: "5s" });
    await producer.send("work", "job");
    const consumer = await receiver.consume("work", { prefetch: 1 });
    expect(await timeAcrossJump(cluster, jumpMs, consumer.receive())).toBe(5);
  }),
);

eitherWay("a change that etcd does not take is given up in time though the clocks jump by %i ms", (jumpMs) =>
  simulate(5, async (cluster) => {
    cluster.etcd.down = true;
    const swap = cluster.gateways.get("manager-0").view.swap("owners", "any", 0, { worker: "" }, 5000);
    const refusal = expect(swap).rejects.toMatchObject({ code: "UNAVAILABLE" });
    expect(await timeAcrossJump(cluster, jumpMs, refusal)).toBe(5);
  }),
);

eitherWay(
  "a pod that a shard needs puts off its stop for as long as it may though the clocks jump by %i ms",
  (jumpMs) =>
    simulate(
      6,
      async (cluster) => {
        await cluster.stop("pod-0");
        expect(Math.abs((await timeAcrossJump(cluster, jumpMs, cluster.stop("pod-1"))) - 21)).toBeLessThan(3);
      },
      { stopWaitMs: 20_000 },
    ),
);

eitherWay("a lock-out and a send rate hold though the clocks jump by %i ms", (jumpMs) =>
  simulate(7, async (cluster, world) => {
    const gateway = cluster.gateways.get("manager-0");
    const attempts = new LoginAttempts(gateway.host.clock);
    while (!attempts.isLockedOut("here", "ann")) attempts.noteFailure("here", "ann");
    const pass = new Pass("ann", allRights, [new Usage("Ann", { ...userQuotas, sendRate: 1 })]);
    const encoder = new MessageEncoder("ID:");
    encoder.encode("x", {}, 1);
    const batch = Buffer.from(encoder.slab.bytes.subarray(encoder.start, encoder.end));
    const maySend = () => gateway.check(batch, pass).refusal === undefined;
    expect(maySend()).toBe(true);
    jumpAll(cluster, jumpMs);
    expect([attempts.isLockedOut("here", "ann"), maySend()]).toEqual([true, false]);
    await world.sleep(61_000);
    expect([attempts.isLockedOut("here", "ann"), maySend()]).toEqual([false, true]);
  }),
);

eitherWay("prefetched messages expire by the broker's clock though the app's jumps by %i ms", (jumpMs) =>
  simulate(8, async (cluster, world) => {
    const app = await cluster.connect();
    const consumer = await app.consume("orders");
    await app.send("orders", "stale", { ttlMs: 2000 });
    await app.send("orders", "fresh", { ttlMs: 60_000 });
    await world.sleep(1000);
    app.process.skewMs += jumpMs;
    await world.sleep(2000);
    expect(consumer.receiveNow()).toMatchObject({ body: "fresh", redelivered: false });
  }),
);

test("delays and expiry follow the time of day", () =>
  simulate(9, async (cluster) => {
    const app = await cluster.connect();
    await app.send("orders", "expired", { ttlMs: hourMs });
    await app.send("orders", "due", { delayMs: hourMs + 5000 });
    jumpPods(cluster, hourMs);
    expect(await timeAcrossJump(cluster, 0, (await app.consume("orders")).receive())).toBe(5);
    expect(await allOf(app, "orders")).toHaveLength(1);
  }));

test.each([
  ["its primary's clock jumps forwards", 0, false],
  ["its primary's clock was behind, and is put right", -2 * dayMs, false],
  ["a backup whose clock is ahead takes over", 0, true],
])("a repeated commit gets its stored outcome although %s by two days", (_, skewMs, failsOver) =>
  simulate(10, async (cluster, world) => {
    jumpPods(cluster, skewMs);
    const [app, observer] = [await cluster.connect(), await cluster.connect()];
    const session = await app.session({ mode: "transacted" });
    await session.send("orders", 1);
    cluster.network.cuts.add(`*>${app.process.name}`);
    const committing = session.commit();
    await world.sleep(500);
    expect(await allOf(observer, "orders")).toEqual([1]);
    jumpPods(cluster, 2 * dayMs);
    if (failsOver) cluster.crash(cluster.record(cluster.shardOf("orders")).primary.pod);
    await world.sleep(70_000);
    cluster.network.cuts.clear();
    await committing;
  }),
);

test("an outcome that looks a day old is forgotten once the clock has run evenly for an hour", () => {
  const [state, ageing, id] = [new ShardState(), new Ageing(), { owner: "app", slot: 0, number: 1 }];
  state.transactions.conclude({ id, committed: true, atMs: 0 });
  const isKeptAt = (steadyMs: number) => {
    ageing.sweep(new Step(state, 0, 0, steadyMs + dayMs, Infinity, undefined, steadyMs));
    return state.transactions.lastOutcome(id) !== undefined;
  };
  expect([0, hourMs - 1, hourMs].map(isKeptAt)).toEqual([true, true, false]);
});
