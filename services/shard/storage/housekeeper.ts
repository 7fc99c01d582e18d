import { sleep } from "../../../lib/host/clock.js";
import type { Host } from "../../../lib/host/host.js";
import { KiB, MiB } from "../../../lib/message/limits.js";
import { type Entry, endOf } from "../journal/entry.js";
import { type Segment, segmentFrom } from "../journal/segment.js";
import { Snapshot } from "../state/snapshot.js";
import { adoptCheckpoint, draftCheckpoint, type Pace } from "./checkpoint-file.js";
import type { ReplicaStorage } from "./replica-storage.js";
import { SegmentUsage } from "./segment-usage.js";

/** Replaying an entry takes about as long as reading this many bytes. */
const replayCostBytes = 4 * KiB;
const quietCheckpointMs = 2000;
/** Syncs into a reused file are faster, so a few are kept through a short lull. */
const lull = { fromMs: 5000, untilMs: 120_000, spares: 3 };
const reserveBytesMax = 256 * MiB;
const scrubBlockBytes = MiB;
const scrubPauseMs = 20;

/** Keeps a replica's disk use near its live data, and its restart short. It also watches for a full or damaged disk. */
export class Housekeeper {
  /** New messages must be refused, so that there is always room to acknowledge and to restart. */
  diskFull = false;
  /** The pod sets it, since its replicas share one memory. `shareBytes` is what one queue may take. */
  memory = { isFull: false, shareBytes: Infinity };
  /** What one queue may take by default: a quarter of the disk, and no more than it leaves for the others. */
  shareBytes = Infinity;
  /** The primary copies the live messages of these forward. */
  onSparse: (segments: Segment[]) => void = () => {};
  /** False while the state has records that are in no entry yet. */
  atEntryBoundary: () => boolean = () => true;
  private dead: Segment[] = [];
  private running: Promise<void> | undefined;
  private pauses = 0;
  private closed = false;
  private sinceCheckpoint = { ms: 0, entries: 0, garbageBytes: 0 };
  private idle = { ms: 0, end: -1 };
  private measuring = false;
  private wasCutShort = false;

  constructor(
    private readonly host: Host,
    private readonly storage: ReplicaStorage,
    private readonly onFailure: (error: unknown) => void,
  ) {
    this.scrub().catch((error) => this.fail(error));
  }

  get isFull(): boolean {
    return this.diskFull || this.memory.isFull;
  }

  tick(elapsedMs: number): void {
    const { journal, committed } = this.storage;
    this.sinceCheckpoint.ms += elapsedMs;
    this.idle = { ms: this.idle.end === journal.end ? this.idle.ms + elapsedMs : 0, end: journal.end };
    if (!this.measuring && (this.idle.ms % 1000 === 0 || this.diskFull))
      this.measure().catch((error) => this.fail(error));
    if (this.pauses > 0 || this.closed) return;
    if (this.idle.ms > 0) journal.mark(Math.min(committed, journal.end));
    this.running ??= this.tidy()
      .catch((error) => this.fail(error))
      .finally(() => {
        this.running = undefined;
      });
  }

  /** Once this resolves, the checkpoint and the set of segments stay as they are until `resume`. */
  async pause(): Promise<void> {
    this.pauses++;
    await this.running;
  }

  resume(): void {
    this.pauses--;
  }

  async close(): Promise<void> {
    this.closed = true;
    await this.running;
  }

  async measure(): Promise<void> {
    this.measuring = true;
    const { freeBytes, totalBytes } = await this.host.disk.space(this.storage.directory);
    // The next checkpoint is written before the last one goes.
    const reserveBytes = Math.min(totalBytes / 4, reserveBytesMax);
    this.diskFull = freeBytes < reserveBytes + 2 * this.storage.checkpoint.bytes;
    // Below the reserve the disk is the cause of a refusal, and must not pass for a queue's limit of next to nothing.
    this.shareBytes = Math.floor(Math.min(totalBytes / 4, Math.max(freeBytes, reserveBytes)));
    this.measuring = false;
  }

