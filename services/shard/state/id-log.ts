import { randomInt } from "node:crypto";
import { varintSize, writeVarint } from "../../../lib/message/wire-cursor.js";

/** Of the field `Dedup.ids`. */
const idTag = 0x12;
/** It changes no answer. It only keeps a client from choosing ids that all share a bucket. */
const seed = randomInt(2 ** 31);

/** As an element of `Dedup.ids`, so that a run of them goes into a checkpoint as it is. */
export function encodeId(id: string): Buffer {
  const length = Buffer.byteLength(id);
  const encoded = Buffer.allocUnsafe(1 + varintSize(length) + length);
  encoded[0] = idTag;
  encoded.write(id, writeVarint(encoded, 1, length));
  return encoded;
}

/**
 * Encoded ids with their times, numbered from 0. It has a fixed capacity, and what it has never changes. It lies outside
 * the heap, where a million strings would slow each full collection and each checkpoint down.
 */
export class IdLog {
  count = 0;
  readonly times: Float64Array;
  private readonly bytes: Buffer;
  private readonly starts: Uint32Array;
  private readonly hashes: Int32Array;
  /** The newest id of each bucket, and the one before each id in its bucket. */
  private readonly buckets: Int32Array;
  private readonly earlier: Int32Array;

  constructor(capacity: number, capacityBytes: number) {
    this.times = new Float64Array(capacity);
    this.bytes = Buffer.allocUnsafeSlow(capacityBytes);
    this.starts = new Uint32Array(capacity + 1);
    this.hashes = new Int32Array(capacity);
    this.earlier = new Int32Array(capacity);
    this.buckets = new Int32Array(2 ** Math.ceil(Math.log2(capacity))).fill(-1);
  }

  hasRoomFor(id: Buffer): boolean {
    return this.count < this.times.length && this.byteCount(0) + id.length <= this.bytes.length;
  }

  byteCount(from: number): number {
    return (this.starts[this.count] as number) - (this.starts[from] as number);
  }

  slice(from: number, to: number): Buffer {
    return this.bytes.subarray(this.starts[from], this.starts[to]);
  }

  /** -1 if it is not among those from `from` on. */
  indexOf(id: Buffer, from: number): number {
    const hash = hashOf(id);
    let index = this.buckets[hash & (this.buckets.length - 1)] as number;
    for (; index >= from; index = this.earlier[index] as number)
      if (this.hashes[index] === hash && id.equals(this.slice(index, index + 1))) return index;
    return -1;
  }

  push(id: Buffer, atMs: number): void {
    this.bytes.set(id, this.starts[this.count]);
    this.index(hashOf(id), id.length, atMs);
  }

  /** A new one with the ids from `from` on, and room for half as many again. */
  rest(from: number, extraBytes: number): IdLog {
    const { count, starts, hashes, times } = this;
    const rest = new IdLog(Math.ceil(1.5 * (count - from)) + 8, Math.ceil(1.5 * this.byteCount(from)) + 4 * extraBytes);
    rest.bytes.set(this.slice(from, count));
    for (let at = from; at < count; at++)
      rest.index(hashes[at] as number, (starts[at + 1] as number) - (starts[at] as number), times[at] as number);
    return rest;
  }

  private index(hash: number, length: number, atMs: number): void {
    const index = this.count++;
    const bucket = hash & (this.buckets.length - 1);
    this.starts[index + 1] = (this.starts[index] as number) + length;
    this.times[index] = atMs;
    this.hashes[index] = hash;
    this.earlier[index] = this.buckets[bucket] as number;
    this.buckets[bucket] = index;
  }
}

function hashOf(bytes: Buffer): number {
  let hash = seed;
  for (let at = 0; at < bytes.length; at++) {
    hash = Math.imul(hash ^ (bytes[at] as number), 0x9e37_79b1);
    hash ^= hash >>> 15;
  }
  return hash;
}
