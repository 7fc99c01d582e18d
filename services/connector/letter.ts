import { QueuedMessage } from "../../client/message.js";
import { Message, type Value } from "../../gen/relais/v1/message.js";
import { checkSizes, KiB } from "../../lib/message/limits.js";
import type { MessageBatch } from "../../lib/message/opaque.js";
import { byteLength, elementTag, joined } from "../../lib/message/opaque.js";
import { bodySlot, messageField, messageSchema } from "../../lib/message/schema.js";
import { varintSize, WireCursor, wireSized, writeVarint } from "../../lib/message/wire-cursor.js";

/** The places that routes and bridges have taken a message from, with spaces between them. */
export const trailName = "x-opt-relais-via";
const hopsMax = 32;
/** Below this, one copy costs less than carrying the pieces. */
const copiedBytesMax = 8 * KiB;
const trailKey = Buffer.from([elementTag, trailName.length, ...Buffer.from(trailName)]);
/** They have had their effect, or would have it twice. */
const spentFields: readonly number[] = [messageField.ttlMs, messageField.delayMs, messageField.dedupId];
const noBytes = new Uint8Array(0);

/** A place is an address in a cluster, or on a far server. */
export function placeOf(site: string, address: string): string {
  return `${site}/${address}`.replaceAll(" ", "%20");
}

export function hasLooped(trail: string, place: string): boolean {
  if (trail === "") return false;
  const places = trail.split(" ");
  return places.length >= hopsMax || places.includes(place);
}

export function longerTrail(trail: string, place: string): Map<string, Value> {
  return new Map([[trailName, { kind: { $case: "string", value: trail === "" ? place : `${trail} ${place}` } }]]);
}

export function trailIn(annotations: Message["annotations"]): string {
  const kind = annotations?.get(trailName)?.kind;
  return kind?.$case === "string" ? kind.value : "";
}

/** A message that is to be passed on. It is changed as bytes, without decoding its body. */
export class Letter {
  readonly address: string;
  readonly bytes: number;
  trail = "";
  private readonly origin: QueuedMessage["origin"];
  private readonly kept: Buffer[] = [];
  private bodyBytes = 0;

  constructor(message: QueuedMessage) {
    const { encoded } = message;
    const cursor = new WireCursor(encoded);
    [this.address, this.origin, this.bytes] = [message.address, message.origin, encoded.length];
    let from = 0;
    while (cursor.at < encoded.length) {
      const start = cursor.at;
      const tag = cursor.varint(encoded.length);
      const [field, end] = [tag >>> 3, cursor.enter(tag & 7, encoded.length)];
      const isTrail =
        field === messageField.annotations && trailKey.equals(encoded.subarray(cursor.at, cursor.at + trailKey.length));
      if (isTrail) this.trail = trailIn(Message.decode(encoded.subarray(start, end)).annotations);
      if (messageSchema[field]?.slot === bodySlot) this.bodyBytes = end - cursor.at;
      cursor.at = end;
      if (!isTrail && !spentFields.includes(field)) continue;
      this.kept.push(encoded.subarray(from, start));
      from = end;
    }
    this.kept.push(from === 0 ? encoded : encoded.subarray(from));
  }

  /**
   * Gives it as an element of a batch, with these encoded fields added. With the time, it keeps what is left of its life.
   * Throws if its headers have grown too large.
   */
  encode(additions: Uint8Array, nowMs?: number): MessageBatch {
    const { expiresAtMs } = this.origin.run;
    const ttl =
      expiresAtMs === 0 || nowMs === undefined
        ? noBytes
        : Message.encode({ ttlMs: BigInt(Math.max(expiresAtMs - nowMs, 1)) }).finish();
    const pieces = [...this.kept, additions, ttl];
    const size = byteLength(pieces);
    if (additions.length > 0) checkSizes(this.bodyBytes, size - this.bodyBytes);
    const isCopied = size < copiedBytesMax;
    const element = Buffer.allocUnsafe(1 + varintSize(size) + (isCopied ? size : 0));
    element[0] = elementTag;
    let at = writeVarint(element, 1, size);
    if (!isCopied) return [element, ...pieces];
    for (const piece of pieces) {
      element.set(piece, at);
      at += piece.length;
    }
    return [element];
  }

  /** The same, to be read. */
  read(additions: Uint8Array, nowMs?: number): QueuedMessage {
    const cursor = new WireCursor(joined(this.encode(additions, nowMs)));
    cursor.at = 1;
    const end = cursor.enter(wireSized, cursor.bytes.length);
    return new QueuedMessage(cursor, cursor.at, end, this.origin);
  }
}

/** Encodes what letters are given when they leave a place. Neighbours mostly get the same. */
export class Stamp {
  private last: { trail: string; address: string; bytes: Uint8Array } | undefined;

  constructor(
    private readonly site: string,
    private readonly properties?: Map<string, Value>,
  ) {}

  for({ trail, address }: Letter): Uint8Array {
    if (this.last?.trail !== trail || this.last.address !== address) {
      const annotations = longerTrail(trail, placeOf(this.site, address));
      this.last = { trail, address, bytes: Message.encode({ annotations, properties: this.properties }).finish() };
    }
    return this.last.bytes;
  }
}
