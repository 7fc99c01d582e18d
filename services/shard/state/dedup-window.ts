import { Dedup } from "../../../gen/relais/internal/v1/journal.js";
import { decodeFrame } from "../../../lib/wire/codec.js";
import { footprintBytes } from "./footprint.js";
import { encodeId, IdLog } from "./id-log.js";

const idsMax = 1_000_000;
const idsPerImage = 4096;

/** A `Dedup` whose ids are apart from the rest, and encoded already. */
export interface DedupImage {
  readonly rest: Dedup;
  readonly ids: Buffer;
}

/** The dedup ids that a destination has stored lately. */
export class DedupWindow {
  /** Inherited ids, which do not count before the next switch of members. */
  readonly dormant = new Set<string>();
  /** How many ids it has ever had, on this replica since it started. */
  addedCount = 0;
  /** Oldest first, from `start` on. */
  private log = new IdLog(1, 0);
  private start = 0;

  get oldestMs(): number {
    return this.size === 0 ? Infinity : (this.log.times[this.start] as number);
  }

  get footprint(): number {
    return this.size * footprintBytes.dedupId + this.log.byteCount(this.start);
  }

  has(id: string, sinceMs: number): boolean {
    const index = this.log.indexOf(encodeId(id), this.start);
    return index >= 0 && (this.log.times[index] as number) > sinceMs && !this.dormant.has(id);
  }

  /** Call `forget` first, so that an id that has left the window counts anew. */
  add(id: string, atMs: number, isDormant = false): void {
    if (!isDormant && this.dormant.size > 0) this.dormant.delete(id);
    const encoded = encodeId(id);
    if (this.log.indexOf(encoded, this.start) >= 0) return;
    if (isDormant) this.dormant.add(id);
    if (!this.log.hasRoomFor(encoded)) this.renew(encoded.length);
    // The clocks of successive primaries differ, and the order must hold.
    this.log.push(encoded, this.size === 0 ? atMs : Math.max(atMs, this.log.times[this.log.count - 1] as number));
    this.addedCount++;
  }

  forget(untilMs: number): void {
    const from = this.start;
    while (this.oldestMs <= untilMs || this.size > idsMax) this.start++;
    if (this.start === from) return;
    if (this.dormant.size > 0) for (const id of idsIn(this.log.slice(from, this.start))) this.dormant.delete(id);
    if (this.start > this.size) this.renew(0);
  }

  /** Some of the ids that came after the first `count`, and the count at their end. */
  imageAfter(destination: string, count: number): { image: Dedup; end: number } {
    const indexOfZero = this.log.count - this.addedCount;
    const from = Math.max(indexOfZero + count, this.start);
    const to = Math.min(from + idsPerImage, this.log.count);
    const { rest, ids } = imageOf(destination, this.log, this.dormant, from, to);
    return { image: { ...rest, ids: idsIn(ids) }, end: to - indexOfZero };
  }

  /** Each makes a part of what it has now, whenever it is called. */
  freeze(destination: string): (() => DedupImage)[] {
    const { log, start, size } = this;
    const dormant = new Set(this.dormant);
    return Array.from({ length: Math.ceil(size / idsPerImage) }, (_, part) => {
      const from = start + part * idsPerImage;
      return () => imageOf(destination, log, dormant, from, Math.min(from + idsPerImage, start + size));
    });
  }

  private get size(): number {
    return this.log.count - this.start;
  }

  private renew(extraBytes: number): void {
    [this.log, this.start] = [this.log.rest(this.start, extraBytes), 0];
  }
}

function imageOf(destination: string, log: IdLog, all: Set<string>, from: number, to: number): DedupImage {
  const ids = log.slice(from, to);
  const dormant = all.size === 0 ? [] : idsIn(ids).flatMap((id, index) => (all.has(id) ? index : []));
  return { rest: { destination, ids: [], atMs: Array.from(log.times.subarray(from, to)), dormant }, ids };
}

function idsIn(encoded: Buffer): string[] {
  return decodeFrame(Dedup, encoded).ids;
}
