import { Value } from "../../gen/relais/v1/message.js";
import { spellTypedId } from "../message/message-view.js";
import { messageField } from "../message/schema.js";
import { WireCursor, wireSized } from "../message/wire-cursor.js";
import type { SelectorValue } from "./tokens.js";

const valueField = { bool: 1, string: 2, int32: 3 };

/** What the broker knows of a message, beside its bytes. */
export interface Circumstances {
  readonly priority: number;
  readonly persistent: boolean | undefined;
  readonly deadLetter: { readonly reason: string; readonly origin: string } | undefined;
}

/** A checked message, as selectors read it. Only what they ask for is decoded, once for all of them. */
export class Subject extends WireCursor {
  circumstances!: Circumstances;
  private start = 0;
  private end = 0;
  /** The last few properties that were asked for. */
  private readonly names: string[] = [];
  private readonly values: SelectorValue[] = [];

  /** Moves to the element of the batch that starts at `offset`. */
  focus(offset: number, circumstances: Circumstances): this {
    this.at = offset + 1;
    this.end = this.enter(wireSized, this.bytes.length);
    this.start = this.at;
    this.circumstances = circumstances;
    this.names.length = this.values.length = 0;
    return this;
  }

  property(name: string): SelectorValue {
    const known = this.names.indexOf(name);
    if (known >= 0) return this.values[known] as SelectorValue;
    const value = this.entry(messageField.properties, name);
    if (this.names.length < 16) this.values[this.names.push(name) - 1] = value;
    return value;
  }

  annotation(name: string): SelectorValue {
    return this.entry(messageField.annotations, name);
  }

  private entry(field: number, name: string): SelectorValue {
    let value: SelectorValue = null;
    for (let end = this.seek(field, this.start, this.end); end >= 0; end = this.seek(field, end, this.end)) {
      const start = this.at;
      if (!this.spells(name, this.seek(1, start, end))) continue;
      const valueEnd = this.seek(2, start, end);
      // As in any protobuf map, the last of two entries with one name counts.
      value = valueEnd < 0 ? null : this.value(valueEnd);
    }
    return value;
  }

  text(field: number): string | null {
    const end = this.seek(field, this.start, this.end);
    return end < 0 ? null : this.bytes.toString("utf8", this.at, end);
  }

  number(field: number): number {
    const end = this.seek(field, this.start, this.end);
    return end < 0 ? 0 : this.varint(end, 10);
  }

  id(textField: number, typedField: number): string | null {
    const end = this.seek(typedField, this.start, this.end);
    return end < 0 ? this.text(textField) : spellTypedId(Value.decode(this.bytes.subarray(this.at, end)));
  }

  /** Moves to the content of the first such field in the range, and returns its end, or -1. */
  private seek(field: number, from: number, to: number): number {
    for (this.at = from; this.at < to; ) {
      const tag = this.varint(to);
      const end = this.enter(tag & 7, to);
      if (tag >>> 3 === field) return end;
      this.at = end;
    }
    return -1;
  }

  private spells(name: string, end: number): boolean {
    for (let index = 0; index < name.length; index++) {
      const code = name.charCodeAt(index);
      if (code >= 0x80) return this.bytes.toString("utf8", this.at, end) === name;
      if (code !== this.bytes[this.at + index]) return false;
    }
    return end - this.at === name.length;
  }

  private value(end: number): SelectorValue {
    const start = this.at;
    const field = start < end ? this.varint(end) >>> 3 : 0;
    if (field === valueField.bool) return this.varint(end, 10) !== 0;
    if (field === valueField.string) return this.bytes.toString("utf8", end - this.varint(end), end);
    if (field === valueField.int32) {
      const zigzag = this.varint(end, 10);
      return BigInt((zigzag >>> 1) ^ -(zigzag & 1));
    }
    const { kind } = Value.decode(this.bytes.subarray(start, end));
    if (kind === undefined) return null;
    if (kind.$case === "char") return String.fromCodePoint(kind.value);
    if (kind.$case === "float" || kind.$case === "double") return kind.value;
    if (typeof kind.value === "number") return BigInt(kind.value);
    // Bytes exist, but are equal to nothing.
    return typeof kind.value === "object" ? Number.NaN : kind.value;
  }
}

export const headerNames = new Map<string, (subject: Subject) => SelectorValue>([
  [
    "JMSDeliveryMode",
    (subject) => {
      const persistent = subject.circumstances.persistent ?? subject.number(messageField.nonPersistent) === 0;
      return persistent ? "PERSISTENT" : "NON_PERSISTENT";
    },
  ],
  ["JMSPriority", ({ circumstances }) => BigInt(circumstances.priority)],
  ["JMSMessageID", (subject) => subject.id(messageField.id, messageField.typedId)],
  ["JMSTimestamp", (subject) => BigInt(subject.number(messageField.timestampMs))],
  ["JMSCorrelationID", (subject) => subject.id(messageField.correlationId, messageField.typedCorrelationId)],
  ["JMSType", (subject) => subject.text(messageField.type)],
  ["JMSXGroupID", (subject) => subject.text(messageField.group)],
  ["JMSXGroupSeq", (subject) => subject.annotation("amqp:group-sequence") ?? subject.property("JMSXGroupSeq")],
  ["JMSXUserID", (subject) => subject.annotation("amqp:user-id") ?? subject.property("JMSXUserID")],
  ["JMS_RelaisReason", ({ circumstances }) => circumstances.deadLetter?.reason ?? null],
  ["JMS_RelaisOrigin", ({ circumstances }) => circumstances.deadLetter?.origin ?? null],
]);
