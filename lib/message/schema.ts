// What `proto/relais/v1/message.proto` allows, as tables for the checker. A test holds the two together.
import { durationMsMax, keyBytesMax, priorityMax } from "./limits.js";
import { wireFixed32, wireFixed64, wireSized, wireVarint } from "./wire-cursor.js";

export interface Field {
  readonly name: string;
  readonly wireType: number;
  readonly content: "number" | "opaque" | "text" | "json" | "nested";
  /** Bounds on a number's value, or on the length of anything else. */
  readonly min: number;
  readonly max: number;
  readonly nested: Schema | undefined;
  /** Fields that exclude each other share a bit, and a repeated field has none. */
  readonly slot: number;
  /** Whether what it holds lies one level deeper. */
  readonly container: boolean;
}

/** Indexed by field number. */
export type Schema = (Field | undefined)[];

const repeated = 0;
export const identitySlot = 1;
export const timestampSlot = 2;
export const bodySlot = 4;

function field(name: string, slot: number, traits: Partial<Field>): Field {
  const { wireType = wireSized, content = "opaque", min = 0, max = Infinity, nested, container = false } = traits;
  return { name, wireType, content, min, max, nested, slot, container };
}

const number = (max = Infinity): Partial<Field> => ({ wireType: wireVarint, content: "number", max });
const bytes = (length: number): Partial<Field> => ({ min: length, max: length });
const text: Partial<Field> = { content: "text" };
const nested = (schema: Schema): Partial<Field> => ({ content: "nested", nested: schema });
const container = (schema: Schema): Partial<Field> => ({ ...nested(schema), container: true });

function schema(fields: Record<number, Field>): Schema {
  return Object.assign([], fields);
}

export const scalarSchema = schema({
  1: field("bool", 1, number(1)),
  2: field("string", 1, text),
  3: field("int32", 1, number(2 ** 32 - 1)),
  4: field("int64", 1, number()),
  5: field("double", 1, { wireType: wireFixed64 }),
  6: field("bytes", 1, {}),
  7: field("int8", 1, number(2 ** 8 - 1)),
  8: field("int16", 1, number(2 ** 16 - 1)),
  9: field("float", 1, { wireType: wireFixed32 }),
  10: field("char", 1, number(0x10ffff)),
  13: field("uint8", 1, number(2 ** 8 - 1)),
  14: field("uint16", 1, number(2 ** 16 - 1)),
  15: field("uint32", 1, number(2 ** 32 - 1)),
  16: field("uint64", 1, number()),
  17: field("timestamp", 1, number()),
  18: field("uuid", 1, bytes(16)),
  19: field("symbol", 1, text),
  20: field("decimal32", 1, bytes(4)),
  21: field("decimal64", 1, bytes(8)),
  22: field("decimal128", 1, bytes(16)),
});

export const valueSchema: Schema = [...scalarSchema];
const list = schema({ 1: field("values", repeated, nested(valueSchema)) });
const pair = (first: string): Schema =>
  schema({ 1: field(first, 1, nested(valueSchema)), 2: field("value", 2, nested(valueSchema)) });
const map = schema({ 1: field("pairs", repeated, nested(pair("key"))) });
Object.assign(valueSchema, {
  11: field("list", 1, container(list)),
  12: field("map", 1, container(map)),
  23: field("array", 1, container(list)),
  24: field("described", 1, container(pair("descriptor"))),
});

/** An entry of a protobuf map, whose name must be present. */
export const namedValues: Schema[] = [scalarSchema, valueSchema].map((values) =>
  schema({ 1: field("name", 1, { ...text, min: 1 }), 2: field("value", 2, nested(values)) }),
);

export const messageField = {
  id: 1,
  timestampMs: 2,
  text: 3,
  bytes: 4,
  map: 5,
  stream: 6,
  json: 7,
  properties: 8,
  priority: 9,
  nonPersistent: 10,
  ttlMs: 11,
  delayMs: 12,
  correlationId: 13,
  type: 15,
  typedId: 16,
  typedCorrelationId: 18,
  annotations: 21,
  group: 22,
  dedupId: 23,
} as const;

export const messageSchema: Schema = schema({
  [messageField.id]: field("id", identitySlot, { ...text, min: 1 }),
  [messageField.timestampMs]: field("timestamp_ms", timestampSlot, number()),
  [messageField.text]: field("text", bodySlot, text),
  [messageField.bytes]: field("bytes", bodySlot, {}),
  [messageField.map]: field("map", bodySlot, container(map)),
  [messageField.stream]: field("stream", bodySlot, container(list)),
  [messageField.json]: field("json", bodySlot, { content: "json" }),
  [messageField.properties]: field("properties", repeated, nested(namedValues[0] as Schema)),
  [messageField.priority]: field("priority", 1 << 3, number(priorityMax)),
  [messageField.nonPersistent]: field("non_persistent", 1 << 4, number(1)),
  [messageField.ttlMs]: field("ttl_ms", 1 << 5, number(durationMsMax)),
  [messageField.delayMs]: field("delay_ms", 1 << 6, number(durationMsMax)),
  [messageField.correlationId]: field("correlation_id", 1 << 7, text),
  14: field("reply_to", 1 << 8, text),
  [messageField.type]: field("type", 1 << 9, text),
  [messageField.typedId]: field("typed_id", identitySlot, nested(scalarSchema)),
  17: field("value", bodySlot, nested(valueSchema)),
  [messageField.typedCorrelationId]: field("typed_correlation_id", 1 << 7, nested(scalarSchema)),
  19: field("content_type", 1 << 10, text),
  20: field("content_encoding", 1 << 11, text),
  [messageField.annotations]: field("annotations", repeated, nested(namedValues[1] as Schema)),
  [messageField.group]: field("group", 1 << 12, { ...text, max: keyBytesMax }),
  [messageField.dedupId]: field("dedup_id", 1 << 13, { ...text, max: keyBytesMax }),
});
