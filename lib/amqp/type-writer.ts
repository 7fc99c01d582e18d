// Encodes AMQP 1.0's type system. Any `Value` gives a valid encoding.
import type { Value, ValuePair } from "../../gen/relais/v1/message.js";
import { ByteWriter } from "./byte-writer.js";
import { contentOf, type Kind, type KindName } from "./values.js";

/** The codes of the forms that can hold any value of their type. */
const codes: Record<KindName, number> = {
  ...{ bool: 0x56, uint8: 0x50, uint16: 0x60, uint32: 0x70, uint64: 0x80, int8: 0x51, int16: 0x61, int32: 0x71 },
  ...{ int64: 0x81, float: 0x72, double: 0x82, decimal32: 0x74, decimal64: 0x84, decimal128: 0x94, char: 0x73 },
  ...{ timestamp: 0x83, uuid: 0x98, bytes: 0xb0, string: 0xb1, symbol: 0xb3, list: 0xd0, map: 0xd1, array: 0xf0 },
  described: 0,
};
const narrower = 0x10;

export class TypeWriter extends ByteWriter {
  value(value: Value | undefined): void {
    const kind = value?.kind;
    if (kind === undefined) this.null();
    else if (kind.$case === "bool") this.bool(kind.value);
    else if (kind.$case === "uint32") this.uint(kind.value);
    else if (kind.$case === "string" || kind.$case === "symbol") this.text(kind.$case, kind.value);
    else if (kind.$case === "bytes") this.binary(kind.value);
    else {
      // Other protocols can store an array that AMQP cannot express.
      const fit: Kind = kind.$case === "array" && !isUniform(kind.value.values) ? { ...kind, $case: "list" } : kind;
      this.byte(codes[fit.$case]);
      this.content(fit);
    }
  }

  null(): void {
    this.byte(0x40);
  }

  bool(value: boolean): void {
    this.byte(value ? 0x41 : 0x42);
  }

  uint(value: number): void {
    if (value === 0) this.byte(0x43);
    else this.sized(0x52, 0x70, value);
  }

  text(type: "string" | "symbol", text: string): void {
    const length = Buffer.byteLength(text);
    this.sized(codes[type] - narrower, codes[type], length);
    const at = this.reserve(length);
    this.bytes.write(text, at);
  }

  binary(bytes: Uint8Array): void {
    this.sized(codes.bytes - narrower, codes.bytes, bytes.length);
    this.raw(bytes);
  }

  descriptor(code: number): void {
    this.byte(0);
    this.sized(0x53, codes.uint64, code);
  }

  /** Write its values, and then give the result to `close`. */
  open(type: "list" | "map"): number {
    this.byte(codes[type]);
    return this.reserve(8);
  }

  close(start: number, count: number): void {
    this.bytes.writeUInt32BE(this.length - start - 4, start);
    this.bytes.writeUInt32BE(count, start + 4);
  }

  private sized(narrowCode: number, wideCode: number, size: number): void {
    this.byte(size < 256 ? narrowCode : wideCode);
    if (size < 256) this.byte(size);
    else this.uint32(size);
  }

  /** What follows the type's code in `codes`. */
  private content(kind: Kind): void {
    switch (kind.$case) {
      case "bool":
      case "uint8":
      case "int8":
        this.byte(Number(kind.value));
        break;
      case "uint16":
      case "int16":
        this.byte(kind.value >> 8);
        this.byte(kind.value);
        break;
      case "uint32":
      case "int32":
      case "char":
        this.uint32(kind.value >>> 0);
        break;
      case "uint64":
      case "int64":
      case "timestamp": {
        const at = this.reserve(8);
        this.bytes.writeBigInt64BE(BigInt.asIntN(64, kind.value), at);
        break;
      }
      case "float":
      case "double": {
        const at = this.reserve(kind.$case === "float" ? 4 : 8);
        if (kind.$case === "float") this.bytes.writeFloatBE(kind.value, at);
        else this.bytes.writeDoubleBE(kind.value, at);
        break;
      }
      case "bytes":
      case "string":
      case "symbol": {
        const bytes = kind.$case === "bytes" ? kind.value : Buffer.from(kind.value);
        this.uint32(bytes.length);
        this.raw(bytes);
        break;
      }
      case "list":
        this.list(kind.value.values ?? []);
        break;
      case "map":
        this.map(kind.value.pairs ?? []);
        break;
      case "array":
        this.array(kind.value.values ?? []);
        break;
      case "described":
        this.value(kind.value.descriptor);
        this.value(kind.value.value);
        break;
      default:
        this.raw(kind.value);
    }
  }

  private list(values: readonly Value[]): void {
    const start = this.reserve(8);
    for (const value of values) this.value(value);
    this.close(start, values.length);
  }

  private map(pairs: readonly ValuePair[]): void {
    const start = this.reserve(8);
    for (const { key, value } of pairs) {
      this.value(key);
      this.value(value);
    }
    this.close(start, 2 * pairs.length);
  }

  private array(values: readonly Value[]): void {
    const start = this.reserve(8);
    const described = contentOf("described", values[0]);
    if (described !== undefined) {
      this.byte(0);
      this.value(described.descriptor);
    }
    this.byte(codes[elementOf(values[0])?.$case ?? "string"]);
    for (const value of values) this.content(elementOf(value) as Kind);
    this.close(start, values.length);
  }
}

function elementOf(value: Value | undefined): Kind | undefined {
  return (contentOf("described", value) ?? { value }).value?.kind;
}

/** Whether one constructor fits all. Clients refuse arrays of nulls, whose count exceeds their bytes. */
function isUniform(values: readonly Value[] = []): boolean {
  const [type, descriptor] = [elementOf(values[0])?.$case, contentOf("described", values[0])?.descriptor?.kind];
  return values.every((value) => {
    const [element, described] = [elementOf(value), contentOf("described", value)];
    const own = described?.descriptor?.kind;
    if (element === undefined || element.$case !== type || element.$case === "described") return false;
    if (described !== undefined && own?.$case !== "uint64" && own?.$case !== "symbol") return false;
    return own?.value === descriptor?.value && (element.$case !== "array" || isUniform(element.value.values));
  });
}
