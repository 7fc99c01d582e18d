import type { Layout, Settings } from "../../gen/relais/internal/v1/journal.js";
import type { AccessRecord } from "../access/access-record.js";
import { describe, RelaisError } from "../errors/relais-error.js";
import { sleep } from "../host/clock.js";
import type { Host } from "../host/host.js";
import { formatVersion } from "../host/sealed-file.js";
import type { Stored } from "./coordinator.js";

/** A copy of a shard. The id belongs to its files, so a wiped volume on the same pod is a stranger. */
export interface ReplicaRef {
  readonly pod: string;
  readonly id: string;
}

export interface ShardRecord {
  readonly epoch: number;
  /** At epoch 0 the id is empty, and the pod is the one that should lead first. */
  readonly primary: ReplicaRef;
  /** Empty only until the first primary has found enough replicas, and nothing is committed before that. */
  readonly inSync: readonly ReplicaRef[];
  /** The pods that should hold a copy. The first is the shard's home, which should lead it. */
  readonly replicas: readonly string[];
  /** One of `replicas`, which goes once all the others are in sync. */
  readonly leaving?: string;
  /** The pods that lately lost their place, and may delete their copy. */
  readonly evicted?: readonly string[];
  /** In this epoch an operator made these shards go on from copies that may lack committed entries. */
  readonly rewound?: { readonly epoch: number; readonly shards: readonly number[] };
}

export interface PodRecord {
  readonly address: string;
  /** Empty if it was given none. */
  readonly zone: string;
  /** Its replicas are to move elsewhere. */
  readonly draining?: boolean;
  /** It has been asked to stop, and will as soon as its shards can do without it. */
  readonly stopping?: boolean;
}

/** How many replicas should be in sync. One that is leaving is not among them. */
export function wantedReplicas({ replicas, leaving }: ShardRecord): number {
  return replicas.length - Number(Boolean(leaving));
}

/** How a queue, its dead letters or a topic are set up. */
export interface Setup {
  /** As the administrator wrote it. */
  readonly config?: object;
  readonly settings?: Partial<Settings>;
  /** How many members it should have, and the only shards that may be one. */
  readonly members?: number;
  readonly shards?: readonly number[];
}

/** A deleted one stays, so that its versions go on rising if the name comes back. */
export interface DestinationRecord {
  readonly layout: Layout;
  /** Rises with each change, and `generation` with each deletion. */
  readonly version: number;
  readonly generation: number;
  readonly deleted?: boolean;
  /** The user whose limit it counts against. */
  readonly creator?: string;
  readonly main?: Setup;
  readonly deadLetters?: Setup;
}

/** The part of the configuration that belongs to no destination. */
export interface SharedRecord {
  readonly autoCreate?: boolean;
  readonly directory?: Readonly<Record<string, object>>;
  /** Routes too. */
  readonly connectors?: Readonly<Record<string, ConnectorRecord>>;
  /** Subscriptions that no connector needs any more, each with the queue that is to get what is left in it. */
  readonly retired?: Readonly<Record<string, string>>;
}

export interface ConnectorRecord {
  readonly section: "routes" | "connectors";
  /** As the administrator wrote it. */
  readonly config: unknown;
  /** An operator can change it without changing the configuration. */
  readonly sending: boolean;
}

export interface ClusterRecord {
  readonly id: string;
  readonly format: number;
  /** How often the records were rebuilt from the volumes. Revisions start anew each time. */
  readonly rebuilds?: number;
  /** The cluster that a pod with an empty volume founded while the records were lost. */
  readonly supplants?: string;
}

/** An operator's question to the pods, or a part of one pod's answer. */
export interface InquiryRecord {
  readonly id: string;
  /** In a question: only this shard is of interest. */
  readonly shard?: number;
  readonly parts?: number;
  readonly text?: string;
}

