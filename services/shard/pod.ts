import { basename } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { type Greeting, Purpose } from "../../gen/relais/internal/v1/pods.js";
import type { Bus } from "../../lib/bus/bus.js";
import type { ClusterView } from "../../lib/coordination/cluster-view.js";
import { recordsLost, withoutRevision } from "../../lib/coordination/cluster-view.js";
import { RelaisError } from "../../lib/errors/relais-error.js";
import type { Timer } from "../../lib/host/clock.js";
import { sleep } from "../../lib/host/clock.js";
import type { Host } from "../../lib/host/host.js";
import type { Listener, Socket } from "../../lib/host/network.js";
import { MiB } from "../../lib/message/limits.js";
import { Link, wireVersion } from "../../lib/wire/link.js";
import { checkFormats } from "./check-formats.js";
import { awaitLeave } from "./departure.js";
import { MemoryWatch } from "./memory-watch.js";
import { Informant } from "./recovery/inquiry.js";
import { RecordsCopy } from "./recovery/records-copy.js";
import { copyOf, reportVolume, type VolumeReport } from "./recovery/volume-report.js";
import { Replica } from "./replication/replica.js";
import { Throttle } from "./replication/throttle.js";
import { leaseSeconds, tickMs } from "./replication/timing.js";
import type { Files } from "./storage/open-files.js";
import { claimVolume, replicaDirectory } from "./volume.js";

const greetingMsMax = 5000;
const evictionRetryMs = 500;

export interface PodSettings {
  readonly name: string;
  readonly directory: string;
  /** Where other pods and connection managers reach it. */
  readonly listen: string;
  readonly zone?: string;
  readonly catchUpBytesPerSecond?: number;
  /** How long a stop may wait for shards that could not be written without this pod. */
  readonly stopWaitMs?: number;
  readonly segmentBytes?: number;
  /** How much memory its replicas' messages may take before sends are refused. */
  readonly stateBytesMax?: number;
}

/** A process that hosts replicas: it joins the cluster, opens those that are placed on it, and hands them their links. */
export class Pod {
  readonly replicas = new Map<number, Replica>();
  /** The pod cannot join, or one of its replicas has stopped for good. */
  onFailure: (error: unknown) => void = () => {};
  readonly memory: MemoryWatch;
  private readonly strangers = new Set<Link>();
  /** By shard: replicas whose files are being closed and deleted. */
  private readonly evictions = new Map<number, Promise<void>>();
  private readonly throttle: Throttle;
  private listener: Listener | undefined;
  private ticker: Timer | undefined;
  private informant: Informant | undefined;
  private recordsCopy: RecordsCopy | undefined;
  private claimed = false;
  private joined = false;
  private hasFailed = false;
  private stopping = false;

  constructor(
    readonly host: Host,
    readonly view: ClusterView,
    readonly bus: Bus,
    readonly settings: PodSettings,
  ) {
    this.throttle = new Throttle(host.clock, settings.catchUpBytesPerSecond);
    this.memory = new MemoryWatch(host.log, settings.stateBytesMax);
  }

  get address(): string | undefined {
    return this.listener?.address;
  }

  get inSync(): boolean {
    const isPlaced = this.replicas.size > 0 || (this.joined && this.view.tables.shards.size > 0);
    return isPlaced && Array.from(this.replicas.values()).every(({ inSync }) => inSync);
  }

  /** Of the replicas that are open. */
  get files(): Files[] {
    return Array.from(this.replicas.values()).flatMap(({ files }) => files ?? []);
  }

  /** It has joined a cluster that has too few pods for its first shard. */
  get awaitsFounding(): boolean {
    return this.joined && this.view.tables.shards.size === 0;
  }

  /** Resolves once it listens. Joining goes on in the background, since etcd may be away for any time. */
  async start(): Promise<void> {
    const { host } = this;
    await host.disk.makeDirectory(this.settings.directory);
    this.listener = await host.network.listen(this.settings.listen, (socket) => this.greet(socket));
    this.ticker = host.clock.every(tickMs, () => this.tick());
    this.join(this.listener.address).catch((error) => this.stopping || this.onFailure(error));
  }

  async stop(): Promise<void> {
    const { name, stopWaitMs = 0 } = this.settings;
    if (this.joined && !this.hasFailed) await awaitLeave(this.host, this.view, name, stopWaitMs);
    this.stopping = true;
    await Promise.all(Array.from(this.replicas.values(), (replica) => replica.stop()));
    await Promise.all(this.evictions.values());
    await Promise.all([this.informant?.close(), this.recordsCopy?.close()]);
    this.listener?.close();
    this.ticker?.cancel();
    for (const link of this.strangers) link.close();
  }

