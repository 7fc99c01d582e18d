// What happens to a cluster in everyday operation: first boots, rollouts, restarts and worn disks.
import { expect, test } from "vitest";
import { bodiesOf, numbers, take } from "../support/broker.js";
import { allOf } from "../support/pipeline.js";
import { SimCluster, simulate } from "./cluster.js";
import { World } from "./world.js";

/** An app, and a queue on shard 0 that holds the numbers up to `count`. */
async function keep(cluster: SimCluster, count: number, timeoutMs?: number) {
  const app = await cluster.connect(timeoutMs);
  await app.admin.configure("kept", { shards: [0] });
  for (const number of numbers(count)) await app.send("kept", number);
  const primary = cluster.record(0).primary.pod;
  return { app, primary, backups: cluster.podNames.filter((name) => name !== primary) };
}

const fill = (app, bytes = 2000) => app.send("kept", "x".repeat(bytes), { ttlMs: 1 });
const epochsOf = (cluster: SimCluster) => cluster.records.map(({ epoch }) => epoch);

test.each(["minutes apart", "cut off from each other"])("pods that first boot %s form one cluster", (how) => {
  const world = new World(1);
  const cluster = new SimCluster(world);
  return world.run(async () => {
    const { podNames, network } = cluster;
    for (const pod of podNames) cluster.crash(pod);
    if (how !== "minutes apart")
      for (const from of podNames) for (const to of podNames) network.cuts.add(`${from}>${to}`);
    for (const pod of podNames.toReversed()) {
      cluster.start(pod);
      if (how === "minutes apart") await world.sleep(120_000);
    }
    await world.sleep(30_000);
    network.cuts.clear();
    await world.until("it is whole", () => cluster.whole);
    const { id } = cluster.etcd.read("cluster/identity");
    for (const pod of podNames) expect(`${cluster.volume(pod).contents("/data/volume")}`).toContain(`"${id}"`);
    expect(cluster.records).toHaveLength(3);
    expect(await allOf((await keep(cluster, 3)).app, "kept")).toEqual(numbers(3));
  });
});

test("while a pod with an empty volume cannot refill, administration fails in time, and works again afterwards", () =>
  simulate(2, async (cluster, world) => {
    const { app, primary, backups } = await keep(cluster, 5, 3000);
    for (const pod of cluster.podNames) cluster.crash(pod);
    cluster.volume(primary).wipe();
    cluster.start(primary);
    for (const call of [() => app.show("kept"), () => app.admin.purge("kept", { selector: "none = 1" })]) {
      const startMs = world.nowMs;
      await expect(call()).rejects.toMatchObject({ code: "UNAVAILABLE" });
      expect(world.nowMs - startMs).toBeLessThan(10_000);
    }
    for (const pod of backups) cluster.start(pod);
    await world.until("it is refilled", () => cluster.whole);
    expect(await allOf(app, "kept")).toEqual(numbers(5));
  }));

test("idle consumers of every kind get the next message after a rollout", () =>
  simulate(3, async (cluster, world) => {
    const [app, idle] = [await cluster.connect(), await cluster.connect()];
    await app.admin.apply({ queues: { spread: { members: 3 } } });
    const consumers = [
      await idle.consume("plain"),
      await idle.consume("spread"),
      await idle.consume("topic:news"),
      await idle.consume("topic:news", { subscription: "s", durable: true }),
    ];
    for (const name of [...cluster.podNames, ...cluster.managerNames]) {
      if (cluster.pods.has(name)) await cluster.stop(name);
      else cluster.crash(name);
      await world.sleep(1000);
      cluster.start(name);
      await world.until("it is whole", () => cluster.whole);
    }
    await world.sleep(60_000);
    for (const address of ["plain", "spread", "topic:news"]) await app.send(address, "after");
    for (const consumer of consumers) expect(bodiesOf(await take(consumer, 1))).toEqual(["after"]);
  }));

