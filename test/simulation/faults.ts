import type { SimCluster } from "./cluster.js";
import { forceStuckShards } from "./operator.js";

/** Most operations are syncs of the last segment, so a crash waits for the start of a rarer job. */
const jobs = [/./, /checkpoint/, /replica/, /segment\.new|spare/, /^truncate/, /^remove/];

/**
 * Injects random faults for a time, several at once, and returns when all are mended. Only a story that `bearsRefusals`
 * gets disks that are known to be full.
 */
export async function injectFaults(cluster: SimCluster, durationMs: number, { bearsRefusals = false } = {}) {
  const { world, network, etcd, bus, podNames, managerNames } = cluster;
  const everyone = () => [...podNames, ...managerNames];
  const downtimesMs = [5, 100, 1000, 4000, 12_000].filter((ms) => ms <= 2 * durationMs);
  const downtime = () => world.sleep(world.pick(downtimesMs) * (0.5 + world.random()));
  const spell = () => world.sleep(Math.min(8000, durationMs));
  const restart = async (name: string) => {
    await downtime();
    cluster.start(name);
  };
  const cut = async (...cuts: string[]) => {
    for (const each of cuts) network.cuts.add(each);
    await downtime();
    for (const each of cuts) network.cuts.delete(each);
  };
  // One copy at a time may be lost for good, which is what three copies promise to bear.
  let [losingCopy, hasLostCopy] = [false, false];
  const loseCopy = async (pod: string, how: string, lose: () => void) => {
    if (losingCopy || !cluster.whole || !cluster.pods.get(pod)?.replicas.size) return;
    losingCopy = hasLostCopy = true;
    cluster.crash(pod);
    world.note(`HIT a copy ${how} (${pod})`);
    lose();
    await restart(pod);
    await world.sleep(3000);
    await world.until("the lost copy is replaced", () => cluster.whole || ended, Infinity);
    losingCopy = false;
  };
  let ended = false;

  const faults: Record<string, (pod: string, anyone: string) => Promise<unknown>> = {
    "power loss": async (pod) => restart(cluster.crash(pod) ?? pod),
    "kill -9": async (_, anyone) => restart(cluster.crash(anyone, { powerLoss: false }) ?? anyone),
    "power loss everywhere": () => Promise.all(podNames.map((pod) => restart(cluster.crash(pod) ?? pod))),
    async "crash at a disk operation"(pod) {
      const [{ tripwires }, job] = [cluster.volume(pod), world.pick(jobs)];
      let [begun, left] = [false, world.below(world.pick([4, 16]))];
      await new Promise<void>((resolve) => {
        const disarm = () => resolve(void tripwires.delete(tripwire));
        const tripwire = (operation: string, path: string) => {
          begun ||= job.test(`${operation} ${path}`);
          if (!begun || left-- > 0) return;
          const file = /checkpoint|replica|segment|spare|newest/.exec(path)?.[0] ?? "other";
          world.note(`HIT a crash before ${operation}: ${file} (${pod}, ${path})`);
          cluster.crash(pod, { powerLoss: world.chance(0.7) });
          disarm();
        };
        tripwires.add(tripwire);
        world.after(Math.min(10_000, durationMs), disarm);
      });
      await restart(pod);
    },
    SIGTERM: async (pod) => cluster.process(pod).alive && restart((await cluster.stop(pod)) ?? pod),
    async freeze(_, anyone) {
      const process = cluster.process(anyone);
      process.freeze();
      await downtime();
      process.thaw();
    },
    async "clock jump"() {
      const process = world.pick([...cluster.processes.values()]);
      const jumpMs = world.pick([-1, 1]) * world.pick([300, 5000, 60_000]);
      world.note(`HIT a clock ${jumpMs > 0 ? "forwards" : "backwards"} (${process.name}, ${jumpMs} ms)`);
      process.skewMs += jumpMs;
      await downtime();
      process.skewMs -= jumpMs;
    },
    isolation: (_, anyone) => cut(`${anyone}>*`, `*>${anyone}`),
    "one-way cut": (pod, anyone) => cut(world.chance(0.5) ? `${pod}>${anyone}` : `${anyone}>${pod}`),
    "cut from the other pods": (pod) => cut(...podNames.flatMap((other) => [`${pod}>${other}`, `${other}>${pod}`])),
    "cut from etcd": (_, anyone) => cut(`${anyone}>etcd`),
    "connection reset": async () => network.breakOne(false),
    "black hole": async () => network.breakOne(true),
    async "etcd outage"() {
      etcd.down = true;
      await downtime();
      etcd.down = false;
    },
    "all leases expire": async () => etcd.expireLeases(),
    async "lost etcd replies"() {
      etcd.lossRate = 0.4;
      await spell();
      etcd.lossRate = 0;
    },
    async "NATS outage"() {
      bus.down = true;
      await downtime();
      bus.down = false;
    },
    "cut from NATS": (pod) => cut(world.chance(0.5) ? `${pod}>nats` : `nats>${pod}`),
    async "NATS loses, repeats and delays"() {
      bus.faultRate = world.pick([0.05, 0.3]);
      await spell();
      bus.faultRate = 0;
    },
    async "stalled disk"(pod) {
      cluster.volume(pod).stalledUntilMs = world.nowMs + world.below(Math.min(8000, 2 * durationMs));
    },
    async "failed sync"(pod) {
      cluster.volume(pod).failNextSync = true;
      await world.sleep(3000);
      cluster.volume(pod).failNextSync = false;
      await restart(pod);
    },
    async "full disk"(pod) {
      const volume = cluster.volume(pod);
      // Space may run out before the pod has measured it, as under a quota.
      if (bearsRefusals) volume.freeBytes = 0;
      volume.outOfSpace = !bearsRefusals || world.chance(0.5);
      await downtime();
      Object.assign(volume, { outOfSpace: false, freeBytes: volume.totalBytes / 2 });
      await restart(pod);
    },
    async "rolled-back volume"(pod) {
      const restore = cluster.volume(pod).snapshot();
      await downtime();
      if (!ended) await loseCopy(pod, "rolled back", restore);
    },
    "wiped volume": (pod) => loseCopy(pod, "wiped", () => cluster.volume(pod).wipe()),
    "damaged file": (pod) =>
      loseCopy(pod, "damaged", () => {
        const volume = cluster.volume(pod);
        const directory = `/data/shard-${world.pick(Array.from(cluster.pods.get(pod)?.replicas.keys() ?? []))}`;
        const names = volume.names(directory).filter((name) => !/^newest|\.new$/.test(name));
        const path = `${directory}/${world.chance(0.5) ? names.findLast((name) => name.endsWith(".segment")) : world.pick(names)}`;
        const used = volume.contents(path).findLastIndex((byte) => byte !== 0) + 1;
        volume.damage(path, world.chance(0.5) ? world.below(used) : Math.max(used - 1 - world.below(100), 0));
      }),
  };

  // Each seed has its own mix, so that rare pairs of faults meet.
  const mix = Object.keys(faults).filter(() => world.chance(0.5));
  const gapMs = durationMs / world.pick([6, 15, 50]);
  const underWay: Promise<unknown>[] = [];
  for (
    const endMs = world.nowMs + durationMs;
    world.nowMs < endMs && mix.length > 0;
    await world.sleep(world.random() * gapMs)
  ) {
    const [kind, pod, anyone] = [world.pick(mix), world.pick(podNames), world.pick(everyone())];
    world.note(`FAULT ${kind} (${pod}, ${anyone})`);
    underWay.push(faults[kind](pod, anyone));
  }
  ended = true;
  await Promise.all(underWay);
  const mended = () => {
    for (const name of everyone()) cluster.start(name);
    return cluster.whole;
  };
  if (hasLostCopy) await world.until("it mends itself", mended, 30_000).catch(() => forceStuckShards(cluster));
  await world.until("the cluster is whole", mended);
}
