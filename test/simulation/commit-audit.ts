import type { SimCluster } from "./cluster.js";

/**
 * Makes a check to run between any two events. Apps see a broken rule of replication only if the right pod dies at
 * the right moment, which takes many seeds. This sees it at once.
 */
export function auditCommits(cluster: SimCluster) {
  const audited = new WeakMap<object, { committed: number; revision: number }>();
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
    const { revision } = cluster.etcd;
    // Iterators would take a twentieth of the simulation's time.
    cluster.pods.forEach(({ replicas }) => {
      replicas.forEach(({ primary }, shard) => {
        if (primary === undefined) return;
        const { committed, epochs } = primary.storage;
        const last = audited.get(primary);
        if (last?.committed === committed && last.revision === revision) return;
        const first = epochs.at(-1);
        if (first?.epoch !== primary.epoch || committed <= first.position) return;
        audited.set(primary, { committed, revision });
        checkCopies(shard, primary.epoch, committed);
        checkSuccession(shard, primary.epoch, first.position, committed);
      });
    });
  };
}
