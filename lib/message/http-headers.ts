// A message's headers as HTTP headers.

import type { QueuedMessage } from "../../client/message.js";
import { KiB } from "./limits.js";
import { kindOfMediaType, mediaTypeOfKind } from "./text-body.js";
import type { ReceivedHeader, SentHeader } from "./text-headers.js";
import { receivedHeaderNames, toTextHeaders } from "./text-headers.js";
import { spellProperties } from "./text-properties.js";
import { unicodeEscape } from "./unicode-escape.js";

export const httpNames: Record<SentHeader | ReceivedHeader | "kind" | "properties" | "token" | "omitted", string> = {
  id: "relais-id",
  address: "relais-address",
  timestampMs: "relais-timestamp-ms",
  priority: "relais-priority",
  persistent: "relais-persistent",
  correlationId: "relais-correlation-id",
  replyTo: "relais-reply-to",
  type: "relais-type",
  contentType: "relais-content-type",
  contentEncoding: "relais-content-encoding",
  group: "relais-group",
  dedupId: "idempotency-key",
  traceparent: "traceparent",
  tracestate: "tracestate",
  ttlMs: "relais-ttl-ms",
  delayMs: "relais-delay-ms",
  expiresAtMs: "relais-expires-at-ms",
  deliveryCount: "relais-delivery-count",
  redelivered: "relais-redelivered",
  deadLetterReason: "relais-dead-letter-reason",
  deadLetterOrigin: "relais-dead-letter-origin",
  kind: "relais-kind",
  properties: "relais-properties",
  token: "relais-token",
  omitted: "relais-omitted",
};

/** With the other headers this stays under 8 KiB, the least that common clients take. */
const messageHeaderBytesMax = 6 * KiB;
const plainText = /^(?![" ])[ -~]*[!-~]$/;
const mediaType = /^[\w.+-]{1,100}\/[\w.+-]{1,100}( ?; ?[\w.-]{1,40}=([\w.+-]{1,70}|"[\w.+/:=, -]{1,70}")){0,4}$/;

export function toHttpHeaders(message: QueuedMessage): Record<string, string> {
  const headers: Record<string, string> = { [httpNames.kind]: message.bodyKind };
  const omitted: string[] = [];
  let room = messageHeaderBytesMax;
  const add = (name: string, value: string): void => {
    if (value.length > room) omitted.push(name);
    else {
      room -= value.length;
      headers[name] = value;
    }
  };
  const texts = toTextHeaders(message);
  for (const header of receivedHeaderNames) {
    const text = texts[header];
    if (text !== undefined) add(httpNames[header], headerValue(text));
  }
  const properties = spellProperties(message.content.properties);
  if (properties !== undefined) add(httpNames.properties, inAscii(properties));
  if (omitted.length > 0) headers[httpNames.omitted] = omitted.join(", ");
  return headers;
}

/** The stored type, unless it would make a client misread these bytes. `relais-content-type` has it in any case. */
export function servedType({
  bodyKind: kind,
  contentType: stored = "",
  contentEncoding: encoding,
}: QueuedMessage): string {
  if (encoding !== undefined || !mediaType.test(stored)) return mediaTypeOfKind(kind);
  if (kind === "bytes") return stored;
  if (kindOfMediaType(stored) === "bytes") return mediaTypeOfKind(kind);
  return /^text\//i.test(stored) && !/charset=/i.test(stored) ? `${stored}; charset=utf-8` : stored;
}

/** A value in quotes is a JSON string, which can spell any text in ASCII. */
export function headerValue(text: string): string {
  return plainText.test(text) ? text : inAscii(JSON.stringify(text));
}

function inAscii(json: string): string {
  return json.replace(/[^ -~]/g, unicodeEscape);
}
