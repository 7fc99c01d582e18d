import { Fifo } from "../../../lib/collections/fifo.js";
import { TransitMap } from "../../../lib/collections/transit-map.js";
import { KiB, MiB } from "../../../lib/message/limits.js";
import type { Extent } from "../engine/step.js";
import { BlockSums } from "./block-sums.js";
import type { Entry } from "./entry.js";
import type { Journal } from "./journal.js";

/** What stays for long takes a full collection to free, so the cache is large only while there are misses. */
const cacheBytesMax = { usual: 2 * MiB, afterMiss: 24 * MiB };
const afterMissBytes = 256 * MiB;
/** Stands for an entry's objects, so that many tiny ones cannot fill the heap. */
const entryCostBytes = 512;
const readAheadBytes = 512 * KiB;
const singleBytesMax = 16 * KiB;
const singlesAtOnce = 32;

/** The primary's recent and recently read entries. Consumers that keep up never wait for the disk. */
export class EntryCache {
  private readonly entries = new TransitMap<number, Entry>();
  /** Oldest first. */
  private readonly positions = new Fifo<number>();
  private bytes = 0;
  private sinceMissBytes = Infinity;

  readonly blockSums: BlockSums;

  constructor(private readonly journal: Journal) {
    this.blockSums = new BlockSums(journal);
  }

  get(position: number): Entry | undefined {
    const entry = this.entries.get(position);
    if (entry === undefined) this.sinceMissBytes = 0;
    return entry;
  }

  add(entry: Entry): void {
    if (this.entries.get(entry.position) !== undefined) return;
    const bytesMax = this.sinceMissBytes < afterMissBytes ? cacheBytesMax.afterMiss : cacheBytesMax.usual;
    while (this.bytes > bytesMax) this.bytes -= costOf(this.entries.take(this.positions.shift() as number) as Entry);
    this.entries.set(entry.position, entry);
    this.positions.push(entry.position);
    this.bytes += costOf(entry);
    this.sinceMissBytes += costOf(entry);
  }

  /** The bytes of the extents, at once if they are all here. Their messages must be live when this is called. */
  read(extents: readonly Extent[]): Uint8Array[] | Promise<Uint8Array[]> {
    const pieces: Uint8Array[] = [];
    for (const extent of extents) {
      const entry = this.get(extent.position);
      if (entry === undefined) return this.readFromDisk(extents);
      pieces.push(cut(entry, extent));
    }
    return pieces;
  }

  private async readFromDisk(extents: readonly Extent[]): Promise<Uint8Array[]> {
    const pin = { from: Infinity, to: 0 };
    let bytes = 0;
    for (const { position, length } of extents) {
      pin.from = Math.min(pin.from, position);
      pin.to = Math.max(pin.to, position);
      bytes += length;
    }
    // One copy, because views of a few messages each would keep many whole blocks alive.
    const whole = Buffer.allocUnsafe(bytes);
    // Reading whole entries, and ahead, is a waste when the messages are a small part of what lies between them.
    const isSparse = 16 * bytes < pin.to - pin.from + readAheadBytes;
    let filled = 0;
    const singles: Promise<void>[] = [];
    this.journal.pins.add(pin);
    try {
      for (const extent of extents) {
        const at = filled;
        filled += extent.length;
        const cached = this.get(extent.position);
        if (cached !== undefined) {
          whole.set(cut(cached, extent), at);
          continue;
        }
        const isSingle = isSparse && extent.length < singleBytesMax;
        if (!isSingle) whole.set(cut(await this.load(extent, readAheadBytes), extent), at);
        else if (singles.push(this.readSingle(extent).then((piece) => whole.set(piece, at))) === singlesAtOnce)
          await Promise.all(singles.splice(0));
        // A failure is raised where they are awaited.
        singles.at(-1)?.catch(() => {});
      }
      await Promise.all(singles);
    } finally {
      this.journal.pins.delete(pin);
    }
    return [whole];
  }

  /** For a message that lies far from the others, as when delays or priorities pick from a long backlog. */
  private async readSingle(extent: Extent): Promise<Uint8Array> {
    // Reading the whole entry also reports damage properly.
    const piece = this.blockSums.has(extent.position) ? await this.blockSums.read(extent) : undefined;
    if (piece !== undefined) return piece;
    const entry = await this.load(extent, 0);
    this.blockSums.add(entry);
    return cut(entry, extent);
  }

  private async load({ position, offset, length }: Extent, bytesWanted: number): Promise<Entry> {
    const entries = await this.journal.read(position, Math.max(bytesWanted, offset + length + 4 * KiB));
    for (const entry of entries) this.add(entry);
    return entries[0] as Entry;
  }
}

function costOf({ bytes }: Entry): number {
  return bytes.length + entryCostBytes;
}

function cut({ bytes }: Entry, { offset, length }: Extent): Uint8Array {
  return bytes.subarray(offset, offset + length);
}
