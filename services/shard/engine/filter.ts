import { NumberHeap } from "../../../lib/collections/number-heap.js";
import type { Selector } from "../../../lib/selector/selector.js";
import type { Chunk } from "../state/chunk.js";
import { ready, slotsPerChunk } from "../state/chunk.js";
import type { Queue } from "../state/queue.js";
import { rankOf, sequencesMax } from "../state/ready-index.js";

/** Which of a queue's messages a taker may have. */
export type Reach = "all" | "anchored" | "movable";

/** A group stays with its owner, and a message that was delivered stays where a late ack will look for it. */
function isAnchored(chunk: Chunk, slot: number): boolean {
  return chunk.deliveryCounts[slot] !== 0 || Boolean(chunk.labels?.[slot]?.group);
}

/** Which messages of a queue one selector matches. Each message is judged once, for all consumers with that selector. */
export class Filter {
  /** All messages before this sequence have been judged. */
  scanned = 0;
  users = 0;
  /** Those of them that reach only a part. */
  distantUsers = 0;
  private readonly matchBits = new WeakMap<Chunk, Uint8Array>();
  /** The ranks of matches that were ready when they were put here. */
  private readonly anchored = new NumberHeap();
  private readonly movable = new NumberHeap();

  constructor(
    private readonly queue: Queue,
    readonly source: string,
    /** Undefined matches all, for those who only need the two kinds apart. */
    readonly selector: Selector | undefined,
  ) {}

  /** At least the number of ready matches. */
  countFor(reach: Reach): number {
    return (reach === "movable" ? 0 : this.anchored.size) + (reach === "anchored" ? 0 : this.movable.size);
  }

  matches(chunk: Chunk, slot: number): boolean {
    if (this.selector === undefined) return chunk.firstSequence + slot < this.scanned;
    return ((this.matchBits.get(chunk)?.[slot >> 3] ?? 0) & (1 << (slot & 7))) !== 0;
  }

  addMatch(chunk: Chunk, slot: number): void {
    const bits = this.matchBits.get(chunk) ?? new Uint8Array(slotsPerChunk / 8);
    bits[slot >> 3] = (bits[slot >> 3] as number) | (1 << (slot & 7));
    this.matchBits.set(chunk, bits);
    if (chunk.states[slot] === ready) this.onReady(chunk, slot);
  }

  /** Without a selector there is nothing to read, so the next slice is judged at once. */
  admitSlice(countMax: number): void {
    const { queue } = this;
    const firstSequence = Math.max(this.scanned, queue.chunks.from(this.scanned)?.firstSequence ?? queue.nextSequence);
    this.scanned = Math.min(firstSequence + countMax, queue.nextSequence);
    queue.visit([{ firstSequence, count: this.scanned - firstSequence }], (chunk, slot) => {
      if (chunk.states[slot] === ready) this.onReady(chunk, slot);
    });
  }

  onReady(chunk: Chunk, slot: number): void {
    if (!this.matches(chunk, slot)) return;
    const heap = isAnchored(chunk, slot) ? this.anchored : this.movable;
    heap.push(rankOf(chunk.priorities[slot] as number, chunk.firstSequence + slot));
    // Other consumers may be taking the candidates while this filter's are busy.
    if (heap.size > 2 * this.queue.size + 1024) heap.retain((rank) => this.readyChunk(heap, rank) !== undefined);
  }

  /** As the queue's own, for the matches. */
  offerReady(take: (chunk: Chunk, slot: number) => boolean, reach: Reach): void {
    const { anchored, movable } = this;
    for (;;) {
      const isAnchoredNext =
        reach === "all" ? (anchored.first ?? Infinity) < (movable.first ?? Infinity) : reach === "anchored";
      const heap = isAnchoredNext ? anchored : movable;
      const rank = heap.first;
      if (rank === undefined) return;
      const chunk = this.readyChunk(heap, rank);
      if (chunk !== undefined && !take(chunk, rank % slotsPerChunk)) return;
      heap.dropFirst();
    }
  }

  private readyChunk(heap: NumberHeap, rank: number): Chunk | undefined {
    const [chunk, slot] = [this.queue.chunkOf(rank % sequencesMax), rank % slotsPerChunk];
    return chunk?.states[slot] === ready && isAnchored(chunk, slot) === (heap === this.anchored) ? chunk : undefined;
  }
}
