// Decodes AMQP 1.0's type system: part 1 of the standard.
import { isUtf8 } from "node:buffer";
import type { Value, ValuePair } from "../../gen/relais/v1/message.js";
import { RelaisError } from "../errors/relais-error.js";
import { MiB, valueDepthMax } from "../message/limits.js";
import { undecodable } from "./errors.js";
import { nothing, typed } from "./values.js";

/** A value can take one byte on the wire, and a hundred in memory. */
export const valuesMax = 1_000_000;
/** An array of nulls or of zeros has values that take no bytes at all. */
const freeValuesMax = 256;
const repeatedBytesMax = 4 * MiB;

export class TypeReader {
  private valuesLeft = valuesMax;
  private freeValuesLeft = freeValuesMax;
  /** An array has its descriptor once, and each of its values gets a copy. */
  private repeatedBytesLeft: number;

  constructor(
    readonly bytes: Buffer,
    public at = 0,
    /** Of the innermost container. */
    public end = bytes.length,
  ) {
    this.repeatedBytesLeft = Math.min(64 * (end - at), repeatedBytesMax);
  }

  value(depth = 0): Value {
    const code = this.byte();
    if (code !== 0) return this.content(code, depth);
    const inner = deeper(depth);
    this.spend(2);
    return typed("described", { descriptor: this.value(inner), value: this.value(inner) });
  }

  skipNull(): boolean {
    if (this.at >= this.end || this.bytes[this.at] !== 0x40) return false;
    this.at++;
    return true;
  }

  /** Reads the start of a described value, and gives its code or its name. */
  descriptor(): number | string {
    if (this.byte() !== 0) throw undecodable("a described type was expected");
    const code = this.byte();
    if (code === 0x53) return this.byte();
    const { kind } = this.content(code, 0);
    if (kind?.$case === "uint64") return Number(kind.value);
    if (kind?.$case === "symbol") return kind.value;
    throw undecodable("a descriptor is neither a ulong nor a symbol");
  }

  /** Gives the number of its values, and narrows `end` to it. Call `leave` with the former `end` after the last. */
  enterList(): number {
    const code = this.byte();
    if (code === 0xc0 || code === 0xd0) return this.enter(code);
    if (code !== 0x45) throw undecodable("a list was expected");
    this.end = this.at;
    return 0;
  }

  leave(outerEnd: number): void {
    if (this.at !== this.end) throw undecodable("a container is larger than its values");
    this.end = outerEnd;
  }

  private content(code: number, depth: number): Value {
    const { bytes } = this;
    switch (code) {
      case 0x40:
        return nothing;
      case 0x41:
      case 0x42:
        return typed("bool", code === 0x41);
      case 0x56:
        return typed("bool", this.byte() !== 0);
      case 0x50:
        return typed("uint8", this.byte());
      case 0x60:
        return typed("uint16", bytes.readUInt16BE(this.take(2)));
      case 0x43:
        return typed("uint32", 0);
      case 0x52:
      case 0x70:
        return typed("uint32", this.unsigned(code === 0x70));
      case 0x44:
        return typed("uint64", 0n);
      case 0x53:
        return typed("uint64", BigInt(this.byte()));
      case 0x80:
        return typed("uint64", bytes.readBigUInt64BE(this.take(8)));
      case 0x51:
        return typed("int8", bytes.readInt8(this.take(1)));
      case 0x61:
        return typed("int16", bytes.readInt16BE(this.take(2)));
      case 0x54:
        return typed("int32", bytes.readInt8(this.take(1)));
      case 0x71:
        return typed("int32", bytes.readInt32BE(this.take(4)));
      case 0x55:
        return typed("int64", BigInt(bytes.readInt8(this.take(1))));
      case 0x81:
        return typed("int64", bytes.readBigInt64BE(this.take(8)));
      case 0x72:
        return typed("float", bytes.readFloatBE(this.take(4)));
      case 0x82:
        return typed("double", bytes.readDoubleBE(this.take(8)));
      case 0x74:
        return typed("decimal32", this.slice(4));
      case 0x84:
        return typed("decimal64", this.slice(8));
      case 0x94:
        return typed("decimal128", this.slice(16));
      case 0x73:
        return typed("char", this.unsigned(true));
      case 0x83:
        return typed("timestamp", bytes.readBigInt64BE(this.take(8)));
      case 0x98:
        return typed("uuid", this.slice(16));
      case 0xa0:
      case 0xb0:
        return typed("bytes", this.slice(this.unsigned(isWide(code))));
      case 0xa1:
      case 0xb1:
        return typed("string", this.text(code));
      case 0xa3:
      case 0xb3:
        return typed("symbol", this.text(code));
      case 0x45:
        return typed("list", { values: [] });
      case 0xc0:
      case 0xd0:
        return typed("list", { values: this.values(code, deeper(depth)) });
      case 0xc1:
      case 0xd1:
        return typed("map", { pairs: pairsOf(this.values(code, deeper(depth))) });
      case 0xe0:
      case 0xf0:
        return typed("array", { values: this.array(code, deeper(depth)) });
      default:
        throw undecodable(`0x${code.toString(16)} is not the code of a type`);
    }
  }

