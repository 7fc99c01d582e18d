import { Message, type Value } from "../../gen/relais/v1/message.js";
import { messageField } from "./schema.js";
import { type AppValue, decodeList, decodeMap, decodeValue, type Scalar, StreamBody, TypedValue } from "./values.js";
import { WireCursor } from "./wire-cursor.js";

export type BodyKind = "none" | "text" | "bytes" | "map" | "stream" | "json" | "value";

/** A property's value without its exact width. */
export type PlainScalar = Exclude<Scalar, TypedValue>;

const unread = Symbol("unread");
const noBatch = new WireCursor(Buffer.alloc(0));

/** Reads a message that the broker has checked. Each part is decoded when it is first asked for. */
export class MessageView {
  #batch: WireCursor;
  #start: number;
  #end: number;
  #body: unknown = unread;
  #decoded: Message | undefined;
  #properties: Record<string, PlainScalar> | undefined;

  /** @internal */
  constructor(batch: WireCursor, start: number, end: number) {
    this.#batch = batch;
    this.#start = start;
    this.#end = end;
  }

  /** A string, a `Uint8Array`, a `Map`, a `StreamBody`, a JSON value, or undefined. */
  get body(): unknown {
    if (this.#body === unread) this.#body = this.#readBody();
    return this.#body;
  }

  /** Tells the text "1" from the JSON number 1, for instance. */
  get bodyKind(): BodyKind {
    return this.#headers.body?.$case ?? "none";
  }

  /** A text body, or a JSON body as it was written. */
  get text(): string | undefined {
    const { body } = this.#headers;
    return body?.$case === "text" || body?.$case === "json" ? body.value : undefined;
  }

  /** JMSMessageID. An id that is not text is spelt as "ID:<type>:<value>", and `typedId` has it exactly. */
  get id(): string {
    return spellId(this.#headers.identity);
  }

  get typedId(): Scalar {
    return textOrScalar(this.#headers.identity) ?? "";
  }

  /** JMSTimestamp, by the producer's clock. */
  get timestampMs(): number {
    return Number(this.#headers.timestampMs);
  }

  /** A JMS byte, short, int, float or double is a number here, and a long is a bigint. */
  get properties(): Record<string, PlainScalar> {
    this.#properties ??= named(this.#headers.properties, (value) => {
      return (value instanceof TypedValue ? value.value : value) as PlainScalar;
    });
    return this.#properties;
  }

  /** The properties in a form that keeps their exact types when they are sent again. */
  get typedProperties(): Record<string, Scalar> {
    return named(this.#headers.properties, (value) => value as Scalar);
  }

  get persistent(): boolean {
    return !this.#headers.nonPersistent;
  }

  get correlationId(): Scalar | undefined {
    return textOrScalar(this.#headers.correlation);
  }

  get replyTo(): string | undefined {
    return this.#headers.replyTo || undefined;
  }

  get type(): string | undefined {
    return this.#headers.type || undefined;
  }

  /** JMSXGroupID. */
  get group(): string | undefined {
    return this.#headers.group || undefined;
  }

  get dedupId(): string | undefined {
    return this.#headers.dedupId || undefined;
  }

  get contentType(): string | undefined {
    return this.#headers.contentType || undefined;
  }

  get contentEncoding(): string | undefined {
    return this.#headers.contentEncoding || undefined;
  }

  /** @internal */
  get annotations(): Message["annotations"] {
    return this.#headers.annotations;
  }

  /** @internal All of it, with exact types. */
  get content(): Message {
    return this.#headers;
  }

  /** @internal As it is stored. */
  get encoded(): Buffer {
    return this.#batch.bytes.subarray(this.#start, this.#end);
  }

  /** @internal Lets go of the content, and so of the whole delivery that it came in. */
  discard(): void {
    this.#batch = noBatch;
    this.#start = this.#end = 0;
    this.#body = this.#decoded = this.#properties = undefined;
  }

  get #headers(): Message {
    this.#decoded ??= Message.decode(this.#view(this.#start, this.#end));
    return this.#decoded;
  }

  #view(start: number, end: number): Uint8Array {
    const { buffer, byteOffset } = this.#batch.bytes;
    return new Uint8Array(buffer, byteOffset + start, end - start);
  }

  /** Many consumers read the body alone, so the common kinds are found without decoding the rest. */
  #readBody(): unknown {
    const cursor = this.#batch;
    for (cursor.at = this.#start; cursor.at < this.#end; ) {
      const tag = cursor.varint(this.#end);
      const end = cursor.enter(tag & 7, this.#end);
      if (tag >>> 3 === messageField.bytes) return this.#view(cursor.at, end);
      if (tag >>> 3 === messageField.text) return cursor.bytes.toString("utf8", cursor.at, end);
      if (tag >>> 3 === messageField.json) return JSON.parse(cursor.bytes.toString("utf8", cursor.at, end));
      cursor.at = end;
    }
    const { body } = this.#headers;
    if (body?.$case === "map") return decodeMap(body.value);
    if (body?.$case === "stream") return new StreamBody(decodeList(body.value));
    return body?.$case === "value" ? decodeValue(body.value) : undefined;
  }
}

export function spellId(identity: Message["identity"]): string {
  return identity?.$case === "typedId" ? spellTypedId(identity.value) : (identity?.value ?? "");
}

export function spellTypedId({ kind }: Value): string {
  const { $case = "null", value = "" } = kind ?? {};
  return `ID:${$case}:${value instanceof Uint8Array ? Buffer.from(value).toString("hex") : value}`;
}

function textOrScalar(choice: { value: string | Value } | undefined): Scalar | undefined {
  if (choice === undefined) return undefined;
  return typeof choice.value === "string" ? choice.value : (decodeValue(choice.value) as Scalar);
}

function named<T>(values: Map<string, Value> | undefined, present: (value: AppValue) => T): Record<string, T> {
  return Object.fromEntries(Array.from(values ?? [], ([name, value]) => [name, present(decodeValue(value))]));
}
