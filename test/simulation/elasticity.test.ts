import { expect, test } from "vitest";
import { numbers } from "../support/broker.js";
import { numberedSender, Tally } from "../support/tally.js";
import type { SimCluster } from "./cluster.js";
import { simulate } from "./cluster.js";
import { injectFaults } from "./faults.js";
import { forSeeds } from "./seeds.js";

const countOn = (cluster: SimCluster, pod: string) =>
  cluster.records.filter(({ replicas }) => replicas.includes(pod)).length;
const primaries = (cluster: SimCluster) => cluster.records.map(({ primary }) => primary.pod).sort();

async function startFlow(cluster: SimCluster) {
  const [app, tally] = [await cluster.connect(), new Tally()];
  const queues = ["a", "b", "c"];
  for (const queue of queues) void tally.drain(await app.consume(queue));
  const send = numberedSender(app, "app", [tally]);
  let running = true;
  const sending = (async () => {
    for (; running; await cluster.world.sleep(200))
      await Promise.all(queues.map((queue) => send(queue, queue, {}, 500)));
  })();
  return async () => {
    running = false;
    await sending;
    await cluster.world.until("all is acknowledged", () => tally.settled);
    tally.verify();
  };
}

forSeeds(8, [900, 1186, 2056])("under random faults pods join and are drained, and nothing is lost: seed %i", (seed) =>
  simulate(seed, async (cluster, world) => {
    const [finish, { admin }] = [await startFlow(cluster), await cluster.connect()];
    for (const name of ["pod-3", "pod-4"]) world.after(world.below(5000), () => cluster.addPod(name));
    await injectFaults(cluster, 10_000);
    await world.until(
      "each has three",
      () => cluster.whole && cluster.podNames.every((pod) => countOn(cluster, pod) === 3),
    );
    // After an outage of etcd, a drain is refused until the other pods have their leases again.
    await world.until("all are alive", () =>
      Array.from(cluster.gateways.values()).every(({ view }) => view.tables.alive.size === 5),
    );
    const leaving = [world.pick(["pod-0", "pod-3"]), world.pick(["pod-1", "pod-4"])];
    for (const pod of leaving)
      await admin.drain(pod, { signal: AbortSignal.abort() }).catch(({ code }) => expect(code).toBe("ABORTED"));
    await injectFaults(cluster, 10_000);
    // An empty pod that restarts is wanted again, so its restart must be over.
    await world.sleep(5000);
    for (const pod of leaving) {
      await admin.drain(pod);
      // Damaged files that were set aside are never deleted.
      const files = () =>
        cluster
          .volume(pod)
          .names("/data")
          .filter((name) => !name.includes(".damaged-"));
      await world.until("only these files are left", () => `${files()}` === "cluster.copy,destinations.copy,volume");
      cluster.removePod(pod);
    }
    await world.until("the rest is whole", () => cluster.whole);
    await finish();
  }),
);

test("a pod that stays dead is replaced, and gets replicas and primaries again when it is back", () =>
  simulate(1, async (cluster, world) => {
    const finish = await startFlow(cluster);
    cluster.addPod("pod-3");
    await world.until("each leads one", () => cluster.whole && new Set(primaries(cluster)).size === 4);
    cluster.crash("pod-1");
    await world.sleep(50_000);
    expect(countOn(cluster, "pod-1")).toBe(3);
    await world.until(
      "it is replaced",
      () => countOn(cluster, "pod-1") === 0 && cluster.records.every(({ inSync }) => inSync.length === 3),
    );
    cluster.start("pod-1");
    await world.until(
      "all is even",
      () => cluster.whole && countOn(cluster, "pod-1") === 3 && new Set(primaries(cluster)).size === 4,
    );
    expect(cluster.records).toHaveLength(4);
    await finish();
  }));

test("a copy is paced, and still catches up with a shard that grows faster than the pace", () =>
  simulate(
    2,
    async (cluster, world) => {
      const app = await cluster.connect();
      await app.admin.configure("kept", { shards: [0] });
      const timeToReturn = async () => {
        cluster.crash("pod-1");
        cluster.volume("pod-1").wipe();
        await world.sleep(3000);
        const startMs = world.nowMs;
        cluster.start("pod-1");
        await world.until("it is back", () => cluster.whole);
        return world.nowMs - startMs;
      };
      for (const _ of numbers(200)) await app.send("kept", "x".repeat(50_000));
      expect(await timeToReturn()).toBeGreaterThan(5000);
      let running = true;
      const load = (async () => {
        for (; running; await world.sleep(20)) await app.send("kept", "x".repeat(30_000), { ttlMs: 1 });
      })();
      await timeToReturn();
      running = false;
      await load;
    },
    { catchUpBytesPerSecond: 1_000_000 },
  ));

test("a backup is not dropped in favour of one that is just as silent", () =>
  simulate(3, async (cluster, world) => {
    const { inSync } = cluster.record(0);
    cluster.network.cuts.add("pod-1>pod-0");
    await world.sleep(300);
    cluster.network.cuts.add("pod-2>pod-0");
    await world.sleep(3000);
    expect(cluster.record(0)).toMatchObject({ epoch: 1, inSync });
  }));

test("a pod that is stopped waits while a shard needs it, and pods that are stopped at once go one at a time", () =>
  simulate(
    4,
    async (cluster, world) => {
      const finish = await startFlow(cluster);
      const running = () => cluster.podNames.filter((name) => cluster.process(name).alive);
      const stops = cluster.podNames.map((name) => cluster.stop(name));
      for (const _ of numbers(2)) {
        await world.sleep(20_000);
        expect(running()).toHaveLength(2);
        cluster.start(cluster.podNames.find((name) => !running().includes(name)));
      }
      await Promise.all(stops);
      await finish();
      cluster.etcd.down = true;
      const startMs = world.nowMs;
      await Promise.all(running().map((name) => cluster.stop(name)));
      expect(world.nowMs - startMs).toBeLessThan(15_000);
    },
    { stopWaitMs: 100_000 },
  ));

test("a drain that is refused because a pod is away names that pod", () =>
  simulate(1, async (cluster, world) => {
    const { admin } = await cluster.connect();
    cluster.addPod("pod-3");
    await world.until("it has replicas", () => cluster.whole && countOn(cluster, "pod-3") > 0);
    cluster.crash("pod-3");
    await world.sleep(4000);
    await expect(admin.drain("pod-0")).rejects.toThrow("Wait for pod-3, or add a pod, before you drain pod-0.");
  }));