  private values(code: number, depth: number): Value[] {
    const [outerEnd, values]: [number, Value[]] = [this.end, []];
    for (let left = this.enter(code); left > 0; left--) values.push(this.value(depth));
    this.leave(outerEnd);
    return values;
  }

  private array(arrayCode: number, depth: number): Value[] {
    const [outerEnd, values]: [number, Value[]] = [this.end, []];
    const count = this.enter(arrayCode);
    // Some clients write no element type for an empty array.
    let code = count === 0 && this.at === this.end ? 0x40 : this.byte();
    let descriptor: Value | undefined;
    if (code === 0) {
      const start = this.at;
      descriptor = this.content(this.byte(), depth);
      if (descriptor.kind?.$case !== "uint64" && descriptor.kind?.$case !== "symbol")
        throw undecodable("an array's descriptor is neither a ulong nor a symbol");
      this.spend(count);
      this.repeatedBytesLeft -= count * (this.at - start);
      if (this.repeatedBytesLeft < 0) throw undecodable("an array repeats a long descriptor too often");
      code = this.byte();
    }
    if (code >>> 4 === 4) this.freeValuesLeft -= count;
    if (this.freeValuesLeft < 0) throw undecodable(`arrays have over ${freeValuesMax} values that take no bytes`);
    for (let left = count; left > 0; left--) {
      if (descriptor === undefined) values.push(this.content(code, depth));
      else values.push(typed("described", { descriptor, value: this.content(code, deeper(depth)) }));
    }
    this.leave(outerEnd);
    return values;
  }

  private enter(code: number): number {
    const size = this.unsigned(isWide(code));
    this.at = this.take(size);
    this.end = this.at + size;
    const count = this.unsigned(isWide(code));
    if (count > size + (code >= 0xe0 ? freeValuesMax : 0))
      throw undecodable(`a container claims ${count} values in ${size} bytes`);
    this.spend(count);
    return count;
  }

  private spend(values: number): void {
    this.valuesLeft -= values;
    if (this.valuesLeft < 0)
      throw new RelaisError("MESSAGE_TOO_LARGE", `A message may have at most ${valuesMax} values. Send bytes instead.`);
  }

  private text(code: number): string {
    const start = this.take(this.unsigned(isWide(code)));
    const text = this.bytes.toString("utf8", start, this.at);
    if (text.includes("\uFFFD") && !isUtf8(this.bytes.subarray(start, this.at)))
      throw undecodable("a string is not UTF-8");
    return text;
  }

  private unsigned(hasFourBytes: boolean): number {
    return hasFourBytes ? this.bytes.readUInt32BE(this.take(4)) : this.byte();
  }

  private byte(): number {
    return this.bytes[this.take(1)] as number;
  }

  private slice(length: number): Buffer {
    return this.bytes.subarray(this.take(length), this.at);
  }

  /** Gives the offset of the bytes that it passes. */
  private take(length: number): number {
    if (length > this.end - this.at) throw undecodable("a value runs past the end of what holds it");
    this.at += length;
    return this.at - length;
  }
}

function isWide(code: number): boolean {
  return (code & 0x10) !== 0;
}

function deeper(depth: number): number {
  if (depth >= valueDepthMax) throw undecodable(`its values nest deeper than ${valueDepthMax}`);
  return depth + 1;
}

function pairsOf(values: Value[]): ValuePair[] {
  if (values.length % 2 !== 0) throw undecodable("a map has a key without a value");
  const pairs: ValuePair[] = [];
  for (let index = 0; index < values.length; index += 2) pairs.push({ key: values[index], value: values[index + 1] });
  return pairs;
}
