// A message as a JSON object, in batches and events.
import { z } from "zod";
import type { QueuedMessage } from "../../../client/message.js";
import type { Message } from "../../../gen/relais/v1/message.js";
import { batchMessagesMax, invalidMessage } from "../../../lib/message/limits.js";
import { allBodyKinds, bodyFromBytes, bodyToText } from "../../../lib/message/text-body.js";
import {
  fromTextHeaders,
  receivedHeaderNames,
  sentHeaderNames,
  toTextHeaders,
} from "../../../lib/message/text-headers.js";
import { parseProperties, spellProperties } from "../../../lib/message/text-properties.js";
import { fromBase64, headerTypes, mapBatch, toBase64 } from "../http/messaging.js";
import { checkShape, parseJson, text } from "../http/shapes.js";
import { quoteMembers } from "./quote-members.js";

const schemas = { integer: z.int(), boolean: z.boolean(), text };
const headerShape = Object.fromEntries(
  [...sentHeaderNames, ...receivedHeaderNames].map((name) => [name, schemas[headerTypes[name] ?? "text"].optional()]),
);

/** It has the fields of both directions, so that a message can be sent on as it came. */
export const messageSchema = z.strictObject({
  kind: z.enum(allBodyKinds).optional().describe("By default text for a string, none without a body, and else json."),
  body: z
    .unknown()
    .optional()
    .describe("A string for text, Base64 for bytes, and the value itself for the other kinds."),
  properties: z
    .unknown()
    .optional()
    .describe('An object of typed JSON, such as {"region": "eu", "n": {"$long": "5"}}.'),
  token: z.string().optional().describe("Names the delivery, for an ack, a nack or a rejection."),
  ...headerShape,
});
const batchSchema = z.strictObject({ messages: z.array(z.unknown()).min(1).max(batchMessagesMax) });

/** With a key, each message that has no dedup id gets one from the key and its place. */
export function parseBatch(source: string, key: string | undefined): Message[] {
  const { messages } = checkShape(batchSchema, parseJson(quoteMembers(source, ["body", "properties"])));
  return mapBatch(messages, (each, index) => {
    const fields: Record<string, unknown> = checkShape(messageSchema, each);
    const given: Parameters<typeof fromTextHeaders>[0] = {};
    for (const header of sentHeaderNames) given[header] = fields[header]?.toString();
    if (key) given.dedupId ??= `${key}#${index}`;
    const message = fromTextHeaders(given, (header) => header);
    message.properties = parseProperties(fields.properties as string | undefined);
    message.body = bodyOf(fields.kind as string | undefined, fields.body as string | undefined);
    return message;
  });
}

function bodyOf(named: string | undefined, source = ""): Message["body"] {
  const isString = source.startsWith('"');
  const kind = named ?? (isString ? "text" : source === "" ? "none" : "json");
  if (kind !== "text" && kind !== "bytes") return bodyFromBytes(kind, Buffer.from(source));
  if (!isString) throw invalidMessage(`a ${kind} body must be written as a string`);
  const value = checkShape(text, parseJson(source));
  return kind === "text" ? { $case: kind, value } : { $case: kind, value: fromBase64(value) };
}

/** A JSON body is put in as it was written, so that its numbers keep all their digits. */
export function spellMessage(message: QueuedMessage, token: string | undefined): string {
  const { body, properties } = message.content;
  const texts = toTextHeaders(message);
  let json = `{"kind":"${message.bodyKind}"`;
  const add = (name: string, value: string | undefined): void => {
    if (value !== undefined) json += `,"${name}":${value}`;
  };
  add("token", token && `"${token}"`);
  for (const header of receivedHeaderNames)
    add(header, headerTypes[header] ? texts[header] : JSON.stringify(texts[header]));
  add("properties", spellProperties(properties));
  if (body?.$case === "bytes") add("body", `"${toBase64(body.value)}"`);
  else add("body", body?.$case === "text" ? JSON.stringify(body.value) : body && bodyToText(body));
  return `${json}}`;
}
