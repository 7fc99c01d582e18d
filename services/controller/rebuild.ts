// Works out what etcd held from what the volumes hold. docs/recovery.md has the reasoning.
import type { AccessRecord } from "../../lib/access/access-record.js";
import { noAccessRules } from "../../lib/access/access-record.js";
import type {
  ClusterRecord,
  ClusterView,
  DestinationRecord,
  PodRecord,
  Row,
  ShardRecord,
  SharedRecord,
} from "../../lib/coordination/cluster-view.js";
import { accessRow, byPodName, clusterRow, configRow, withoutRevision } from "../../lib/coordination/cluster-view.js";
import { RelaisError } from "../../lib/errors/relais-error.js";
import { formatVersion } from "../../lib/host/sealed-file.js";
import { futureOf } from "../../lib/routing/layout.js";
import type { CopiedCluster } from "../shard/recovery/records-copy.js";
import type { VolumeReport } from "../shard/recovery/volume-report.js";
import { isRepaired } from "../shard/replication/log-match.js";
import { bestFirst, copiesOf, type PodCopy } from "./copies.js";
import { setupOf } from "./setup-of.js";

/** Epochs and versions leap past any that a missing volume or a running process can have seen. */
const leap = 1000;
const writesAtOnce = 64;
const writeTimeoutMs = 10_000;
/** With a user whom nothing logs in, a broker asks everyone for a login. */
const lockedOut: AccessRecord = {
  ...noAccessRules,
  users: { locked: { rights: { send: [], consume: [], create: [], administer: [] }, limits: {} } },
};

export interface RebuiltShard {
  readonly record: ShardRecord;
  readonly source: PodCopy | undefined;
  /** The pods that should have a copy, but gave none that is sound. */
  readonly lacking: string[];
  readonly mayLose: boolean;
}

export interface Rebuild {
  readonly cluster: ClusterRecord;
  readonly pods: [string, PodRecord][];
  /** By number. */
  readonly shards: RebuiltShard[];
  readonly destinations: Map<string, DestinationRecord>;
  readonly config: SharedRecord | undefined;
  readonly access: AccessRecord | undefined;
  /** No volume has a copy of the records, so users and the directory are not known. */
  readonly isLocked: boolean;
}

/** The pods that hold a replica by some volume's copy of the records, and have not reported. */
export function silentPods(reports: readonly VolumeReport[]): string[] {
  const wanted = Array.from(newestShardRows(reports).values()).flatMap(({ replicas }) => replicas);
  return Array.from(new Set(wanted)).filter((pod) => !reports.some((report) => report.pod === pod));
}

/** `current` is the id of the cluster that etcd holds now, if any. */
export function planRebuild(reports: readonly VolumeReport[], replicaCount: number, current?: string): Rebuild {
  const ids = new Set(reports.map(({ clusterId }) => clusterId));
  const [id] = ids;
  if (ids.size !== 1 || id === undefined) {
    const owners = reports.map(({ pod, clusterId = "none" }) => `${pod}: ${clusterId}`).join(", ");
    throw new RelaisError("ILLEGAL_STATE", `The volumes are not of one cluster (${owners}). Stop the strangers.`);
  }
  const rows = newestShardRows(reports);
  const held = reports.flatMap(({ copies, damaged = [] }) => [...copies, ...damaged].map(({ shard }) => shard));
  const count = Math.max(-1, ...rows.keys(), ...held) + 1;
  const shards = Array.from({ length: count }, (_, shard) => planShard(reports, shard, rows.get(shard), replicaCount));
  const rewound = shards.flatMap(({ mayLose }, shard) => (mayLose ? shard : []));
  const [newest] = newestFirst(reports, ({ cluster }) => cluster);
  const [config, access] = [
    newestFirst(reports, ({ config }) => config)[0]?.config,
    newestFirst(reports, ({ access }) => access)[0]?.access,
  ];
  const placed = new Set(shards.flatMap(({ record }) => record.replicas));
  const pods = new Map(reports.flatMap(({ cluster }) => cluster?.pods ?? []));
  return {
    cluster: {
      id,
      format: formatVersion,
      rebuilds: (newest?.cluster.rebuilds ?? 0) + 1,
      supplants: current === id ? undefined : current,
    },
    // Without a record, a pod that never returns would not be replaced.
    pods: Array.from(pods)
      .filter(([pod]) => placed.has(pod))
      .map(([pod, { address, zone, draining }]) => [pod, { address, zone, draining }]),
    shards: shards.map((shard) => {
      const { record } = shard;
      return rewound.length === 0
        ? shard
        : { ...shard, record: { ...record, rewound: { epoch: record.epoch, shards: rewound } } };
    }),
    destinations: planDestinations(reports),
    config: config && withoutRevision<SharedRecord>(config),
    access: newest === undefined ? lockedOut : access && withoutRevision<AccessRecord>(access),
    isLocked: newest === undefined,
  };
}

