import type { Record } from "../../../gen/relais/internal/v1/journal.js";
import type { QueueStats } from "../../../gen/relais/v1/operations.js";
import { ShardPost } from "../../../lib/bus/shard-post.js";
import { RelaisError } from "../../../lib/errors/relais-error.js";
import { timerMsMax } from "../../../lib/errors/settings.js";
import { type Clock, sleep, type Timer } from "../../../lib/host/clock.js";
import { KiB, MiB } from "../../../lib/message/limits.js";
import { joined } from "../../../lib/message/opaque.js";
import { definitionOf } from "../../../lib/routing/definition.js";
import { holdersOf } from "../../../lib/routing/layout.js";
import { ShardLink } from "../../../lib/routing/shard-link.js";
import { Engine } from "../engine/engine.js";
import { gatherStats } from "../engine/stats.js";
import type { Surroundings } from "../engine/step.js";
import { type Call, type Output, type Read, Step } from "../engine/step.js";
import { type Entry, endOf } from "../journal/entry.js";
import type { EntryCache } from "../journal/entry-cache.js";
import type { Segment } from "../journal/segment.js";
import type { Seat } from "../replication/seat.js";
import type { Housekeeper } from "../storage/housekeeper.js";
import { readStragglers } from "../storage/relocation.js";
import type { ReplicaStorage } from "../storage/replica-storage.js";
import { BackupDesk } from "./backup-desk.js";
import type { Clients } from "./clients.js";
import { SteadyTime } from "./steady-time.js";
import { surroundingsOf } from "./surroundings.js";

/** A larger entry goes to the disks at once, so that they work while the next one fills. */
const entryBytesTarget = 64 * KiB;
const entryRecordsMax = 4096;
const dispatchBytesMax = MiB;
const callTimeoutMs = 5000;
const agesMsMax = 1000;
const heldBytesMax = 32 * MiB;
/** Credit alone would let a thousand consumers' messages pile up here, faster than a connection manager reads them. */
const unsentBytesMax = 32 * MiB;
/** While sends come this often, acks wait a moment to share the next one's sync. */
const sendsFlowingMs = 5;
const ackLingerMs = 4;
/** If no send came, its producer may be waiting for the ack, so acks do not wait again for this long. */
const lingerPauseMs = 200;

/** The replicated log, as the engine's driver sees it. */
export interface ServedLog {
  readonly seat: Seat;
  readonly storage: ReplicaStorage;
  readonly housekeeper: Housekeeper;
  readonly cache: EntryCache;
  readonly epoch: number;
  readonly fullPod: string | undefined;
  append(bodies: readonly Uint8Array[], records: Record[]): Entry;
  onFailure(error: unknown): void;
}

interface Held {
  /** It may leave once the log is committed to here. */
  readonly end: number;
  readonly output: Output;
  readonly bytes: number;
  /** Undefined while they are being read. */
  bodies: Uint8Array[] | undefined;
}

/** Drives a primary's engine: it gathers requests into entries, and holds every output until its entry is committed. */
export class Serving {
  private readonly engine: Engine;
  private readonly clock: Clock;
  /** To the shards that this one has had to ask something. */
  private readonly peers = new Map<number, ShardLink>();
  private readonly post: ShardPost;
  private readonly surroundings: Surroundings;
  private readonly desk: BackupDesk;
  private readonly steady: SteadyTime;
  private hindered = true;
  private step: Step | undefined;
  private sealScheduled = false;
  private readonly held: Held[] = [];
  private heldBytes = 0;
  private alarm: { atMs: number; timer: Timer } | undefined;
  private lastSendAtMs = 0;
  private lingeredInVainAtMs = 0;
  private lingersInVain = 0;
  private linger: Timer | undefined;
  private relocating = false;
  private closed = false;

