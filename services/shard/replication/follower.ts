import type { Standing } from "../../../gen/relais/internal/v1/pods.js";
import { KiB, MiB } from "../../../lib/message/limits.js";
import { type FrameKind, type Link, silence } from "../../../lib/wire/link.js";
import { type Entry, endOf } from "../journal/entry.js";
import type { EntryCache } from "../journal/entry-cache.js";
import type { Files } from "../storage/open-files.js";
import { matchingEnd } from "./log-match.js";
import { RefillSender } from "./refill-sender.js";
import { dialReplica, type Seat } from "./seat.js";
import { backupSilentMsMax, backupStalledMsMax, tickMs } from "./timing.js";

/** Commits wait for a backup from when it is this close, so that it can catch up with a log that keeps growing. */
export const joinLagBytesMax = 4 * MiB;
const unsyncedBytesMax = 16 * MiB;
/** Small, so that neither side is busy with one for long. */
export const catchUpPieceBytes = 256 * KiB;

/** The primary, as its followers see it. */
export interface Leader extends Files {
  readonly seat: Seat;
  readonly epoch: number;
  readonly cache: EntryCache;
  /** Whether commits wait for the follower, or cannot be made without it. */
  needs(follower: Follower): boolean;
  /** A follower's standing or health has changed. */
  review(): void;
  /** A follower has synced more. */
  advance(): void;
  onSuperseded(): void;
  onFailure(error: unknown): void;
}

/** A primary's side of the link to one backup. */
export class Follower {
  /** What the backup last reported of itself, on the current link. */
  standing: Standing | undefined;
  /** The replica that `synced` speaks of. Both outlast the link. */
  replicaId = "";
  synced = 0;
  diskFull = false;
  /** For how long it has kept up without a fault. */
  healthyMs = 0;
  /** It has answered the last roll call, or has begun to follow since. */
  isPresent = false;
  private phase: "down" | "greeting" | "standing" | "refilling" | "matching" | "streaming" = "down";
  private link: Link | undefined;
  private refill: RefillSender | undefined;
  /** `from` is the next position to send. */
  private readonly pin = { from: 0, to: Infinity };
  private reading = false;
  private stalledMs = 0;
  /** The log's growth up to here has been made up for. */
  private pacedEnd = 0;

  constructor(
    private readonly leader: Leader,
    readonly pod: string,
    /** Why it should not be waited for. It stays set until the backup follows again. */
    public fault: string | undefined,
  ) {
    this.dial();
  }

  get streaming(): boolean {
    return this.phase === "streaming";
  }

  /** About how much is still to be copied. */
  get bytesLeft(): number {
    const { journal } = this.leader.storage;
    return this.refill?.bytesLeft ?? (this.streaming ? journal.end - this.synced : journal.bytes);
  }

  tick(): void {
    const { link } = this;
    if (link === undefined) {
      this.dial();
      return;
    }
    link.silentMs += tickMs;
    // Before its standing a backup may be opening a large journal. It is not waited for, but its link is left alone.
    const owing = this.streaming ? this.synced < this.pin.from : true;
    this.stalledMs = owing ? this.stalledMs + tickMs : 0;
    this.healthyMs = this.streaming ? this.healthyMs + tickMs : 0;
    if (link.silentMs >= backupSilentMsMax) link.fail(silence);
    else if (this.stalledMs < backupStalledMsMax) this.beat(link);
    else if (this.streaming) link.fail("its disk is stalled");
    else {
      this.fault ??= "it is slow to follow";
      this.beat(link);
    }
  }

  /** Makes the backup's log match the primary's, if it has reported its standing and is not following yet. */
  follow(): void {
    const { link, standing, leader } = this;
    if (this.phase !== "standing" || link === undefined || standing === undefined) return;
    const { journal, epochs } = leader.storage;
    const from = matchingEnd({ epochs, end: journal.end }, standing);
    this.pin.from = from;
    this.pacedEnd = journal.end;
    journal.pins.add(this.pin);
    if (from >= journal.unbrokenFrom) {
      this.phase = "matching";
      link.send({ $case: "follow", value: { from, provenAt: journal.end } });
      return;
    }
    leader.seat.host.log.info({ shard: leader.seat.shard, backup: this.pod }, "refilling a replica");
    this.phase = "refilling";
    this.fault = "it is being refilled";
    this.refill = new RefillSender(leader, link, (bytes) => this.pace(bytes));
    this.refill.run(from).catch((error) => leader.onFailure(error));
  }

