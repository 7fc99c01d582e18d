/** Cuts a stream of bytes into frames that start with their length. */
export class Reassembler {
  /** The frame that straddles reads, or just its prefix. */
  private partial: Buffer | undefined;
  private filled = 0;
  private stopped = false;

  constructor(
    private readonly prefixBytes: number,
    /** The whole length of the frame whose prefix is at the offset. It may call `stop` instead. */
    private readonly measure: (bytes: Buffer, offset: number) => number,
    /** The frame includes its prefix, and may be kept. */
    private readonly onFrame: (frame: Buffer) => void,
  ) {}

  get midFrame(): boolean {
    return this.partial !== undefined;
  }

  get unfinishedBytes(): number {
    return this.midFrame ? this.filled : 0;
  }

  stop(): void {
    this.stopped = true;
    this.partial = undefined;
  }

  /** Bytes that are `borrowed` will be written over after this call, so even whole frames are copied out of them. */
  push(bytes: Buffer, borrowed: boolean): void {
    for (let at = 0; at < bytes.length && !this.stopped; ) {
      if (this.partial === undefined) {
        const length = bytes.length - at < this.prefixBytes ? this.prefixBytes : this.measure(bytes, at);
        if (this.stopped) return;
        if (!borrowed && at + length <= bytes.length) {
          at += length;
          this.onFrame(bytes.subarray(at - length, at));
          continue;
        }
        this.partial = Buffer.allocUnsafe(length);
        this.filled = 0;
      }
      const copied = bytes.copy(this.partial, this.filled, at);
      at += copied;
      this.filled += copied;
      if (this.filled === this.partial.length) this.complete(this.partial);
    }
  }

  private complete(partial: Buffer): void {
    const length = partial.length === this.prefixBytes ? this.measure(partial, 0) : partial.length;
    if (this.stopped) return;
    if (length === partial.length) {
      this.partial = undefined;
      this.onFrame(partial);
    } else {
      this.partial = Buffer.allocUnsafe(length);
      partial.copy(this.partial);
    }
  }
}
