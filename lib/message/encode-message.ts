import { types } from "node:util";
import { Message, type Value, ValueList, ValueMap } from "../../gen/relais/v1/message.js";
import { quote } from "../errors/relais-error.js";
import { formatAddress, parseAddress } from "./address.js";
import { toJsonText } from "./json-body.js";
import { checkSizes, invalidMessage } from "./limits.js";
import { elementTag } from "./opaque.js";
import { PooledWriter } from "./pooled-writer.js";
import { messageField } from "./schema.js";
import { Slab } from "./slab.js";
import {
  type AppValue,
  encodeList,
  encodeMap,
  encodeValue,
  type Scalar,
  StreamBody,
  TypedValue,
  wellFormed,
} from "./values.js";
import { varintSize, wireSized, wireVarint, writeVarint } from "./wire-cursor.js";

export interface Headers {
  /** The app's own headers. One that is undefined is left out. */
  properties?: Readonly<Record<string, Scalar | undefined>>;
  /** From 0 to 9, and 4 by default. Higher priorities are delivered first. */
  priority?: number;
  /** JMSDeliveryMode, true by default. The flag reaches the consumer, and the message is stored either way. */
  persistent?: boolean;
  /** Drop the message if it is still queued this long after it was stored. */
  ttlMs?: number;
  /** Deliver the message no earlier than this long after it was stored. */
  delayMs?: number;
  /** JMSXGroupID. Messages of one group are consumed in order, by one consumer at a time. */
  group?: string;
  /** A later message with the same one is confirmed but not stored, within the destination's window. */
  dedupId?: string;
  correlationId?: Scalar;
  /** An address. */
  replyTo?: string;
  /** JMSType. */
  type?: string;
  contentType?: string;
  contentEncoding?: string;
}

const noBytes = new Uint8Array(0);
const writer = new PooledWriter();

/**
 * Encodes messages as the elements of a batch, one after another in shared slabs. The id, the timestamp and the body
 * are written by hand, since every message has them and the body is copied only once. Generated code does the rest.
 */
export class MessageEncoder {
  /** The last message is `slab[start, end)`. */
  slab: Slab | undefined;
  start = 0;
  end = 0;
  /** The number that ends the last message's id. */
  serial = 0;
  private readonly idStart: Buffer;

  constructor(readonly idPrefix: string) {
    this.idStart = Buffer.from(idPrefix);
  }

  /** Encodes a message, or throws and changes nothing. */
  encode(body: unknown, headers: Headers | undefined, nowMs: number, annotations?: Message["annotations"]): void {
    const [field, content] = encodeBody(body);
    const bodyBytes = typeof content === "string" ? Buffer.byteLength(content) : content.length;
    const extras =
      headers === undefined && annotations === undefined ? noBytes : encodeHeaders(headers ?? {}, annotations);
    const serial = this.serial + 1;
    const idBytes = this.idStart.length + decimalDigits(serial);
    const bodyFraming = field === 0 ? 0 : 1 + varintSize(bodyBytes);
    const headerBytes = 2 + idBytes + 1 + varintSize(nowMs) + bodyFraming + extras.length;
    checkSizes(bodyBytes, headerBytes);

    const size = headerBytes + bodyBytes;
    const slab = this.reserve(1 + varintSize(size) + size);
    let at = this.start;
    slab[at++] = elementTag;
    at = writeVarint(slab, at, size);
    slab[at++] = (messageField.id << 3) | wireSized;
    slab[at++] = idBytes;
    slab.set(this.idStart, at);
    at += idBytes;
    for (let rest = serial, digit = at; rest > 0; rest = Math.floor(rest / 10)) slab[--digit] = 0x30 + (rest % 10);
    slab[at++] = (messageField.timestampMs << 3) | wireVarint;
    at = writeVarint(slab, at, nowMs);
    if (field !== 0) {
      slab[at++] = (field << 3) | wireSized;
      at = writeVarint(slab, at, bodyBytes);
      if (typeof content === "string") slab.write(content, at, bodyBytes);
      else slab.set(content, at);
    }
    if (extras.length > 0) slab.set(extras, at + bodyBytes);
    this.serial = serial;
  }

  private reserve(bytes: number): Buffer {
    if (this.slab === undefined || this.end + bytes > this.slab.bytes.length) {
      this.slab?.release();
      this.slab = new Slab(bytes);
      this.end = 0;
    }
    this.start = this.end;
    this.end += bytes;
    return this.slab.bytes;
  }
}

function decimalDigits(value: number): number {
  let digits = 1;
  for (let limit = 10; value >= limit; limit *= 10) digits++;
  return digits;
}

/** The body's field number, or 0 for no body, and its content. */
function encodeBody(body: unknown): [number, string | Uint8Array] {
  if (typeof body === "string") return [messageField.text, wellFormed(body)];
  if (body instanceof Uint8Array || types.isUint8Array(body)) return [messageField.bytes, body];
  if (body === undefined) return [0, noBytes];
  if (body instanceof StreamBody) return [messageField.stream, ValueList.encode(encodeList(body.values, 0)).finish()];
  if (types.isMap(body)) {
    return [messageField.map, ValueMap.encode(encodeMap(body as Map<AppValue, AppValue>, 0)).finish()];
  }
  return [messageField.json, toJsonText(body)];
}

function encodeHeaders(headers: Headers, annotations: Message["annotations"]): Uint8Array {
  const { correlationId, replyTo, properties } = headers;
  const message: Message = {
    properties: properties === undefined ? undefined : encodeProperties(properties),
    priority: headers.priority,
    nonPersistent: headers.persistent === false,
    ttlMs: headers.ttlMs === undefined ? undefined : BigInt(headers.ttlMs),
    delayMs: headers.delayMs === undefined ? undefined : BigInt(headers.delayMs),
    correlation: encodeCorrelation(correlationId),
    replyTo: replyTo === undefined ? undefined : formatAddress(parseAddress(replyTo)),
    type: headers.type,
    group: headers.group,
    dedupId: headers.dedupId,
    contentType: headers.contentType,
    contentEncoding: headers.contentEncoding,
    annotations,
  };
  return Message.encode(message, writer).finish();
}

function encodeCorrelation(id: Scalar | undefined): Message["correlation"] {
  if (id === undefined || id === null) return undefined;
  if (typeof id === "string") return { $case: "correlationId", value: wellFormed(id) };
  return { $case: "typedCorrelationId", value: encodeScalar(id, undefined) };
}

function encodeProperties(properties: NonNullable<Headers["properties"]>): Map<string, Value> {
  const encoded = new Map<string, Value>();
  for (const [name, value] of Object.entries(properties)) {
    if (name === "") throw invalidMessage("one of its properties has no name");
    if (value !== undefined) encoded.set(wellFormed(name), encodeScalar(value, name));
  }
  return encoded;
}

function encodeScalar(value: Scalar, property: string | undefined): Value {
  const isScalar =
    value instanceof TypedValue
      ? !Array.isArray(value.value)
      : value === null || typeof value !== "object" || types.isUint8Array(value) || types.isDate(value);
  if (isScalar) return encodeValue(value, 0);
  const owner = property === undefined ? "correlationId" : `the property ${quote(property)}`;
  throw invalidMessage(`${owner} must be a single value, such as a boolean, string, number or bigint`);
}
