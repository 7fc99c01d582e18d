import { expect } from "vitest";
import { force, planForcing } from "../../services/controller/force.js";
import { inquire } from "../../services/shard/recovery/inquiry.js";
import type { SimCluster } from "./cluster.js";

/**
 * A shard whose in-sync set was down to two, of which one is destroyed and the other has restarted, waits for an
 * operator. This does what its status asks for. The command refuses a shard that is stuck for any other reason.
 */
export async function forceStuckShards(cluster: SimCluster) {
  const isStuck = (shard: number) =>
    cluster.pods
      .get(cluster.record(shard).primary.pod)
      ?.replicas.get(shard)
      ?.primary?.hindrance?.includes("recover shard");
  for (const shard of Array.from(cluster.records.keys()).filter(isStuck)) {
    const { host, view } = cluster.gateways.get("manager-0");
    const reports = await inquire(host, view, shard, 10_000, ({ length }) => length === cluster.podNames.length);
    const forcing = planForcing(view, shard, reports);
    expect(forcing.standing).toBe("in-sync");
    cluster.world.note(`HIT a shard forced (${shard})`);
    cluster.wasForced = true;
    await force(view, forcing);
    await cluster.world.sleep(10_000);
  }
}