  /** Sends what the backup lacks, as far as its window allows. */
  pump(): void {
    const { link, pin, leader } = this;
    const { journal } = leader.storage;
    while (
      link &&
      this.streaming &&
      !this.reading &&
      pin.from < journal.end &&
      pin.from - this.synced < unsyncedBytesMax
    ) {
      const isPaced = journal.synced - pin.from > joinLagBytesMax && !leader.needs(this);
      const entry = isPaced ? undefined : leader.cache.get(pin.from);
      if (entry !== undefined) this.append(link, [entry]);
      else this.pumpFromDisk(link).catch((error) => leader.onFailure(error));
    }
  }

  callRoll(): void {
    this.isPresent = false;
    if (this.streaming) this.link?.send({ $case: "rollCall", value: {} });
  }

  askToTakeOver(): void {
    this.link?.send({ $case: "takeOver", value: {} });
  }

  close(): void {
    this.link?.close();
    this.refill?.stop();
    this.link = this.refill = this.standing = undefined;
    this.phase = "down";
    this.healthyMs = 0;
    this.leader.storage.journal.pins.delete(this.pin);
  }

  private beat(link: Link): void {
    link.send({ $case: "heartbeat", value: { committed: this.leader.storage.committed, diskFull: false } });
  }

  private async pumpFromDisk(link: Link): Promise<void> {
    const { journal } = this.leader.storage;
    // The follower's own pin goes with its link, which may end during the read.
    const pin = { from: this.pin.from, to: this.pin.from };
    this.reading = true;
    journal.pins.add(pin);
    const entries = await journal.read(pin.from, catchUpPieceBytes);
    journal.pins.delete(pin);
    if (link === this.link) this.append(link, entries);
    await this.pace(endOf(entries.at(-1) as Entry) - pin.from);
    this.reading = false;
    this.pump();
  }

  /** What the log has grown meanwhile is free, so that a backup catches up under any load. */
  private async pace(bytes: number): Promise<void> {
    const { leader } = this;
    const free = Math.min(bytes, leader.storage.journal.end - this.pacedEnd);
    this.pacedEnd += free;
    if (free < bytes && !leader.needs(this)) await leader.seat.throttle.pay(bytes - free);
  }

  private append(link: Link, entries: readonly Entry[]): void {
    link.send(
      { $case: "append", value: {} },
      entries.map(({ bytes }) => bytes),
    );
    this.pin.from = endOf(entries.at(-1) as Entry);
  }

  private dial(): void {
    const link = dialReplica(this.leader.seat, this.pod, this.leader.epoch);
    if (link === undefined) return;
    this.link = link;
    this.phase = "greeting";
    this.stalledMs = 0;
    link.onFrame = (frame) => this.receive(link, frame);
    link.onClose = (cause) => {
      this.close();
      this.fault = cause;
      this.leader.review();
    };
  }

  private receive(link: Link, frame: FrameKind): void {
    const { leader, phase } = this;
    if (frame.$case === "synced" && phase === "streaming") {
      if (frame.value > this.synced) this.stalledMs = 0;
      this.synced = frame.value;
      this.pump();
      leader.advance();
    } else if (frame.$case === "synced" && phase === "matching") {
      this.phase = "streaming";
      this.fault = undefined;
      this.isPresent = true;
      this.stalledMs = 0;
      this.replicaId = this.standing?.replicaId ?? "";
      this.synced = frame.value;
      this.pump();
      leader.review();
    } else if (frame.$case === "rollCall") {
      this.isPresent = true;
      leader.review();
    } else if (frame.$case === "heartbeat") {
      this.diskFull = frame.value.diskFull;
    } else if (frame.$case === "standing" && (phase === "greeting" || phase === "refilling")) {
      this.phase = "standing";
      this.standing = frame.value;
      leader.review();
    } else if (frame.$case === "refillStep" && phase === "refilling") {
      this.refill?.onStep();
    } else if (frame.$case === "supersededBy") {
      leader.onSuperseded();
    } else {
      link.reject(`a ${frame.$case} frame is out of place`);
    }
  }
}