/** The value under each key, "<table>/<name>". */
export interface Tables {
  cluster: ClusterRecord;
  inquiry: InquiryRecord;
  pods: PodRecord;
  /** Under the pod's lease. */
  alive: object;
  shards: ShardRecord;
  /** By address. */
  destinations: DestinationRecord;
  config: SharedRecord;
  access: AccessRecord;
  /** The processes that run connectors, each under its lease. */
  workers: object;
  /** By connector. It counts while that worker is there. */
  owners: { readonly worker: string };
}

export type Table = keyof Tables;
export type Row<Name extends Table> = Tables[Name] & { readonly revision: number };

export function withoutRevision<Value>({ revision: _, ...value }: Value & { revision: number }): Value {
  return value as Value;
}

/** How many copies each shard of a cluster has. */
export const clusterReplicaCount = 3;

let collator: Intl.Collator | undefined;

export function byPodName(left: string, right: string): number {
  collator ??= new Intl.Collator("en", { numeric: true });
  return collator.compare(left, right);
}

export const clusterRow = "identity";
export const accessRow = "rules";
export const configRow = "shared";
/** Below what etcd takes in one request by default. */
export const sharedBytesMax = 1024 * 1024;
const clusterKey = `cluster/${clusterRow}`;

export const recordsLost = "etcd has lost the cluster's records. To rebuild them, run: relais recover records";

/** This process's copy of the coordinator's keys. It may lag, but no key in it ever goes back in time. */
export class ClusterView {
  readonly tables: { readonly [Name in Table]: Map<string, Row<Name>> } = {
    cluster: new Map(),
    inquiry: new Map(),
    pods: new Map(),
    alive: new Map(),
    shards: new Map(),
    destinations: new Map(),
    config: new Map(),
    access: new Map(),
    workers: new Map(),
    owners: new Map(),
  };
  /** Resolves once the coordinator has been heard from. */
  readonly firstListing: Promise<void>;
  /** Before that, a missing key means nothing. */
  isListed = false;
  /** The coordinator has lost its keys. The rows are kept, users above all, until they are rebuilt. */
  isLost = false;
  /** The cluster's record as the watch last gave it. It never changes while the keys last. */
  private watchedIdentity: string | undefined;
  private readonly listeners: ((table: Table, name: string) => void)[] = [];
  private closed = false;

  constructor(private readonly host: Host) {
    this.firstListing = new Promise((resolve) => {
      host.coordinator.watch({
        onListing: (entries, revision) => resolve(this.replace(entries, revision)),
        onChange: (key, value, revision) => {
          if (key === clusterKey) this.noteIdentity(value);
          if (value !== undefined || !this.isLost) this.note(key, value, revision);
        },
      });
    });
  }

  get clusterId(): string | undefined {
    return this.tables.cluster.get(clusterRow)?.id;
  }

  checkFormat(): void {
    const format = this.tables.cluster.get(clusterRow)?.format ?? formatVersion;
    if (format === formatVersion) return;
    throw new RelaisError("STORAGE_UNUSABLE", `The cluster's records have format ${format}. Run a newer Relais.`);
  }

  shard(shard: number): Row<"shards"> | undefined {
    return this.tables.shards.get(String(shard));
  }

  shardIds(): number[] {
    return Array.from(this.tables.shards.keys(), Number).sort((left, right) => left - right);
  }

  /** The shards that have a replica on the pod. */
  shardsOn(pod: string): number[] {
    return this.shardIds().filter((shard) => this.shard(shard)?.replicas.includes(pod));
  }

  /** The zone of the shard's primary. */
  zoneOf(shard: number): string {
    return this.tables.pods.get(this.shard(shard)?.primary.pod ?? "")?.zone ?? "";
  }

  onChange(listener: (table: Table, name: string) => void): void {
    this.listeners.push(listener);
  }

  /** Asks the coordinator itself, for when a lagging answer will not do. */
  async fetch<Name extends Table>(table: Name, name: string): Promise<Row<Name> | undefined> {
    return this.absorb(table, name, await this.host.coordinator.get(`${table}/${name}`));
  }

