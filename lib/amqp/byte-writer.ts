import { KiB } from "../message/limits.js";

const noBytes = Buffer.alloc(0);

/** Gathers bytes. It holds no memory between `take` and the next write, since each connection has one. */
export class ByteWriter {
  bytes = noBytes;
  length = 0;
  private firstCapacity = 256;

  byte(value: number): void {
    const at = this.reserve(1);
    this.bytes[at] = value;
  }

  uint32(value: number): void {
    const at = this.reserve(4);
    this.bytes.writeUInt32BE(value, at);
  }

  raw(bytes: Uint8Array): void {
    const at = this.reserve(bytes.length);
    this.bytes.set(bytes, at);
  }

  /** Gives the offset of that much room. It may replace `bytes`, so read that afterwards. */
  reserve(length: number): number {
    const at = this.length;
    this.length += length;
    if (this.length > this.bytes.length) {
      const larger = Buffer.allocUnsafe(Math.max(this.length + 64, 2 * at, this.firstCapacity));
      this.bytes.copy(larger, 0, 0, at);
      this.bytes = larger;
    }
    return at;
  }

  take(): Buffer {
    const taken = this.bytes.subarray(0, this.length);
    this.firstCapacity = Math.min(this.length + 64, 96 * KiB);
    this.bytes = noBytes;
    this.length = 0;
    return taken;
  }
}
