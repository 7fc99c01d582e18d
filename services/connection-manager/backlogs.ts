import type { Writable } from "node:stream";
import { MiB } from "../../lib/message/limits.js";

const congestedFromBytes = 256 * MiB;
const congestedUntilBytes = 192 * MiB;
/** Dropping stops here, so that the next congestion does not follow at once. */
const relievedBytes = 128 * MiB;
const stalledMsMax = 3000;

/** What waits in this process for one client to read it. */
export interface Backlog {
  readonly unreadBytes: number;
  /** Ends the connection, and lets go of those bytes. */
  drop(): void;
}

/**
 * Bounds what all clients together leave unread. Windows alone cannot, since each lets a message of any size through.
 * Past the bound deliveries pause, and if nobody then makes room, those that have read nothing are dropped.
 */
export class Backlogs {
  readonly all = new Set<Backlog>();
  /** While it is congested: how much each had unread when last seen, and how long that has not fallen. */
  private stalls: Map<Backlog, { bytes: number; ms: number }> | undefined;

  constructor(
    private readonly onCongestion: (isCongested: boolean) => void,
    private readonly onDropped: (count: number) => void,
  ) {}

  watch(stream: Writable): void {
    const backlog = {
      get unreadBytes(): number {
        return stream.writableLength;
      },
      drop: () => stream.destroy(),
    };
    this.all.add(backlog);
    stream.once("close", () => this.all.delete(backlog));
  }

  tick(elapsedMs: number): void {
    let totalBytes = 0;
    for (const { unreadBytes } of this.all) totalBytes += unreadBytes;
    const wasCongested = this.stalls !== undefined;
    const isCongested = totalBytes >= (wasCongested ? congestedUntilBytes : congestedFromBytes);
    if (isCongested) this.dropStalled(totalBytes, elapsedMs);
    else this.stalls = undefined;
    if (isCongested !== wasCongested) this.onCongestion(isCongested);
  }

  private dropStalled(totalBytes: number, elapsedMs: number): void {
    const before = this.stalls;
    this.stalls = new Map();
    for (const backlog of this.all) {
      const [bytes, last] = [backlog.unreadBytes, before?.get(backlog)];
      if (bytes > 0) this.stalls.set(backlog, { bytes, ms: last && bytes >= last.bytes ? last.ms + elapsedMs : 0 });
    }
    const stalled = Array.from(this.stalls).filter(([, { ms }]) => ms >= stalledMsMax);
    let [leftBytes, count] = [totalBytes, 0];
    for (const [backlog, { bytes }] of stalled.sort(([, left], [, right]) => right.bytes - left.bytes)) {
      if (leftBytes <= relievedBytes) break;
      this.all.delete(backlog);
      backlog.drop();
      leftBytes -= bytes;
      count++;
    }
    if (count > 0) this.onDropped(count);
  }
}
