import { firstIndex } from "../../../lib/collections/search.js";
import { type Chunk, slotsPerChunk } from "./chunk.js";

/** A queue's chunks in order of sequence, with gaps where all messages are gone. */
export class ChunkList {
  private firstSequences: number[] = [];
  private chunks: (Chunk | undefined)[] = [];
  private removedCount = 0;
  /** Most searches end where the one before did, or at the next chunk. */
  private lastFound: Chunk | undefined;
  private lastIndex = 0;

  get last(): Chunk | undefined {
    return this.chunks.at(-1);
  }

  get count(): number {
    return this.chunks.length - this.removedCount;
  }

  all(): Chunk[] {
    return this.chunks.filter((chunk) => chunk !== undefined);
  }

  push(chunk: Chunk): void {
    this.firstSequences.push(chunk.firstSequence);
    this.chunks.push(chunk);
  }

  /** Leaves a hole and sweeps holes now and then, since closing each at once would move the whole list. */
  remove(chunk: Chunk): void {
    this.chunks[this.indexFrom(chunk.firstSequence)] = undefined;
    this.lastFound = undefined;
    if (++this.removedCount * 2 < this.chunks.length) return;
    this.chunks = this.all();
    this.firstSequences = this.chunks.map((kept) => (kept as Chunk).firstSequence);
    this.removedCount = 0;
  }

  /** The chunk with this sequence, or else the first after it. */
  from(sequence: number): Chunk | undefined {
    const slot = sequence - (this.lastFound?.firstSequence ?? Infinity);
    if (slot >= 0 && slot < slotsPerChunk) return this.lastFound;
    let index = slot === slotsPerChunk ? this.lastIndex + 1 : this.indexFrom(sequence);
    while (index < this.chunks.length && this.chunks[index] === undefined) index++;
    this.lastFound = this.chunks[index];
    this.lastIndex = index;
    return this.lastFound;
  }

  after(chunk: Chunk): Chunk | undefined {
    return this.from(chunk.firstSequence + slotsPerChunk);
  }

  private indexFrom(sequence: number): number {
    const { firstSequences } = this;
    return firstIndex(
      0,
      firstSequences.length,
      (index) => (firstSequences[index] as number) + slotsPerChunk > sequence,
    );
  }
}
