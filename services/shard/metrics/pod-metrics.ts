import { wantedReplicas } from "../../../lib/coordination/cluster-view.js";
import { syncTimes } from "../../../lib/host/node-disk.js";
import type { Metrics } from "../../../lib/telemetry/metrics.js";
import type { Pod } from "../pod.js";
import { addQueueMetrics } from "./queue-metrics.js";

/** What concerns a whole shard comes from its primary alone, so that a sum over pods counts it once. */
export function addPodMetrics(metrics: Metrics, pod: Pod): void {
  const leading = metrics.gauge("shard_primary", "1 if this pod's replica leads the shard, and otherwise 0.", "shard");
  const inSync = metrics.gauge(
    "shard_in_sync_replicas",
    "Replicas that sync each entry before it is confirmed.",
    "shard",
  );
  const wanted = metrics.gauge("shard_wanted_replicas", "Replicas that the shard should have in sync.", "shard");
  const lag = metrics.gauge(
    "replication_lag_bytes",
    "How much of the journal a backup has not synced.",
    "shard",
    "replica",
  );
  const takeovers = metrics.counter("takeovers", "Times that this pod has taken the shard over.", "shard");
  const backlog = metrics.gauge("link_backlog_messages", "Messages that wait in outboxes for other shards.", "shard");
  const journal = metrics.gauge("journal_bytes", "The size of this pod's copy of the shard.", "shard");
  const bus = metrics.gauge("nats_connected", "1 while this pod can reach other shards.");
  const free = metrics.gauge("disk_free_bytes", "Room on the data directory's disk.");
  const size = metrics.gauge("disk_size_bytes", "The size of that disk.");
  const full = metrics.gauge("disk_full", "1 while sends are refused for lack of room on it.");
  const state = metrics.gauge("state_bytes", "About how much memory this pod's messages and dedup ids take.");
  const stateMax = metrics.gauge("state_limit_bytes", "Past this, sends are refused.");
  const syncs = metrics.histogram("sync_duration", "How long a sync of a file takes.");
  const observe = (ms: unknown): void => syncs.observe((ms as number) / 1000);
  syncTimes.subscribe(observe);
  metrics.closers.push(() => syncTimes.unsubscribe(observe));

  metrics.onScrape(async () => {
    for (const [shard, replica] of pod.replicas) {
      const { primary, files } = replica;
      leading.set({ shard }, Number(primary !== undefined));
      takeovers.inc({ shard }, replica.takeovers);
      // They are missing while the replica opens.
      journal.set({ shard }, files?.storage.journal.bytes ?? 0);
      if (files?.housekeeper.diskFull) full.set(1);
      const row = pod.view.shard(shard);
      if (primary === undefined || row === undefined) continue;
      inSync.set({ shard }, row.inSync.length);
      wanted.set({ shard }, wantedReplicas(row));
      for (const [name, { bytesLeft }] of primary.followers) lag.set({ shard, replica: name }, bytesLeft);
      backlog.inc({ shard }, 0);
      for (const outbox of primary.storage.state.outboxes) backlog.inc({ shard }, outbox.freeCount);
    }
    state.set(pod.memory.bytes);
    stateMax.set(pod.memory.bytesMax);
    bus.set(Number(pod.bus.connected));
    const { freeBytes, totalBytes } = await pod.host.disk.space(pod.settings.directory);
    free.set(freeBytes);
    size.set(totalBytes);
  });
  addQueueMetrics(metrics, pod);
}
