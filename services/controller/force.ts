// Makes a shard go on from one copy, when the others are gone for good.
import type { ClusterView, Row, ShardRecord } from "../../lib/coordination/cluster-view.js";
import { withoutRevision } from "../../lib/coordination/cluster-view.js";
import { illegalState, RelaisError } from "../../lib/errors/relais-error.js";
import type { VolumeReport } from "../shard/recovery/volume-report.js";
import { isRepaired } from "../shard/replication/log-match.js";
import { includes } from "../shard/replication/membership.js";
import { bestFirst, copiesOf, type PodCopy } from "./copies.js";

const writeTimeoutMs = 10_000;

export interface Forcing {
  readonly shard: number;
  readonly row: Row<"shards">;
  readonly copies: PodCopy[];
  readonly source: PodCopy;
  readonly standing: "in-sync" | "stale" | "repaired" | "empty";
}

/** `from` is the pod whose copy the operator has chosen. */
export function planForcing(
  view: ClusterView,
  shard: number,
  reports: readonly VolumeReport[],
  from?: string,
): Forcing {
  const row = view.shard(shard) as Row<"shards">;
  const copies = copiesOf(reports, shard).sort(bestFirst);
  const members = copies.filter(({ id }) => includes(row.inSync, id));
  const silent = row.replicas.find((pod) => view.tables.alive.has(pod) && !reports.some((one) => one.pod === pod));
  if (silent !== undefined)
    throw illegalState(`${silent} is alive, but has not told of its copy. Give a longer --wait.`);
  if (members.length >= Math.min(2, row.inSync.length)) {
    const running = members.map(({ pod }) => pod).join(" and ") || "its pods";
    throw illegalState(
      `Shard ${shard} needs no forcing: it can go on from ${running}. It serves once it has two copies.`,
    );
  }
  const source = from === undefined ? (members[0] ?? copies[0]) : copies.find(({ pod }) => pod === from);
  if (source === undefined) {
    const pods = from ?? `one of ${row.replicas.join(", ")}`;
    throw illegalState(
      `No copy of shard ${shard} was found. Start ${pods}, with an empty volume if nothing else is left.`,
    );
  }
  if (members[0] !== undefined && members[0] !== source)
    throw illegalState(`${members[0].pod} has a copy that is in sync, and ${source.pod} has not. Leave out --from.`);
  const standing = members[0] ? "in-sync" : source.end === 0 ? "empty" : isRepaired(source) ? "repaired" : "stale";
  return { shard, row, copies, source, standing };
}

/** The copy becomes the whole in-sync set, so no other can take over, and nothing commits until one has caught up. */
export async function force(view: ClusterView, { shard, row, source }: Forcing): Promise<void> {
  const primary = { pod: source.pod, id: source.id };
  const record = { ...afterRewind(row, shard, source.epoch), primary, inSync: [primary] };
  const stored = await view.swap("shards", String(shard), row.revision, record, writeTimeoutMs);
  if (stored.rewound?.epoch !== record.epoch)
    throw new RelaisError(
      "ABORTED",
      `Shard ${shard} has changed meanwhile, and was not forced. Run the command again.`,
    );
  // The next epoch makes each of the others start its links to this shard afresh.
  for (const other of view.shardIds().filter((id) => id !== shard)) {
    for (let current = view.shard(other) as Row<"shards">, isTold = false; !isTold; ) {
      const told = afterRewind(current, shard);
      current = await view.swap("shards", String(other), current.revision, told, writeTimeoutMs);
      isTold = current.rewound?.epoch === told.epoch;
    }
  }
}

function afterRewind(row: Row<"shards">, shard: number, noted = 0): ShardRecord {
  const epoch = Math.max(row.epoch, noted) + 1;
  // No primary has begun since an earlier rewind, so that is still to be acted on.
  const pending = row.rewound !== undefined && row.epoch <= row.rewound.epoch + 1 ? row.rewound.shards : [];
  const shards = Array.from(new Set([...pending, shard]));
  return { ...withoutRevision<ShardRecord>(row), epoch, rewound: { epoch, shards } };
}
