// A reader and a writer for the generated frames. The library's own pass every 64-bit number through a bigint, and move
// a nested field's bytes once for each level.
import { BinaryReader, type BinaryWriter } from "@bufbuild/protobuf/wire";
import { KiB } from "../message/limits.js";
import { varintSize, writeVarint } from "../message/wire-cursor.js";

/** Bytes of this length or more are passed on as they are, instead of being copied. */
const pieceBytesMin = 2 * KiB;
const scratchBytes = 64 * KiB;
const varintBytesMax = 10;

export interface Encoder<Value> {
  encode(value: Value, writer: BinaryWriter): BinaryWriter;
}

export interface Decoder<Value> {
  decode(reader: BinaryReader): Value;
}

/** The methods that the frames' field types need. */
class PieceWriter {
  private scratch = Buffer.allocUnsafeSlow(scratchBytes);
  private at = 0;
  /** Each belongs before the byte of `scratch` at its offset. */
  private pieces: { offset: number; bytes: Uint8Array }[] = [];
  private pieceBytes = 0;
  private forks: number[] = [];

  start(prefixBytes: number): void {
    if (this.scratch.length > scratchBytes) this.scratch = Buffer.allocUnsafeSlow(scratchBytes);
    this.at = prefixBytes;
    this.pieceBytes = this.forks.length = this.pieces.length = 0;
  }

  uint32(value: number): this {
    this.reserve(varintBytesMax);
    if (value < 0x80) this.scratch[this.at++] = value;
    else this.at = writeVarint(this.scratch, this.at, value);
    return this;
  }

  uint64(value: number): this {
    return this.uint32(value);
  }

  /** An enum that was decoded may have any value. */
  int32(value: number): this {
    return this.uint32(value >>> 0);
  }

  sint64(value: number): this {
    return this.uint32(value < 0 ? -2 * value - 1 : 2 * value);
  }

  bool(value: boolean): this {
    return this.uint32(Number(value));
  }

  string(value: string): this {
    const length = Buffer.byteLength(value);
    this.uint32(length).reserve(length);
    this.at += this.scratch.write(value, this.at);
    return this;
  }

  bytes(value: Uint8Array): this {
    return this.uint32(value.length).raw(value);
  }

  raw(bytes: Uint8Array): this {
    if (bytes.length >= pieceBytesMin) {
      this.pieces.push({ offset: this.at, bytes });
      this.pieceBytes += bytes.length;
    } else {
      this.reserve(bytes.length);
      this.scratch.set(bytes, this.at);
      this.at += bytes.length;
    }
    return this;
  }

  fork(): this {
    this.uint32(0).forks.push(this.at, this.pieceBytes);
    return this;
  }

  join(): this {
    const pieceBytes = this.pieceBytes - (this.forks.pop() as number);
    const start = this.forks.pop() as number;
    const length = this.at - start + pieceBytes;
    if (length >= 0x80) this.makeRoom(start, varintSize(length) - 1);
    writeVarint(this.scratch, start - 1, length);
    return this;
  }

  finish(): [Buffer, ...Uint8Array[]] {
    const own = Buffer.allocUnsafe(this.at);
    this.scratch.copy(own, 0, 0, this.at);
    if (this.pieces.length === 0) return [own];
    const all: Uint8Array[] = [];
    let taken = 0;
    for (const { offset, bytes } of this.pieces.splice(0)) {
      if (offset > taken) all.push(own.subarray(taken, offset));
      all.push(bytes);
      taken = offset;
    }
    if (taken < own.length) all.push(own.subarray(taken));
    return all as [Buffer, ...Uint8Array[]];
  }

  private makeRoom(start: number, length: number): void {
    this.reserve(length);
    this.scratch.copyWithin(start + length, start, this.at);
    this.at += length;
    for (let index = this.pieces.length - 1; index >= 0; index--) {
      const piece = this.pieces[index] as { offset: number };
      if (piece.offset < start) break;
      piece.offset += length;
    }
  }

  private reserve(length: number): void {
    if (this.at + length > this.scratch.length) this.scratch = Buffer.concat([this.scratch], 2 * (this.at + length));
  }
}

const writer = new PieceWriter();

/** The first piece starts with `prefixBytes` for the caller to fill. */
export function encodePieces<Value>(encoder: Encoder<Value>, value: Value, prefixBytes = 0): [Buffer, ...Uint8Array[]] {
  writer.start(prefixBytes);
  encoder.encode(value, writer as unknown as BinaryWriter);
  return writer.finish();
}

/** The generated code takes `Number(x.toString())` of a 64-bit number, and refuses what is above 2^53. */
const lastNumber = {
  value: 0,
  toString(): number {
    return this.value;
  },
};
const noBytes: Buffer = Buffer.alloc(0);

/** As with the writer, the frames have no floats and no bigints. `Message` has both, and must not come here. */
class ReusedReader extends BinaryReader {
  private source = noBytes;

  /** Making a new reader takes longer than reading a small frame. */
  start(bytes: Buffer): this {
    const inner = this as unknown as { buf: Buffer; len: number };
    inner.buf = this.source = bytes;
    inner.len = bytes.length;
    this.pos = 0;
    return this;
  }

  override uint64(): bigint {
    let value = 0;
    for (let scale = 1, taken = 0; taken < varintBytesMax && this.pos < this.len; scale *= 128, taken++) {
      const byte = this.source[this.pos++] as number;
      value += (byte & 0x7f) * scale;
      if (byte >= 0x80) continue;
      lastNumber.value = value;
      return lastNumber as unknown as bigint;
    }
    throw new RangeError("a number is cut short or too long");
  }

  override string(): string {
    const length = this.uint32();
    this.pos += length;
    if (this.pos > this.len) throw new RangeError("a string is cut short");
    return this.source.toString("utf8", this.pos - length, this.pos);
  }
}

const reader = new ReusedReader(noBytes);

export function decodeFrame<Value>(decoder: Decoder<Value>, bytes: Buffer): Value {
  try {
    return decoder.decode(reader.start(bytes));
  } finally {
    reader.start(noBytes);
  }
}