/** Users go first and the cluster's id last, since that is what the pods wait for. It can be repeated until then. */
export async function writeRebuild(view: ClusterView, rebuild: Rebuild): Promise<void> {
  const { access, config, pods, shards, cluster } = rebuild;
  if (access !== undefined) await view.put("access", accessRow, access, writeTimeoutMs);
  if (config !== undefined) await view.put("config", configRow, config, writeTimeoutMs);
  for (const [pod, record] of pods) if (!view.tables.pods.has(pod)) await view.put("pods", pod, record, writeTimeoutMs);
  for (const [shard, { record }] of shards.entries()) await view.put("shards", String(shard), record, writeTimeoutMs);
  // A pod that has founded a cluster meanwhile is still running, and would take members without a shard away.
  for (const left = Array.from(rebuild.destinations); left.length > 0; ) {
    const batch = left.splice(-writesAtOnce);
    await Promise.all(batch.map(([address, record]) => view.put("destinations", address, record, writeTimeoutMs)));
  }
  await view.put("cluster", clusterRow, cluster, writeTimeoutMs);
}

/**
 * The log that is furthest on has all that any other has of what was committed. An in-sync set has two members at least,
 * so with one copy missing, a member is still among the others.
 */
function planShard(
  reports: readonly VolumeReport[],
  shard: number,
  row: Row<"shards"> | undefined,
  replicaCount: number,
): RebuiltShard {
  const copies = copiesOf(reports, shard).sort(bestFirst);
  const [source] = copies;
  const others = reports.map(({ pod }) => pod).sort(byPodName);
  const holders = Array.from(new Set([...copies.map(({ pod }) => pod), ...others])).slice(0, replicaCount);
  const placed = row?.replicas ?? holders;
  const isSound = (pod: string): boolean =>
    copies.some((copy) => copy.pod === pod && copy.end > 0 && (!isRepaired(copy) || replicaCount === 1));
  const lacking = placed.filter((pod) => !isSound(pod));
  if (placed.length < replicaCount) {
    throw new RelaisError(
      "ILLEGAL_STATE",
      `Only ${others.join(" and ")} answered, and no volume has a copy of the records. Start ${replicaCount} pods.`,
    );
  }

  const isPlaced = source === undefined || placed.includes(source.pod);
  const dropped = row?.leaving ?? lacking[0] ?? placed.at(-1);
  const replicas = isPlaced ? placed : placed.map((pod) => (pod === dropped ? source.pod : pod));
  const primary = { pod: source?.pod ?? (replicas[0] as string), id: source?.id ?? "" };
  const record = {
    epoch: Math.max(row?.epoch ?? 0, ...copies.map(({ epoch }) => epoch)) + leap,
    primary,
    inSync: source === undefined ? [] : [primary],
    replicas,
    leaving: replicas.length > replicaCount ? (isPlaced ? row?.leaving : source.pod) : undefined,
  };
  return { record, source, lacking, mayLose: lacking.length >= Math.min(2, replicaCount) };
}

function planDestinations(reports: readonly VolumeReport[]): Map<string, DestinationRecord> {
  const records = new Map<string, DestinationRecord>();
  const isNewer = (address: string, version: number): boolean => version > (records.get(address)?.version ?? 0);
  for (const [address, row] of reports.flatMap(({ destinations = [] }) => destinations))
    if (isNewer(address, row.version)) records.set(address, withoutRevision<DestinationRecord>(row));
  for (const definition of reports.flatMap(({ definitions }) => definitions)) {
    const { address, version, generation, deleted, layout, settings, deadLetterSettings } = definition;
    if (layout === undefined || !isNewer(address, version)) continue;
    const before = records.get(address)?.generation === generation ? records.get(address) : undefined;
    const main = setupOf(settings, futureOf(layout).length);
    const deadLetters = deadLetterSettings && setupOf(deadLetterSettings);
    records.set(address, { layout, version, generation, deleted, creator: before?.creator, main, deadLetters });
  }
  return new Map(Array.from(records, ([address, record]) => [address, { ...record, version: record.version + leap }]));
}

function newestShardRows(reports: readonly VolumeReport[]): Map<number, Row<"shards">> {
  const rows = new Map<number, Row<"shards">>();
  for (const [name, row] of reports.flatMap(({ cluster }) => cluster?.shards ?? [])) {
    const { epoch = -1, revision = 0 } = rows.get(Number(name)) ?? {};
    if ((row.epoch - epoch || row.revision - revision) > 0) rows.set(Number(name), row);
  }
  return rows;
}

function newestFirst(
  reports: readonly VolumeReport[],
  rowOf: (copy: CopiedCluster) => { revision: number } | undefined,
): CopiedCluster[] {
  const rebuilds = ({ cluster }: CopiedCluster): number => cluster.rebuilds ?? 0;
  const revision = (copy: CopiedCluster): number => rowOf(copy)?.revision ?? 0;
  return reports
    .flatMap(({ cluster }) => cluster ?? [])
    .sort((left, right) => rebuilds(right) - rebuilds(left) || revision(right) - revision(left));
}
