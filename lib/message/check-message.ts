import { isUtf8 } from "node:buffer";
import { checkJson } from "./check-json.js";
import { checkSizes, invalidMessage, priorityDefault, valueDepthMax } from "./limits.js";
import {
  bodySlot,
  type Field,
  messageField,
  messageSchema,
  namedValues,
  type Schema,
  scalarSchema,
  valueSchema,
} from "./schema.js";
import { WireCursor } from "./wire-cursor.js";

/**
 * Makes sure that any protobuf library can decode a message, and reads the few headers that the broker acts on.
 * It is stricter than those libraries, which disagree on what they let pass.
 */
export class MessageChecker extends WireCursor {
  priority = priorityDefault;
  ttlMs = 0;
  delayMs = 0;
  group = "";
  dedupId = "";
  /** The slots of the fields that the last message had. */
  present = 0;
  /** What a broker may have added to the headers, which does not count against their limit. */
  stampBytes = 0;
  private bodyBytes = 0;

  /** Checks the message from the cursor to `end`. */
  check(end: number): void {
    const size = end - this.at;
    this.priority = priorityDefault;
    this.ttlMs = this.delayMs = this.bodyBytes = 0;
    this.group = this.dedupId = "";
    this.present = this.fields(messageSchema, end, 0, "it");
    checkSizes(this.bodyBytes, size - this.bodyBytes - this.stampBytes);
  }

  private fields(schema: Schema, end: number, depth: number, owner: string): number {
    let present = 0;
    while (this.at < end) {
      const tag = this.varint(end);
      const number = Math.floor(tag / 8);
      const field = schema[number];
      if (field === undefined) throw invalidMessage(describeStray(schema, number, owner));
      if (field.wireType !== (tag & 7)) throw invalidMessage(`${field.name} has the wrong wire type`);
      if (present & field.slot) throw invalidMessage(`${field.name} is set twice, or with a field that it excludes`);
      present |= field.slot;

      const measure = this.content(field, end, depth, schema === messageSchema);
      if (schema !== messageSchema) continue;
      if (number === messageField.priority) this.priority = measure;
      else if (number === messageField.ttlMs) this.ttlMs = measure;
      else if (number === messageField.delayMs) this.delayMs = measure;
      else if (number === messageField.group) this.group = this.bytes.toString("utf8", this.at - measure, this.at);
      else if (number === messageField.dedupId) this.dedupId = this.bytes.toString("utf8", this.at - measure, this.at);
    }
    return present;
  }

  /** Returns a number's value, and the length of anything else. */
  private content(field: Field, end: number, depth: number, topLevel: boolean): number {
    if (field.content === "number") {
      const value = this.varint(end, 10);
      if (value > field.max) throw invalidMessage(`${field.name} is out of range`);
      return value;
    }
    const fieldEnd = this.enter(field.wireType, end);
    const length = fieldEnd - this.at;
    if (length < field.min || length > field.max) throw invalidMessage(`${field.name} cannot be ${length} bytes long`);
    if (topLevel && field.slot === bodySlot) {
      this.bodyBytes = length;
      checkSizes(length, 0);
    }
    if (field.nested !== undefined) this.nested(field, field.nested, fieldEnd, depth);
    else if (field.content !== "opaque") this.text(field, fieldEnd);
    this.at = fieldEnd;
    return length;
  }

  private nested(field: Field, schema: Schema, end: number, depth: number): void {
    if (field.container && depth === valueDepthMax) throw invalidMessage(`its values nest deeper than ${depth}`);
    const present = this.fields(schema, end, field.container ? depth + 1 : depth, field.name);
    if ((present & 1) === 0 && namedValues.includes(schema))
      throw invalidMessage(`one of its ${field.name} has no name`);
  }

  private text(field: Field, end: number): void {
    // Short ASCII is the rule for ids and names, and a loop beats the call into native code.
    let ascii = end - this.at <= 64;
    for (let at = this.at; ascii && at < end; at++) ascii = (this.bytes[at] as number) < 0x80;
    if (!ascii && !isUtf8(this.bytes.subarray(this.at, end))) throw invalidMessage(`${field.name} is not UTF-8`);
    if (field.content === "json") checkJson(this.bytes, this.at, end);
  }
}

function describeStray(schema: Schema, number: number, owner: string): string {
  const container = schema === scalarSchema ? valueSchema[number] : undefined;
  if (container === undefined) return `${owner} has field ${number}, which is not allowed there`;
  return `${owner === "value" ? "a property" : owner} must be a single value, and not of the type ${container.name}`;
}