test.each(numbers(6))("two pods that lose power %i ms into a checkpoint lose nothing", (delayMs) =>
  simulate(10 + delayMs, async (cluster, world) => {
    const { app, primary, backups } = await keep(cluster, 20);
    const isDrafting = () => cluster.volume(primary).names("/data/shard-0").includes("checkpoint.new");
    const filling = (async () => {
      for (const _ of numbers(100)) await fill(app);
    })();
    while (!isDrafting()) await world.sleep(0.2);
    await world.sleep(delayMs);
    for (const pod of [primary, backups[0]]) cluster.crash(pod);
    await world.sleep(3000);
    for (const pod of [primary, backups[0]]) cluster.start(pod);
    await filling;
    await world.until("it is whole", () => cluster.whole);
    await world.sleep(1000);
    expect(await allOf(app, "kept")).toEqual(numbers(20));
  }),
);

test.each([
  ["the primary", 1],
  ["all pods", 3],
])("no confirmed send or ack is lost when the power of %s fails at the moment of a confirm", (_, count) =>
  simulate(20 + count, async (cluster, world) => {
    const { app } = await keep(cluster, 0);
    for (const round of numbers(10)) {
      const [worker, confirmed] = [await cluster.connect(), []];
      await app.send("kept", -1);
      const [message] = await take(await worker.consume("kept", { prefetch: 1 }), 1);
      const primary = cluster.record(0).primary.pod;
      const victims = count === 1 ? [primary] : cluster.podNames;
      const sends = numbers(5).map((number) => worker.send("kept", number).then(() => confirmed.push(number)));
      await (round % 2 === 0 ? message.ack() : Promise.all(sends));
      // Nobody is left to repeat what was lost.
      for (const name of [worker.process.name, ...cluster.managerNames, ...victims]) cluster.crash(name);
      for (const name of [...cluster.managerNames, ...victims]) cluster.start(name);
      await world.until("it is whole", () => cluster.whole);
      const kept = await allOf(app, "kept");
      expect(kept).toEqual(expect.arrayContaining(confirmed));
      expect(kept.includes(-1)).toBe(round % 2 === 1);
      await app.admin.purge("kept");
    }
  }),
);

test.each(["checkpoint", "segment"])(
  "a primary with a flipped bit in a %s does not lead until it is refilled",
  (kind) =>
    simulate(4, async (cluster, world) => {
      const { app, primary, backups } = await keep(cluster, 5);
      for (const _ of numbers(40)) await fill(app);
      await world.sleep(10_000);
      for (const body of ["the damaged one", "the last"]) await app.send("kept", body);
      await world.sleep(1000);
      for (const pod of cluster.podNames) cluster.crash(pod);
      const volume = cluster.volume(primary);
      const paths = volume.names("/data/shard-0").map((name) => `/data/shard-0/${name}`);
      const offsetIn = (path: string) => (kind === "segment" ? volume.contents(path).indexOf("the damaged one") : 40);
      const path = paths.findLast((each) => each.endsWith(kind) && offsetIn(each) > 0);
      volume.damage(path, offsetIn(path));

      cluster.start(primary);
      await world.sleep(20_000);
      expect(cluster.pods.get(primary).replicas.get(0).primary).toBeUndefined();
      for (const pod of backups) cluster.start(pod);
      await world.until("it leads again", () => cluster.whole && cluster.record(0).primary.pod === primary);
      expect(volume.names("/data").filter((name) => name.includes(".damaged-"))).toHaveLength(1);
      const bodies = bodiesOf(await take(await app.consume("kept"), 7));
      expect(bodies).toEqual([...numbers(5), "the damaged one", "the last"]);
    }),
);

test("pods restart on full volumes, refuse sends, and let the backlog be consumed", () =>
  simulate(5, async (cluster, world) => {
    const { app } = await keep(cluster, 20);
    for (const pod of cluster.podNames) {
      cluster.volume(pod).freeBytes = 1_000_000;
      cluster.crash(pod);
      cluster.start(pod);
    }
    await expect(app.send("kept", "no room")).rejects.toMatchObject({ code: "DISK_FULL", outcome: "refused" });
    await world.until("it is whole", () => cluster.whole);
    const messages = await take(await app.consume("kept"), 20);
    await Promise.all(messages.map((message) => message.ack()));
    expect(bodiesOf(messages)).toEqual(numbers(20));
    expect(await app.show("kept")).toMatchObject({ ready: 0, inFlight: 0 });
  }));

