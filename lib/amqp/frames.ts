import { ByteWriter } from "./byte-writer.js";
import { framingError } from "./errors.js";
import { type Performative, performative } from "./performatives.js";
import { TypeReader } from "./type-reader.js";
import type { TypeWriter } from "./type-writer.js";

export const amqpHeader = Buffer.from("AMQP\0\x01\0\0");
export const saslHeader = Buffer.from("AMQP\x03\x01\0\0");
export const emptyFrame = Buffer.from([0, 0, 0, 8, 2, 0, 0, 0]);
/** Every peer takes frames of this size. */
export const frameBytesMin = 512;
/** Of a frame, and of a protocol. */
const headerBytes = 8;
const noBytes: Buffer = Buffer.alloc(0);

export interface Frame {
  readonly channel: number;
  /** A heartbeat has none. */
  readonly body: Performative | undefined;
  readonly payload: Buffer;
}

/** Cuts a stream into frames. It keeps only what has arrived, whatever size a frame claims. */
export class FrameReader {
  private bytes = noBytes;
  private at = 0;
  private readonly gathered = new ByteWriter();

  constructor(public frameBytesMax: number) {}

  get isMidFrame(): boolean {
    return this.at < this.bytes.length || this.gathered.length > 0;
  }

  get unfinishedBytes(): number {
    return this.gathered.length;
  }

  push(chunk: Buffer): void {
    if (chunk.length === 0) return;
    if (this.isMidFrame) {
      this.gathered.raw(this.bytes.subarray(this.at));
      this.gathered.raw(chunk);
      this.bytes = noBytes;
    } else this.bytes = chunk;
    this.at = 0;
  }

  nextProtocolHeader(): Buffer | undefined {
    if (!this.has(headerBytes)) return undefined;
    this.at += headerBytes;
    return this.bytes.subarray(this.at - headerBytes, this.at);
  }

  next(): Frame | undefined {
    const { gathered } = this;
    if (gathered.length < headerBytes && !this.has(headerBytes)) return undefined;
    const size = (gathered.length > 0 ? gathered.bytes : this.bytes).readUInt32BE(this.at);
    if (size < headerBytes || size > this.frameBytesMax)
      throw framingError(`A frame must take from ${headerBytes} to ${this.frameBytesMax} bytes, and not ${size}.`);
    if (!this.has(size)) return undefined;

    const { bytes, at } = this;
    const [offset, type, channel] = [4 * bytes.readUInt8(at + 4), bytes[at + 5], bytes.readUInt16BE(at + 6)];
    if (offset < headerBytes || offset > size) throw framingError("A frame's data offset lies outside its body.");
    this.at += size;
    const reader = new TypeReader(bytes, at + offset, this.at);
    const body = offset === size ? undefined : performative.read(reader);
    if (type !== frameTypeOf(body))
      throw framingError(`A frame of type ${type} cannot hold ${body?.type ?? "nothing"}.`);
    return { channel, body, payload: reader.at === this.at ? noBytes : bytes.subarray(reader.at, this.at) };
  }

  /** Whether that many bytes follow `at`. */
  private has(length: number): boolean {
    if (this.gathered.length >= length) this.bytes = this.gathered.take();
    else if (this.at === this.bytes.length) [this.bytes, this.at] = [noBytes, 0];
    return this.bytes.length - this.at >= length;
  }
}

/** Gives the frame's size. The caller adds the payload. */
export function writeFrame(writer: TypeWriter, channel: number, body: Performative, payloadBytes = 0): number {
  const start = writer.reserve(4);
  writer.uint32((2 << 24) | (frameTypeOf(body) << 16) | channel);
  performative.write(writer, body);
  const size = writer.length - start + payloadBytes;
  writer.bytes.writeUInt32BE(size, start);
  return size;
}

function frameTypeOf(body: Performative | undefined): number {
  return body?.type.startsWith("sasl") ? 1 : 0;
}
