import { expect, test } from "vitest";
import { numbers } from "../support/broker.js";
import { allOf } from "../support/pipeline.js";
import { type SimCluster, simulate } from "./cluster.js";

/** Kills every pod and connection manager in turn, and lets each come back. */
async function rollAll(cluster: SimCluster) {
  for (const name of [...cluster.podNames, ...cluster.managerNames]) {
    cluster.crash(name);
    await cluster.world.sleep(300);
    cluster.start(name);
    await cluster.world.until("all is whole", () => cluster.whole);
    await cluster.world.sleep(300);
  }
}

test("a client id, a temporary queue, a subscription and an open transaction outlast every process, and then go with their app", () =>
  simulate(1, async (cluster, world) => {
    const [owner, other] = [await cluster.connect(undefined, "till-1"), await cluster.connect()];
    const temporary = await owner.temporaryQueue();
    const [replies, news] = [await owner.consume(temporary), await owner.consume("topic:news")];
    const [kept, abandoned] = [
      await owner.session({ mode: "transacted" }),
      await owner.session({ mode: "transacted" }),
    ];
    await kept.send("orders", "kept");
    await abandoned.send("orders", "abandoned");
    await rollAll(cluster);
    await world.sleep(60_000);

    await expect(cluster.connect(undefined, "till-1")).rejects.toMatchObject({ code: "CLIENT_ID_IN_USE" });
    await Promise.all([other.send(temporary, "reply"), other.send("topic:news", "news"), kept.commit()]);
    expect([(await replies.receive())?.body, (await news.receive())?.body]).toEqual(["reply", "news"]);

    owner.process.die();
    await world.sleep(10);
    const diedAtMs = world.nowMs;
    await cluster.connect(undefined, "till-1");
    expect(world.nowMs - diedAtMs).toBeLessThan(2000);
    await world.sleep(25_000);
    await expect(other.send(temporary, "late")).rejects.toMatchObject({ code: "NOT_FOUND" });
    expect(await other.show("topic:news")).toMatchObject({ subscriptions: [] });
    expect(await other.show("orders")).toMatchObject({ ready: 1, inTransaction: 0 });
  }));

test("a connection that stays away too long is told what it has lost", () =>
  simulate(2, async (cluster, world) => {
    const [subscriber, named] = [await cluster.connect(), await cluster.connect(undefined, "only-one")];
    const news = await subscriber.consume("topic:news");
    for (const { process } of [subscriber, named]) process.freeze();
    await world.sleep(30_000);
    await cluster.connect(undefined, "only-one");
    for (const { process } of [subscriber, named]) process.thaw();
    await expect(news.receive()).rejects.toMatchObject({ code: "SUBSCRIPTION_LOST" });
    await expect(named.send("q", "x")).rejects.toMatchObject({ code: "CLIENT_ID_IN_USE" });
  }));

test("failovers are no failed attempts, and lose none that were counted", () =>
  simulate(3, async (cluster) => {
    const app = await cluster.connect();
    await app.admin.configure("orders", { redelivery: { attempts: 3 } });
    await app.send("orders", "x");
    const consumer = await app.consume("orders");
    const counts = [];
    for (const _ of numbers(3)) {
      await rollAll(cluster);
      await cluster.world.sleep(3000);
      const message = await consumer.receive();
      counts.push(message?.deliveryCount);
      await message?.nack();
    }
    for (const index of [1, 2]) expect(counts[index]).toBeGreaterThan(counts[index - 1]);
    expect(await app.show("orders")).toMatchObject({ bytes: 0, deadLetters: 1 });
  }));

test("an exclusive consumer keeps its place through failovers", () =>
  simulate(4, async (cluster) => {
    const [first, second] = [await cluster.connect(), await cluster.connect()];
    const active = await first.consume("orders", { exclusive: true });
    const standby = await second.consume("orders", { exclusive: true });
    for (const number of numbers(3)) {
      await rollAll(cluster);
      await second.send("orders", number);
      await (await active.receive())?.ack();
    }
    expect(standby.receiveNow()).toBeUndefined();
  }));