  private async join(address: string): Promise<void> {
    const { host, view } = this;
    const { name, directory, zone = "" } = this.settings;
    await checkFormats(host.disk, directory);
    await view.firstListing;
    view.checkFormat();
    if (this.stopping) return;
    this.informant = new Informant(host, view, name, (shard) => this.report(shard));
    await claimVolume(host, view, directory, name, () => this.stopping);
    if (this.stopping) return;
    await this.informant.idle();
    this.claimed = true;
    this.recordsCopy = new RecordsCopy(host, view, directory, name);
    view.onChange((table) => table === "cluster" && this.checkRecords());
    this.checkRecords();
    for (let row = view.tables.pods.get(name); ; ) {
      // A pod that was drained and stopped is wanted again, or it would not have been started.
      const record = { address, zone, draining: row?.draining === true && view.shardsOn(name).length > 0 };
      if (row !== undefined && isDeepStrictEqual(withoutRevision(row), record)) break;
      row = await view.swap("pods", name, row?.revision ?? 0, record);
    }
    if (this.stopping) return;
    this.joined = true;
    view.onChange((table, key) => {
      if (table === "shards") this.onShardChange(Number(key));
      else if (table === "destinations")
        for (const { primary } of this.replicas.values()) primary?.serving?.onDefinition(key);
    });
    for (const shard of view.shardIds()) this.onShardChange(shard);
    host.coordinator.announce(`alive/${name}`, leaseSeconds);
  }

  /** Its replicas must stand still while the records are rebuilt from them, which a restart sees to. */
  private checkRecords(): void {
    if (!this.view.isLost) return;
    this.hasFailed = true;
    this.onFailure(new RelaisError("UNAVAILABLE", `This pod must be started again, since ${recordsLost}`));
  }

  /** A rebuild is answered only while the files are closed, and a question about a shard only while they are open. */
  private async report(shard: number | undefined): Promise<VolumeReport | undefined> {
    const { name: pod, directory } = this.settings;
    if (shard === undefined) return this.claimed ? undefined : reportVolume(this.host, directory, pod);
    const files = await this.replicas.get(shard)?.settledFiles();
    return this.joined ? { pod, copies: files ? [copyOf(shard, files.storage)] : [], definitions: [] } : undefined;
  }

  private onShardChange(shard: number): void {
    const { host, view, bus, throttle } = this;
    const { name: pod, segmentBytes = 16 * MiB } = this.settings;
    const row = view.shard(shard);
    this.replicas.get(shard)?.onRecordChange();
    if (this.stopping || this.evictions.has(shard)) return;
    const onFailure = (error: unknown): void => {
      this.hasFailed = true;
      this.onFailure(error);
    };
    if (row?.replicas.includes(pod) && !this.replicas.has(shard)) {
      const seat = { host, view, pod, shard, bus, throttle };
      this.replicas.set(shard, new Replica(seat, this.directoryOf(shard), segmentBytes, onFailure));
    } else if (row?.evicted?.includes(pod)) {
      const evicted = (): void => {
        this.evictions.delete(shard);
        if (view.shard(shard)?.replicas.includes(pod)) this.onShardChange(shard);
      };
      this.evictions.set(shard, this.evict(shard).then(evicted, onFailure));
    }
  }

  private async evict(shard: number): Promise<void> {
    const { disk, log, clock } = this.host;
    const [replica, directory] = [this.replicas.get(shard), this.directoryOf(shard)];
    this.replicas.delete(shard);
    await replica?.stop();
    // Half a directory would look like damage, so it goes under another name.
    const doomed = `${directory}.evicted`;
    await disk.remove(doomed);
    while (!this.stopping && (await disk.list(this.settings.directory)).includes(basename(directory))) {
      // This view may lag so far that the pod has been given the shard again, and has been counted on.
      const row = await this.view.fetch("shards", String(shard)).catch(() => sleep(clock, evictionRetryMs));
      if (!row) continue;
      if (!row.evicted?.includes(this.settings.name)) return;
      await disk.rename(directory, doomed);
      await disk.syncDirectory(this.settings.directory);
      await disk.remove(doomed);
      log.info({ shard }, "the replica has moved to another pod, and its files here are deleted");
    }
  }

  private directoryOf(shard: number): string {
    return replicaDirectory(this.settings.directory, shard);
  }

  private tick(): void {
    for (const replica of this.replicas.values()) replica.tick();
    this.memory.tick(tickMs, this.files);
    for (const link of this.strangers) {
      link.silentMs += tickMs;
      if (link.silentMs >= greetingMsMax) link.reject("no greeting came");
    }
  }

  private greet(socket: Socket): void {
    const link = new Link(socket);
    this.strangers.add(link);
    link.onClose = () => this.strangers.delete(link);
    link.onFrame = (frame) => {
      this.strangers.delete(link);
      if (frame.$case === "greeting") this.route(link, frame.value);
      else link.refuse("the first frame must be a greeting");
    };
  }

  private route(link: Link, greeting: Greeting): void {
    const { name } = this.settings;
    const replica = this.replicas.get(greeting.shard);
    if (greeting.version !== wireVersion) link.refuse(`${name} speaks version ${wireVersion}, not ${greeting.version}`);
    else if (greeting.pod !== name) link.refuse(`this address now belongs to ${name}`);
    else if (!this.joined) link.refuse(`${name} is starting`);
    else if (greeting.clusterId !== this.view.clusterId) link.refuse(`${name} is in another cluster`);
    else if (replica === undefined) link.refuse(`${name} has no copy of it yet`);
    else if (greeting.purpose === Purpose.REPLICATE && greeting.epoch === 0) link.refuse("a primary has no epoch 0");
    else if (Purpose[greeting.purpose] === undefined || greeting.purpose === Purpose.UNSPECIFIED)
      link.refuse("no known purpose");
    else replica.accept(link, greeting);
  }
}
