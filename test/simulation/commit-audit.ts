import type { SimCluster } from "./cluster.js";

/**
 * Makes a check to run between any two events. Apps see a broken rule of replication only if the right pod dies at
 * the right moment, which takes many seeds. This sees it at once.
 */
export function auditCommits(cluster: SimCluster) {
  const audited = new WeakMap<object, string>();
  /** For each shard and epoch: where its entries begin, and how far it has committed. */
  const reigns = new Map<number, Map<number, { start: number; committed: number }>>();

  const checkCopies = (shard: number, epoch: number, committed: number) => {
    const record = cluster.record(shard);
    if (record?.epoch !== epoch) return;
    if (record.inSync.length < Math.min(2, record.replicas.length)) throw new Error(`Shard ${shard} commits alone.`);
    for (const { pod, id } of record.inSync) {
      const storage = cluster.pods.get(pod)?.replicas.get(shard)?.files?.storage;
      // After a restart a copy may be short through damage, and it knows that it may.
      if (storage?.identity.id === id && storage.proven && storage.journal.synced < committed)
        throw new Error(`${pod} counts as in sync for shard ${shard}, and lacks what is committed.`);
    }
  };

  const checkSuccession = (shard: number, epoch: number, start: number, committed: number) => {
    const known = reigns.get(shard) ?? new Map();
    reigns.set(shard, known.set(epoch, { start, committed }));
    for (const [other, reign] of known) {
      if (other < epoch ? reign.committed > start : other > epoch && committed > reign.start)
        throw new Error(`Epochs ${other} and ${epoch} of shard ${shard} have committed different entries.`);
    }
  };

  return () => {
    for (const pod of cluster.pods.values()) {
      for (const [shard, { primary }] of pod.replicas) {
        if (primary === undefined) continue;
        const { committed, epochs } = primary.storage;
        const first = epochs.at(-1);
        if (first?.epoch !== primary.epoch || committed <= first.position) continue;
        const moment = `${committed} ${cluster.etcd.entries.get(`shards/${shard}`)?.revision}`;
        if (audited.get(primary) === moment) continue;
        audited.set(primary, moment);
        checkCopies(shard, primary.epoch, committed);
        checkSuccession(shard, primary.epoch, first.position, committed);
      }
    }
  };
}