  constructor(
    private readonly log: ServedLog,
    private readonly clients: Clients,
  ) {
    this.clock = log.seat.host.clock;
    const nowMs = this.clock.nowMs();
    this.steady = new SteadyTime(nowMs);
    this.engine = new Engine(log.storage.state, this.steady.at(nowMs));
    this.noteSpace();
    this.desk = new BackupDesk(log.storage.journal.pins);
    clients.onRequest = (client, request, attachment) => {
      if (request.kind?.$case === "backup") {
        this.desk.handle(this.openStep(), client, request.id, request.kind.value);
        return;
      }
      this.desk.admit(() => {
        const step = this.openStep();
        this.engine.handle(step, client, request, attachment);
        if (request.kind?.$case === "store") this.lastSendAtMs = step.steadyMs;
        this.sealIfLarge(step);
      });
    };
    const { host, view, bus, shard } = log.seat;
    this.surroundings = surroundingsOf(log.seat, log.epoch);
    this.post = new ShardPost(
      host,
      bus,
      { clusterId: view.clusterId as string, shard, epoch: log.epoch },
      (frame, attachment) =>
        this.desk.admit(() => {
          // Silence tells the others not to count on a shard that cannot commit.
          if (this.hindered || this.closed) return;
          const step = this.openStep();
          this.engine.receive(step, frame, attachment);
          this.sealIfLarge(step);
        }),
    );
    this.engine.begin(this.openStep());
    clients.onGone = (client) => this.desk.admit(() => this.engine.closeClient(this.openStep(), client));
    log.housekeeper.atEntryBoundary = () => this.step === undefined;
    log.housekeeper.onSparse = (segments) => this.relocate(segments).catch((error) => log.onFailure(error));
    for (const address of log.seat.view.tables.destinations.keys()) this.onDefinition(address);
    this.tick(0, true);
  }

  /** The connection manager that changed the catalog also tells the shard, but it may die first. */
  onDefinition(address: string): void {
    const { view, shard } = this.log.seat;
    const row = view.tables.destinations.get(address);
    const known = this.log.storage.state.destinations.get(address)?.definition.version ?? 0;
    if (row !== undefined && row.version > known && (known > 0 || holdersOf(row.layout).includes(shard)))
      this.engine.destinations.define(this.openStep(), definitionOf(address, row));
  }

  /** While the shard is hindered, nobody is blamed for staying away. */
  tick(elapsedMs: number, hindered: boolean): void {
    const { engine } = this;
    const steadyMs = this.steady.tick(elapsedMs, this.clock.nowMs());
    this.noteSpace();
    this.hindered = hindered;
    this.post.tick(elapsedMs);
    this.desk.tick(elapsedMs);
    if (hindered) engine.dispatcher.reachableSinceMs = steadyMs;
    else engine.tick(this.openStep());
    for (const peer of this.peers.values()) {
      peer.onRecordChange();
      peer.tick(elapsedMs);
    }
  }

  /** It needs no commit, so it works while the shard is hindered. Ages that the disk is slow to give are left out. */
  measure(): Promise<QueueStats[]> {
    return new Promise((resolve) => {
      const timer = this.clock.after(agesMsMax, () => resolve(rows));
      const rows = gatherStats(this.openStep(), "", (_, aged) => {
        timer.cancel();
        resolve(aged);
      });
    });
  }

  /** Sends the outputs that are committed and read, in order. */
  release(): void {
    let count = 0;
    for (const { end, output, bytes, bodies } of this.held) {
      if (end > this.log.storage.committed || bodies === undefined) break;
      if ("client" in output) this.clients.links.get(output.client)?.send(output.frame, bodies);
      else if ("to" in output) this.post.send(output.to, output.kind, bodies);
      else this.call(output);
      this.heldBytes -= bytes;
      count++;
    }
    if (count === 0) return;
    this.held.splice(0, count);
    this.continueDispatch();
  }

  close(): void {
    this.closed = true;
    this.held.length = 0;
    this.post.close();
    this.desk.close();
    this.alarm?.timer.cancel();
    for (const peer of this.peers.values()) peer.close(new RelaisError("UNAVAILABLE", "The primary has stepped down."));
  }

  private noteSpace(): void {
    const { fullPod } = this.log;
    this.engine.publisher.refusal = fullPod === undefined ? undefined : diskFull(fullPod);
  }

  private openStep(): Step {
    if (!this.sealScheduled) {
      this.sealScheduled = true;
      this.clock.soon(this.endTurn);
    }
    if (this.step !== undefined) return this.step;
    const nowMs = this.clock.nowMs();
    this.step = new Step(
      this.log.storage.state,
      this.log.seat.shard,
      this.log.storage.journal.end,
      nowMs,
      this.log.housekeeper.shareBytes,
      this.surroundings,
      this.steady.at(nowMs),
      this.log.housekeeper.memory.shareBytes,
    );
    return this.step;
  }

  private readonly endTurn = (): void => {
    this.sealScheduled = false;
    const { step } = this;
    if (step === undefined) return;
    const onlyAcks = step.records.length > 0 && step.records.every(canWait) && !this.engine.hasWork;
    const within = (ms: number, sinceMs: number): boolean => step.steadyMs - sinceMs <= ms;
    if (onlyAcks && within(sendsFlowingMs, this.lastSendAtMs) && !within(lingerPauseMs, this.lingeredInVainAtMs)) {
      this.linger ??= this.clock.after(ackLingerMs, this.stopLingering);
    } else this.seal();
  };