test("dedup ids, last values, pauses and a prepared branch survive the loss of power everywhere", () =>
  simulate(5, async (cluster, world) => {
    const app = await cluster.connect();
    await app.admin.configure("quotes", { lastValueKey: "stock" });
    await app.send("quotes", "old", { properties: { stock: "a" }, dedupId: "1" });
    await app.admin.pause("quotes", { delivery: true });
    const session = await app.session({ mode: "xa" });
    session.start("x");
    void session.send("quotes", "new", { properties: { stock: "a" } });
    session.end();
    await app.xa.prepare("x");
    // Enough for checkpoints, so that the state comes from one.
    for (const _ of numbers(100)) await app.send("quotes", "f".repeat(2000), { ttlMs: 1 });
    await world.sleep(10_000);
    for (const pod of cluster.podNames) cluster.crash(pod);
    for (const pod of cluster.podNames) cluster.start(pod);

    await app.send("quotes", "duplicate", { dedupId: "1" });
    await app.xa.commit("x");
    expect(await app.show("quotes")).toMatchObject({ ready: 1, deliveryPaused: true });
    expect((await app.browse("quotes").next()).value?.body).toBe("new");
  }));

test("by default one flooded queue is refused before the disk is full, and others keep working", () =>
  simulate(6, async (cluster, world) => {
    const app = await cluster.connect();
    for (const volume of cluster.volumes.values()) Object.assign(volume, { totalBytes: 400_000, freeBytes: 300_000 });
    await world.sleep(1500);
    const results = await Promise.allSettled(numbers(20).map(() => app.send("flooded", "x".repeat(10_000))));
    expect(results.map(({ reason }) => reason?.code ?? "ok").join()).toMatch(/^(ok,){9}(QUEUE_FULL,?)+$/);
    for (const queue of ["a", "b", "c"]) await app.send(queue, "x".repeat(10_000));
  }));

test("a change of the catalog reaches its shard even if nobody tells it", () =>
  simulate(7, async (cluster, world) => {
    const app = await cluster.connect(2000);
    await app.send("orders", "x");
    for (const pod of cluster.podNames) cluster.crash(pod);
    await expect(app.admin.delete("orders")).rejects.toMatchObject({ outcome: "unknown" });
    for (const pod of cluster.podNames) cluster.start(pod);
    await world.sleep(3000);
    for (const { replicas } of cluster.pods.values())
      for (const { files } of replicas.values()) expect(files.storage.state.liveBytes).toBe(0);
  }));

test("a queue can be deleted under its exclusive consumer", () =>
  simulate(8, async (cluster, world) => {
    const app = await cluster.connect();
    const consumer = await app.consume("orders", { exclusive: true });
    await app.send("orders", "x");
    await (await consumer.receive())?.ack();
    await world.sleep(5000);
    await app.admin.delete("orders");
    await expect(consumer.receive()).rejects.toMatchObject({ code: "NOT_FOUND" });
    await app.send("orders", "y");
  }));

test("a lone consumer that hangs has only the message that it is stuck on dead-lettered", () =>
  simulate(9, async (cluster, world) => {
    const app = await cluster.connect();
    await app.admin.configure("orders", { ackDeadline: "1s", redelivery: { attempts: 3 } });
    for (const number of numbers(4)) await app.send("orders", number);
    const consumer = await app.consume("orders");
    await consumer.receive();
    await world.sleep(60_000);
    expect(await allOf(app, "orders.dlq")).toEqual([0]);
    // Once it takes messages again, they are its to miss.
    await consumer.receive();
    await world.sleep(60_000);
    expect(await allOf(app, "orders.dlq")).toEqual([0, 1]);
  }));

test("a session that gathers a batch is not starved by a message that is being tried alone", () =>
  simulate(10, async (cluster) => {
    const [app, crashing] = [await cluster.connect(), await cluster.connect()];
    for (const number of numbers(5)) await app.send("orders", number);
    await (await crashing.consume("orders", { prefetch: 1 })).receive();
    crashing.process.die();
    await cluster.world.sleep(100);
    const consumer = await (await app.session({ mode: "transacted" })).consume("orders");
    await consumer.receive();
    expect(await app.show("orders")).toMatchObject({ inFlight: 1 });
    for (const number of [1, 2, 3, 4]) expect((await consumer.receive())?.body).toBe(number);
  }));
