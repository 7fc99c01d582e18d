// Between SEND and MESSAGE frames and the broker's messages.
import { isUtf8 } from "node:buffer";
import type { QueuedMessage } from "../../client/message.js";
import type { Message, Value } from "../../gen/relais/v1/message.js";
import { describe, quote } from "../errors/relais-error.js";
import { durationMsMax, invalidMessage } from "../message/limits.js";
import { recurring, refuseRecurring } from "../message/recurring.js";
import { bodyFromBytes, bodyToBytes, kindOfMediaType, mediaTypeOfKind } from "../message/text-body.js";
import {
  fromTextHeaders,
  parseWhole,
  type ReceivedHeader,
  receivedHeaderNames,
  type SentHeader,
  sentHeaderNames,
  toTextHeaders,
} from "../message/text-headers.js";
import { parseScalar, spellScalar } from "../message/text-values.js";
import type { Frame } from "./frame-reader.js";
import type { HeaderList } from "./frame-writer.js";

export interface Naming {
  toAddress(destination: string): string | undefined;
  fromAddress(address: string): string;
}

/** ActiveMQ's names, where it has one. */
const names: Record<SentHeader | ReceivedHeader, string> = {
  id: "message-id",
  address: "destination",
  timestampMs: "timestamp",
  priority: "priority",
  persistent: "persistent",
  correlationId: "correlation-id",
  replyTo: "reply-to",
  type: "type",
  contentType: "content-type",
  contentEncoding: "content-encoding",
  group: "JMSXGroupID",
  dedupId: "dedup-id",
  traceparent: "traceparent",
  tracestate: "tracestate",
  ttlMs: "ttl",
  delayMs: "AMQ_SCHEDULED_DELAY",
  expiresAtMs: "expires",
  deliveryCount: "JMSXDeliveryCount",
  redelivered: "redelivered",
  deadLetterReason: "JMS_RelaisReason",
  deadLetterOrigin: "JMS_RelaisOrigin",
};
const [kindHeader, typesHeader] = ["relais-body", "relais-types"];
const dueHeader = "AMQ_SCHEDULED_TIME";
/** It goes before the name of a property that could pass for one of these. */
const propertyPrefix = "relais-property-";
const reserved = new Set([
  ...Object.values(names),
  ...recurring,
  "browser",
  ...[kindHeader, typesHeader, dueHeader, "amq-msg-type"],
  ...["content-length", "receipt", "transaction", "subscription", "ack"],
]);

export function toMessage(frame: Frame, destinations: Naming, nowMs: number): Message {
  const { headers } = frame;
  const given: Parameters<typeof fromTextHeaders>[0] = {};
  for (const header of sentHeaderNames) given[header] = headers.get(names[header]);
  given.replyTo &&= destinations.toAddress(given.replyTo);
  const message = fromTextHeaders(given, (header) => names[header]);
  const msUntil = (name: string): bigint | undefined => {
    const atMs = parseWhole(headers.get(name), name, Number.MAX_SAFE_INTEGER);
    return atMs ? BigInt(Math.min(Math.max(atMs - nowMs, 1), durationMsMax)) : undefined;
  };
  message.ttlMs ||= msUntil(names.expiresAtMs);
  message.delayMs ||= msUntil(dueHeader);
  message.properties = propertiesOf(headers);
  message.body = bodyFromBytes(kindOf(frame), frame.body);
  return message;
}

/** Without a word on it, a body is text if it can be. ActiveMQ's rule, bytes with a content-length, would catch most clients' text. */
function kindOf({ headers, body }: Frame): string {
  const [contentType, encoding] = [headers.get(names.contentType), headers.get(names.contentEncoding)];
  const named = headers.get(kindHeader) ?? headers.get("amq-msg-type");
  if (named !== undefined) return named;
  if (contentType !== undefined) return kindOfMediaType(contentType, encoding);
  return encoding === undefined && isUtf8(body) ? "text" : "bytes";
}

function propertiesOf(headers: Frame["headers"]): Map<string, Value> | undefined {
  const listed = headers.get(typesHeader);
  const types = listed === undefined ? undefined : new Map(new URLSearchParams(listed));
  let properties: Map<string, Value> | undefined;
  for (const [name, text] of headers) {
    refuseRecurring(name);
    if (reserved.has(name)) continue;
    const own = name.startsWith(propertyPrefix) ? name.slice(propertyPrefix.length) : name;
    try {
      properties = (properties ?? new Map()).set(own, parseScalar(types?.get(name) ?? "string", text));
    } catch (error) {
      throw invalidMessage(`its header ${quote(name)} does not fit ${typesHeader}. ${describe(error).slice(0, -1)}`);
    }
  }
  return properties;
}

/** Adds the message's headers to the list, and gives its body. */
export function fromMessage(
  message: QueuedMessage,
  destinations: Naming,
  list: HeaderList,
  content = message.content,
): Uint8Array {
  const { bodyKind } = message;
  const headers = toTextHeaders(message);
  headers.address = destinations.fromAddress(message.address);
  headers.replyTo &&= destinations.fromAddress(headers.replyTo);
  headers.expiresAtMs ??= "0";
  // Browsers' clients and others take a body for text unless they are told otherwise.
  if (bodyKind !== "text" && bodyKind !== "none") headers.contentType ??= mediaTypeOfKind(bodyKind);
  const body = bodyToBytes(content.body);
  list.push(["content-length", String(body.length)], [kindHeader, bodyKind]);
  for (const header of receivedHeaderNames) list.push([names[header], headers[header]]);
  let types: URLSearchParams | undefined;
  for (const [own, value] of content.properties ?? []) {
    const name = reserved.has(own) || own.startsWith(propertyPrefix) ? propertyPrefix + own : own;
    const [type, text] = spellScalar(value);
    list.push([name, text]);
    if (type === "string") continue;
    types ??= new URLSearchParams();
    types.append(name, type);
  }
  list.push([typesHeader, types?.toString()]);
  return body;
}
