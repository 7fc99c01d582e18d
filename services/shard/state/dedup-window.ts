import type { Dedup } from "../../../gen/relais/internal/v1/journal.js";
import { footprintBytes } from "./footprint.js";

const idsMax = 1_000_000;
const idsPerImage = 4096;

/** The dedup ids that a destination has stored lately. */
export class DedupWindow {
  /** Inherited ids, which do not count before the next switch of members. */
  readonly dormant = new Set<string>();
  /** How many ids it has ever had, on this replica since it started. */
  addedCount = 0;
  footprint = 0;
  private readonly times = new Map<string, number>();
  /** Oldest first, from `start` on. A map alone is slow to find its oldest key after many deletions. */
  private order: string[] = [];
  private start = 0;
  private newestMs = 0;

  get oldestMs(): number {
    return this.times.get(this.order[this.start] ?? "") ?? Infinity;
  }

  has(id: string, sinceMs: number): boolean {
    return (this.times.get(id) ?? 0) > sinceMs && !this.dormant.has(id);
  }

  /** Call `forget` first, so that an id that has left the window counts anew. */
  add(id: string, atMs: number, isDormant = false): void {
    if (!isDormant) this.dormant.delete(id);
    if (this.times.has(id)) return;
    if (isDormant) this.dormant.add(id);
    // The clocks of successive primaries differ, and the order must hold.
    this.newestMs = Math.max(this.newestMs, atMs);
    this.times.set(id, this.newestMs);
    this.order.push(id);
    this.addedCount++;
    this.footprint += footprintBytes.dedupId + id.length;
  }

  forget(untilMs: number): void {
    while (this.oldestMs <= untilMs || this.times.size > idsMax) {
      const id = this.order[this.start++] as string;
      this.times.delete(id);
      this.footprint -= footprintBytes.dedupId + id.length;
      this.dormant.delete(id);
    }
    if (this.start > this.times.size) [this.order, this.start] = [this.order.slice(this.start), 0];
    if (this.times.size === 0) this.newestMs = 0;
  }

  /** Some of the ids that came after the first `count`, and the count at their end. */
  imageAfter(destination: string, count: number): { image: Dedup; end: number } {
    const indexOfZero = this.order.length - this.addedCount;
    const from = Math.max(indexOfZero + count, this.start);
    const ids = this.order.slice(from, from + idsPerImage);
    const atMs = ids.map((id) => this.times.get(id) as number);
    const dormant = this.dormant.size === 0 ? [] : ids.flatMap((id, index) => (this.dormant.has(id) ? index : []));
    return { image: { destination, ids, atMs, dormant }, end: from + ids.length - indexOfZero };
  }

  images(destination: string): Dedup[] {
    const images: Dedup[] = [];
    for (
      let next = this.imageAfter(destination, 0);
      next.image.ids.length > 0;
      next = this.imageAfter(destination, next.end)
    )
      images.push(next.image);
    return images;
  }
}