  private readonly stopLingering = (): void => {
    // One late send is a hiccup, and two in a row are a pattern.
    if (++this.lingersInVain >= 2) this.lingeredInVainAtMs = this.steady.at(this.clock.nowMs());
    this.linger = undefined;
    this.seal();
  };

  private sealIfLarge({ offset, records }: Step): void {
    if (offset >= entryBytesTarget || records.length >= entryRecordsMax) this.seal();
  }

  private seal(): void {
    const { step } = this;
    if (step === undefined || this.closed) return;
    for (const [client, { unsentBytes }] of this.clients.links)
      this.engine.dispatcher.setRoute(client, "isBackedUp", unsentBytes >= unsentBytesMax);
    this.engine.finish(step, Math.min(dispatchBytesMax, heldBytesMax - this.heldBytes));
    if (this.linger !== undefined) this.lingersInVain = 0;
    this.linger?.cancel();
    this.step = this.linger = undefined;
    // An output needs an entry even if nothing changed: only a commit shows that this primary still leads.
    if (step.records.length > 0 || step.outputs.length > 0) {
      const entry = this.log.append(step.bodies, step.records);
      // Delayed messages are read back one by one, and must be on time even the first time.
      if (step.records.some(storesDelayed)) this.log.cache.blockSums.add(entry);
      for (const output of step.outputs) this.hold(output, endOf(entry));
    }
    for (const { to, kind } of step.signals) this.post.send(to, kind);
    for (const read of step.reads) this.read(read).catch((error) => this.log.onFailure(error));
    this.continueDispatch();
    this.setAlarm();
  }

  private hold(output: Output, end: number): void {
    const read = this.log.cache.read(output.extents);
    const bytes = output.extents.reduce((sum, { length }) => sum + length, 0);
    const held: Held = { end, output, bytes, bodies: Array.isArray(read) ? read : undefined };
    this.held.push(held);
    this.heldBytes += bytes;
    if (Array.isArray(read)) return;
    read.then(
      (bodies) => {
        held.bodies = bodies;
        this.release();
      },
      (error) => this.log.onFailure(error),
    );
  }

  private async read({ extents, onRead }: Read): Promise<void> {
    const bytes = joined(await this.log.cache.read(extents));
    if (!this.closed) onRead(this.openStep(), bytes);
  }

  private call({ shard, request, onAnswer }: Call): void {
    const { host, view } = this.log.seat;
    const peer = this.peers.get(shard) ?? new ShardLink(host, view, shard);
    this.peers.set(shard, peer);
    peer.request(request, callTimeoutMs, (error, result) =>
      this.desk.admit(() => this.closed || onAnswer(this.openStep(), error, result)),
    );
  }

  private continueDispatch(): void {
    if (this.engine.hasWork && this.heldBytes < heldBytesMax) this.openStep();
  }

  private setAlarm(): void {
    const nowMs = this.clock.nowMs();
    const steadyMs = this.steady.at(nowMs);
    const idleMs = this.engine.idleMs(nowMs, steadyMs);
    const atMs = steadyMs + idleMs;
    if (atMs >= (this.alarm?.atMs ?? Infinity)) return;
    this.alarm?.timer.cancel();
    const timer = this.clock.after(Math.min(Math.max(idleMs, 0), timerMsMax), () => {
      this.alarm = undefined;
      this.openStep();
    });
    this.alarm = { atMs, timer };
  }

  private async relocate(sparse: readonly Segment[]): Promise<void> {
    if (this.relocating) return;
    this.relocating = true;
    const { storage, cache } = this.log;
    for await (const stragglers of readStragglers(this.clock, storage.state, cache, sparse)) {
      if (this.closed) return;
      this.engine.relocate(this.openStep(), stragglers);
      this.seal();
      // One batch at a time, so that the apps' own messages are not crowded out.
      const { end } = storage.journal;
      while (storage.committed < end && !this.closed) await sleep(this.clock, 1);
    }
    this.relocating = false;
  }
}

function diskFull(pod: string): RelaisError {
  const cause = `The disk or the memory of ${pod} is nearly full, so the message was not stored. Consume messages, or give it more.`;
  return new RelaisError("DISK_FULL", cause);
}

function canWait({ kind }: Record): boolean {
  return kind?.$case === "acked" || kind?.$case === "dropped" || kind?.$case === "forgotten";
}

function storesDelayed({ kind }: Record): boolean {
  return kind?.$case === "stored" && kind.value.envelopes.some(({ dueAtMs }) => dueAtMs !== 0);
}