  /**
   * Compare-and-swap. A timeout settles nothing, since the write may still land, so it is repeated until the revision
   * has moved. The caller tells from the row that it gets whether it won. Rejects after `timeoutMs`, or once closed.
   */
  async swap<Name extends Table>(
    table: Name,
    name: string,
    revision: number,
    value: Tables[Name],
    timeoutMs = Infinity,
  ): Promise<Row<Name>> {
    const deadlineMs = this.host.clock.steadyMs() + timeoutMs;
    for (let pauseMs = 10; ; pauseMs = Math.min(pauseMs * 2, 250)) {
      if (this.isLost) throw new RelaisError("UNAVAILABLE", recordsLost);
      this.checkFormat();
      let cause = "the key is gone";
      try {
        const stored = await this.host.coordinator.swap(`${table}/${name}`, revision, JSON.stringify(value));
        const row = this.absorb(table, name, stored);
        if (row !== undefined) return row;
      } catch (error) {
        cause = describe(error);
      }
      if (this.closed || this.host.clock.steadyMs() >= deadlineMs) {
        throw new RelaisError("UNAVAILABLE", `etcd did not take a change of ${table}/${name}: ${cause}`);
      }
      await sleep(this.host.clock, pauseMs);
    }
  }

  /** Writes the value whatever the key holds. */
  async put<Name extends Table>(table: Name, name: string, value: Tables[Name], timeoutMs: number): Promise<void> {
    for (let row = this.tables[table].get(name); ; ) {
      row = await this.swap(table, name, row?.revision ?? 0, value, timeoutMs);
      if (JSON.stringify(withoutRevision(row)) === JSON.stringify(value)) return;
    }
  }

  close(): void {
    this.closed = true;
  }

  private absorb<Name extends Table>(table: Name, name: string, stored: Stored | undefined): Row<Name> | undefined {
    if (stored === undefined) return undefined;
    this.note(`${table}/${name}`, stored.value, stored.revision);
    return this.tables[table].get(name);
  }

  private replace(entries: Map<string, Stored>, revision: number): void {
    this.noteIdentity(entries.get(clusterKey)?.value);
    for (const [table, rows] of this.isLost ? [] : Object.entries(this.tables)) {
      for (const name of rows.keys()) {
        if (!entries.has(`${table}/${name}`)) this.note(`${table}/${name}`, undefined, revision + 1);
      }
    }
    for (const [key, stored] of entries) this.note(key, stored.value, stored.revision);
    this.isListed = true;
  }

  private noteIdentity(value: string | undefined): void {
    const before = this.watchedIdentity;
    this.watchedIdentity = value;
    if (before !== undefined && before !== value) {
      this.isLost = true;
      this.tables.alive.clear();
      // A new etcd counts its revisions from the start.
      for (const rows of Object.values(this.tables) as Map<string, { revision: number }>[])
        for (const [name, row] of rows) rows.set(name, { ...row, revision: 0 });
      this.host.log.error({}, recordsLost);
      for (const listener of this.listeners) listener("cluster", clusterRow);
    }
    if (!this.isLost || value === undefined) return;
    const { id, supplants } = JSON.parse(value) as ClusterRecord;
    this.isLost = id !== this.clusterId && supplants !== this.clusterId;
  }

  private note(key: string, value: string | undefined, revision: number): void {
    const slash = key.indexOf("/");
    const [table, name] = [key.slice(0, slash) as Table, key.slice(slash + 1)];
    if (this.closed || !Object.hasOwn(this.tables, table)) return;
    if (this.isLost && table === "cluster") return;
    // Only a loss deletes the users, and it may show here first.
    if (value === undefined && table === "access") return;
    const rows: Map<string, { revision: number }> = this.tables[table];
    if ((rows.get(name)?.revision ?? 0) >= revision) return;
    if (value === undefined) rows.delete(name);
    else rows.set(name, { ...JSON.parse(value), revision });
    for (const listener of this.listeners) listener(table, name);
  }
}
