// What apps see when the links between them and their messages break.
import { expect, test } from "vitest";
import { bodiesOf, numbers, take } from "../support/broker.js";
import { allOf } from "../support/pipeline.js";
import { type SimCluster, simulate } from "./cluster.js";

/** Resets each connection of a process, and loses what they have in flight. */
function reset({ network }: SimCluster, name: string) {
  for (const socket of Array.from(network.sockets)) {
    if (socket.process.name !== name && socket.peerName !== name) continue;
    socket.blackHole = true;
    socket.end("connection reset");
  }
}

test("a primary that is cut off confirms nothing beside its successor, and follows when it is back", () =>
  simulate(1, async (cluster, world) => {
    const app = await cluster.connect();
    await app.send("orders", 0);
    const shard = cluster.shardOf("orders");
    const old = cluster.record(shard).primary.pod;
    // The connection managers still reach it.
    for (const other of [...cluster.podNames, "etcd"])
      cluster.network.cuts.add(`${old}>${other}`).add(`${other}>${old}`);
    await app.send("orders", 1);
    expect(cluster.record(shard).primary.pod).not.toBe(old);
    cluster.network.cuts.clear();
    await world.until("it has caught up", () => cluster.whole && cluster.record(shard).primary.pod === old);
    expect(await allOf(app, "orders")).toEqual([0, 1]);
  }));

test.each([1, 2, 3])("after links flap with 40 messages in flight, none is held by nobody: seed %i", (seed) =>
  simulate(seed, async (cluster, world) => {
    const [app, holder] = [await cluster.connect(), await cluster.connect()];
    await app.admin.configure("orders", { redelivery: { attempts: "unlimited", delay: "10ms" } });
    await Promise.all(numbers(40).map((number) => app.send("orders", number)));
    const consumer = await holder.consume("orders");
    await take(consumer, 40);
    for (const _ of numbers(30)) {
      reset(cluster, world.pick([holder.process.name, ...cluster.managerNames, ...cluster.podNames]));
      await world.sleep(world.below(400));
    }
    await consumer.close();
    const again = [];
    for (const other = await app.consume("orders"); again.length < 40; await again.at(-1).ack())
      again.push(...(await take(other, 1)));
    expect(bodiesOf(again).sort((left, right) => left - right)).toEqual(numbers(40));
    expect(again.filter(({ redelivered }) => !redelivered)).toEqual([]);
    expect(await app.show("orders")).toMatchObject({ ready: 0, inFlight: 0, bytes: 0 });
  }),
);

test("a commit whose answer is lost is repeated through a failover, and gets the stored outcome", () =>
  simulate(4, async (cluster, world) => {
    const [app, observer] = [await cluster.connect(), await cluster.connect()];
    await app.admin.apply({ queues: { left: { shards: [0] }, right: { shards: [1] } } });
    const session = await app.session({ mode: "transacted" });
    await Promise.all([session.send("left", 1), session.send("right", 1)]);
    const failOver = async (shard: number) => {
      const { pod } = cluster.record(shard).primary;
      cluster.crash(pod);
      await world.sleep(500);
      cluster.start(pod);
      await world.until("it is whole", () => cluster.whole);
    };
    const contents = async () => [await allOf(observer, "left"), await allOf(observer, "right")];
    await failOver(1);
    expect(await contents()).toEqual([[], []]);

    cluster.network.cuts.add(`*>${app.process.name}`);
    const committing = session.commit();
    await world.sleep(500);
    expect(await contents()).toEqual([[1], [1]]);
    reset(cluster, app.process.name);
    for (const shard of [0, 1]) await failOver(shard);
    cluster.network.cuts.clear();
    await committing;
    expect(await contents()).toEqual([[1], [1]]);
  }));

test("an idle stream is never quiet for long, and resumes without loss if a proxy resets it all the same", () =>
  simulate(5, async (cluster, world) => {
    const [app, idle] = [await cluster.connect(), await cluster.connect()];
    const consumer = await idle.consume("topic:news");
    const near = Array.from(cluster.network.sockets).find(({ process }) => process === idle.process);
    const gapsMs = [near, near.other].map((socket) => {
      const [{ onData }, gaps] = [socket, []];
      let lastMs = world.nowMs;
      socket.onData = (...data) => {
        gaps.push(world.nowMs - lastMs);
        lastMs = world.nowMs;
        onData(...data);
      };
      return gaps;
    });
    await world.sleep(60_000);
    for (const gaps of gapsMs) expect([gaps.length > 20, Math.max(...gaps) < 3000]).toEqual([true, true]);
    for (const number of numbers(5)) {
      reset(cluster, idle.process.name);
      await app.send("topic:news", number);
      const [message] = await take(consumer, 1);
      expect(message.body).toBe(number);
      await message.ack();
      await world.sleep(30_000);
    }
  }));

test("when a proxy silently drops all packets, both ends notice, and the held message is released", () =>
  simulate(6, async (cluster, world) => {
    const [app, holder] = [await cluster.connect(), await cluster.connect()];
    await app.send("orders", "held");
    await take(await holder.consume("orders"), 1);
    const near = Array.from(cluster.network.sockets).find(({ process }) => process === holder.process);
    cluster.network.cuts.add(`${holder.process.name}>*`).add(`*>${holder.process.name}`);
    await world.until("both ends have given up", () => !near.open && !near.other.open, 6000);
    expect(await take(await app.consume("orders"), 1)).toMatchObject([{ body: "held", redelivered: true }]);
    cluster.network.cuts.clear();
    await holder.send("orders", "back again");
  }));

test.each([
  ["committed", [[1], [1]]],
  ["prepared", [[], []]],
])("a shard in doubt does as its decider did, if the connection managers die once a part is %s", (phase, expected) =>
  simulate(5, async (cluster, world) => {
    const app = await cluster.connect();
    await app.admin.apply({ queues: { left: { shards: [0] }, right: { shards: [1] } } });
    const session = await app.session({ mode: "transacted" });
    await Promise.all([session.send("left", 1), session.send("right", 1)]);
    const podOf = (shard: number) => cluster.record(shard).primary.pod;
    const hasReached = (shard: number) => {
      const { transactions } = cluster.pods.get(podOf(shard)).replicas.get(shard).primary.storage.state;
      return Array.from(transactions.live.values()).some((transaction) => transaction[phase]);
    };
    const committing = session.commit().catch(() => {});
    while (!hasReached(0) && !hasReached(1)) await world.sleep(0.01);
    const decider = podOf(hasReached(0) === (phase === "committed") ? 0 : 1);
    for (const name of cluster.managerNames) cluster.crash(name);

    // A new primary waits anew before it tells the others, so the one in doubt asks first.
    await world.sleep(2000);
    cluster.crash(decider);
    await world.sleep(12_000);
    for (const name of [decider, ...cluster.managerNames]) cluster.start(name);
    await committing;
    const observer = await cluster.connect();
    expect([await allOf(observer, "left"), await allOf(observer, "right")]).toEqual(expected);
  }),
);