test("in a rollout the next pod waits for a replica that catches up slowly", () =>
  simulate(
    6,
    async (cluster, world) => {
      const { app } = await keep(cluster, 0);
      await cluster.stop("pod-2");
      for (const _ of numbers(60)) await app.send("kept", "x".repeat(50_000));
      cluster.start("pod-2");
      const [stopping, startMs] = [cluster.stop("pod-1"), world.nowMs];
      const hasCaughtUp = () => cluster.record(0).inSync.some(({ pod }) => pod === "pod-2");
      for (; !hasCaughtUp(); await world.sleep(100)) {
        cluster.volume("pod-2").stalledUntilMs = world.nowMs + 200;
        expect([cluster.pods.get("pod-2").inSync, cluster.process("pod-1").alive]).toEqual([false, true]);
      }
      expect(world.nowMs - startMs).toBeGreaterThan(3000);
      await stopping;
      await app.send("kept", "still writable");
    },
    { stopWaitMs: 300_000 },
  ));

test("traffic goes on while etcd stalls and then revokes every lease", () =>
  simulate(7, async (cluster, world) => {
    const { app } = await keep(cluster, 0, 1000);
    const epochs = epochsOf(cluster);
    for (const number of numbers(200)) {
      cluster.etcd.down = number < 100;
      if (number === 100) for (const pod of cluster.podNames) cluster.etcd.put(`alive/${pod}`, undefined);
      await app.send("kept", number);
      await world.sleep(100);
    }
    expect(epochsOf(cluster)).toEqual(epochs);
    expect(await allOf(app, "kept")).toEqual(numbers(200));
  }));

test.each(["012", "021", "102", "120", "201", "210"])("pods that were all stopped recover in the order %s", (order) =>
  simulate(8, async (cluster, world) => {
    const { app } = await keep(cluster, 5);
    await cluster.stop("pod-0");
    await app.send("kept", 5);
    for (const pod of ["pod-1", "pod-2"]) await cluster.stop(pod);
    for (const digit of order) {
      cluster.start(`pod-${digit}`);
      await world.sleep(20_000);
    }
    await world.until("it is whole", () => cluster.whole);
    expect(await allOf(app, "kept")).toEqual(numbers(6));
  }),
);

test("a pod that is killed while it drains leaves no message behind", () =>
  simulate(
    9,
    async (cluster, world) => {
      const { app, primary } = await keep(cluster, 20);
      await app.admin.configure("ballast", { shards: [0] });
      for (const _ of numbers(20)) await app.send("ballast", "x".repeat(50_000));
      cluster.addPod("pod-3");
      await world.until("it has joined", () => cluster.etcd.entries.has("alive/pod-3"));
      await world.sleep(100);
      const draining = app.admin.drain(primary);
      await world.until("its replica is leaving", () => cluster.record(0).leaving === primary);
      cluster.crash(primary);
      await world.sleep(3000);
      cluster.start(primary);
      await draining;
      cluster.removePod(primary);
      await world.until("the rest is whole", () => cluster.whole);
      expect(await allOf(app, "kept")).toEqual(numbers(20));
      expect(await app.show("ballast")).toMatchObject({ ready: 20 });
    },
    { catchUpBytesPerSecond: 200_000 },
  ));

test("messages that all expire at once reach another shard once, without a failover", () =>
  simulate(10, async (cluster, world) => {
    const [app, count] = [await cluster.connect(), 50_000];
    await app.admin.apply({ queues: { due: { shards: [0], expiryQueue: "expired" }, expired: { shards: [1] } } });
    await Promise.all(numbers(count).map((number) => app.send("due", number, { ttlMs: 60_000 })));
    const epochs = epochsOf(cluster);
    await world.sleep(70_000);
    expect(await app.show("due")).toMatchObject({ bytes: 0 });
    expect(await allOf(app, "expired")).toEqual(numbers(count));
    expect(epochsOf(cluster)).toEqual(epochs);
  }));