  private async tidy(): Promise<void> {
    const { journal } = this.storage;
    if (this.wantsCheckpoint() && this.atEntryBoundary()) await this.checkpoint();
    const droppable = this.dead.filter((segment) => !journal.isPinned(segment));
    if (droppable.length > 0) {
      this.dead = this.dead.filter((segment) => journal.isPinned(segment));
      await journal.drop(droppable);
    }
    if (this.diskFull || this.idle.ms >= lull.untilMs) await journal.keepSpares(0);
    else if (this.idle.ms >= lull.fromMs) await journal.keepSpares(lull.spares);
  }

  private get garbageBytes(): number {
    return this.storage.journal.bytes - this.storage.state.liveBytes;
  }

  /** Each trigger scales with the checkpoint's size, so that a large backlog is not written out again and again. */
  private wantsCheckpoint(): boolean {
    const { applied, appliedEntries, checkpoint, journal } = this.storage;
    if (applied === checkpoint.position) return false;
    const { segmentBytes } = journal;
    const { garbageBytes, sinceCheckpoint: since } = this;
    const replayBytes = applied - checkpoint.position + (appliedEntries - since.entries) * replayCostBytes;
    return (
      garbageBytes - since.garbageBytes > Math.max((this.diskFull ? 1 : 4) * segmentBytes, 2 * checkpoint.bytes) ||
      replayBytes > Math.max(16 * segmentBytes, 4 * checkpoint.bytes) ||
      (garbageBytes > 2 * segmentBytes && since.ms > quietCheckpointMs + checkpoint.bytes / (4 * KiB))
    );
  }

  private async checkpoint(): Promise<void> {
    const { storage, host } = this;
    const { applied: position, journal, directory, appliedEntries } = storage;
    const garbageBefore = this.garbageBytes;
    // The segment that reaches the checkpoint stays, so the log never ends before it.
    const finished = journal.segments.slice(0, -1).filter(({ end }) => end < position);
    const usage = new SegmentUsage(finished, finished.at(-1)?.end ?? 0, directory);
    const snapshot = new Snapshot(storage.state);
    const epochs = storage.epochs.filter((start) => start.position < position);
    const head = { position, epochs, ...snapshot.counters };
    const bytes = await draftCheckpoint(
      host,
      directory,
      head,
      snapshot,
      (chunk) => usage.add(chunk),
      () => this.paceSince(position),
    );
    this.wasCutShort = bytes === 0;
    if (this.wasCutShort) return;

    // A primary's state runs ahead of the commit, and a checkpoint cannot be taken back.
    while (Math.min(storage.committed, journal.synced) < position) {
      if (this.closed || this.pauses > 0) return;
      await sleep(host.clock, 5);
    }
    await adoptCheckpoint(host.disk, directory);
    storage.checkpoint = { position, bytes };

    this.dead = finished.filter((segment) => !usage.liveBytes.has(segment));
    const garbageBytes = this.dead.reduce((left, { start, end }) => left - (end - start), garbageBefore);
    this.sinceCheckpoint = { ms: 0, entries: appliedEntries, garbageBytes };
    const sparse = Array.from(usage.liveBytes).filter(([{ start, end }, live]) => live < (end - start) / 2);
    if (sparse.length > 0) this.onSparse(sparse.map(([segment]) => segment));
  }

  /**
   * A failover waits for a pause, so that stops a checkpoint, but not two in a row: a link that keeps breaking would
   * let none finish. No segment is dropped before it does.
   */
  private paceSince(position: number): Pace {
    const { end, segmentBytes } = this.storage.journal;
    if (this.closed || (this.pauses > 0 && !this.wasCutShort)) return "stop";
    return this.pauses > 0 || this.diskFull || end - position > 2 * segmentBytes ? "hurried" : "gentle";
  }

  /** Recovery reads only from the checkpoint on. This checks the older segments, slowly. */
  private async scrub(): Promise<void> {
    const { journal, checkpoint } = this.storage;
    for (let position = 0; !this.closed; await sleep(this.host.clock, scrubPauseMs)) {
      const segment = segmentFrom(journal.segments, position);
      if (segment === undefined || segment.end > checkpoint.position || this.storage.identity.refilling) return;
      const pin = { from: Math.max(position, segment.start), to: segment.start };
      journal.pins.add(pin);
      position = endOf((await journal.read(pin.from, scrubBlockBytes)).at(-1) as Entry);
      journal.pins.delete(pin);
    }
  }

  private fail(error: unknown): void {
    if (!this.closed) this.onFailure(error);
  }
}
