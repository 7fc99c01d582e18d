import type { ClusterView, PodRecord } from "../../lib/coordination/cluster-view.js";
import { withoutRevision } from "../../lib/coordination/cluster-view.js";
import { sleep } from "../../lib/host/clock.js";
import type { Host } from "../../lib/host/host.js";

const pollMs = 250;
/** With etcd gone the whole cluster is going, and no replica could be waited for anyway. */
const etcdFailuresMax = 6;

/** Waits until every shard has two other copies in sync. Of pods that are stopped at once, the first to say so goes first. */
export async function awaitLeave(
  { clock, log }: Host,
  view: ClusterView,
  pod: string,
  waitMsMax: number,
): Promise<void> {
  const endMs = clock.steadyMs() + waitMsMax;
  for (
    let [failures, told] = [0, ""];
    failures < etcdFailuresMax && clock.steadyMs() < endMs;
    await sleep(clock, pollMs)
  ) {
    const shards = await dependentShards(view, pod).catch(() => undefined);
    if (shards?.length === 0) return;
    failures = shards === undefined ? failures + 1 : 0;
    if (shards === undefined || `${shards}` === told) continue;
    told = `${shards}`;
    log.warn({ shards }, "this pod stops once these shards can be written without it");
  }
}

/** It asks etcd itself, since two pods that went by lagging views could each count on the other. */
async function dependentShards(view: ClusterView, pod: string): Promise<number[]> {
  let own = view.tables.pods.get(pod);
  while (own !== undefined && !own.stopping)
    own = await view.swap("pods", pod, own.revision, { ...withoutRevision<PodRecord>(own), stopping: true }, pollMs);
  const dependent: number[] = [];
  for (const shard of view.shardsOn(pod)) {
    const { inSync = [] } = (await view.fetch("shards", String(shard))) ?? {};
    const others = await Promise.all(
      inSync.filter((member) => member.pod !== pod).map((member) => view.fetch("pods", member.pod)),
    );
    const staying = others.filter((other) => !other?.stopping || other.revision > (own?.revision ?? 0));
    if (others.length < inSync.length && staying.length < 2) dependent.push(shard);
  }
  return dependent;
}
