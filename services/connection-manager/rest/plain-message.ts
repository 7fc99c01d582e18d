// A message as an HTTP body with headers.
import { isUtf8 } from "node:buffer";
import type { IncomingMessage } from "node:http";
import type { Message } from "../../../gen/relais/v1/message.js";
import { quote } from "../../../lib/errors/relais-error.js";
import { invalidMessage, KiB } from "../../../lib/message/limits.js";
import type { BodyKind } from "../../../lib/message/message-view.js";
import { bodyFromBytes, bodyToBytes, kindOfMediaType, mediaTypeOfKind } from "../../../lib/message/text-body.js";
import type { Held } from "../http/messaging.js";
import type { Reply } from "../http/route.js";
import {
  fromTextHeaders,
  type ReceivedHeader,
  receivedHeaderNames,
  type SentHeader,
  sentHeaderNames,
  toTextHeaders,
} from "../text-headers.js";
import { verdicts } from "./endpoints.js";
import { parseProperties, spellProperties } from "./properties.js";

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
const knownNames = new Set(Object.values(httpNames));

/** With the other headers this stays under 8 KiB, the least that common clients take. */
const messageHeaderBytesMax = 6 * KiB;
const plainText = /^(?![" ])[ -~]*[!-~]$/;
const mediaType = /^[\w.+-]{1,100}\/[\w.+-]{1,100}( ?; ?[\w.-]{1,40}=([\w.+-]{1,70}|"[\w.+/:=, -]{1,70}")){0,4}$/;
/** Typed by nobody: curl and others send it unless they are told otherwise. */
const formType = /^application\/x-www-form-urlencoded\s*(;|$)/i;
const byteOrderMark = Buffer.from("\uFEFF");

/** Headers that only a received message has are passed over, so that one can be sent on as it came. */
export function fromRequest(request: IncomingMessage, bytes: Buffer): Message {
  const { headers } = request;
  for (const name in headers) {
    if (name.startsWith("relais-") && !knownNames.has(name)) throw invalidMessage(`there is no header ${quote(name)}`);
  }
  const given: Parameters<typeof fromTextHeaders>[0] = {};
  for (const header of sentHeaderNames) given[header] = textOf(request, httpNames[header]);
  if (!formType.test(headers["content-type"] ?? "")) given.contentType ??= textOf(request, "content-type");
  given.contentEncoding ??= textOf(request, "content-encoding");
  const message = fromTextHeaders(given, (header) => httpNames[header]);
  const { contentType, contentEncoding } = given;
  const kind =
    textOf(request, httpNames.kind) ??
    (contentType
      ? kindOfMediaType(contentType, contentEncoding)
      : !contentEncoding && isUtf8(bytes)
        ? "text"
        : "bytes");
  // Editors write one, and it is no part of JSON.
  const isMarked =
    kind !== "text" && kind !== "bytes" && bytes[0] === 0xef && byteOrderMark.equals(bytes.subarray(0, 3));
  message.body = bodyFromBytes(kind, isMarked ? bytes.subarray(3) : bytes);
  message.properties = parseProperties(utf8Of(request, httpNames.properties));
  return message;
}

/** A value in quotes is a JSON string, which can spell any text in ASCII. */
export function textOf(request: IncomingMessage, name: string): string | undefined {
  const value = utf8Of(request, name);
  if (!value?.startsWith('"')) return value;
  try {
    const text: string = JSON.parse(value);
    if (text.isWellFormed()) return text;
  } catch {}
  throw invalidMessage(`its header ${name} starts with a quote, and is not a JSON string of whole characters`);
}

function utf8Of(request: IncomingMessage, name: string): string | undefined {
  const value = request.headers[name] as string | undefined;
  if (value === undefined) return undefined;
  // Node joins the values of a repeated header, which HTTP allows only for lists.
  if (
    value.includes(", ") &&
    name !== "tracestate" &&
    name !== "content-encoding" &&
    request.headersDistinct[name]?.length !== 1
  )
    throw invalidMessage(`its header ${name} is given twice`);
  if (!/[\x80-\xff]/.test(value)) return value;
  const bytes = Buffer.from(value, "latin1");
  if (isUtf8(bytes)) return bytes.toString();
  throw invalidMessage(`its header ${name} is not UTF-8; write it as a JSON string with \\u escapes`);
}

export function toReply({ message, token }: Held): Reply {
  const { content, bodyKind } = message;
  const headers: Record<string, string> = {
    link: verdicts.map((verdict) => `</v1/deliveries/${token}/${verdict}>; rel="${verdict}"`).join(", "),
    [httpNames.token]: token,
    [httpNames.kind]: bodyKind,
    // A body may be a page, which must not run in the console's origin.
    "content-disposition": "attachment",
    "content-security-policy": "sandbox; default-src 'none'; frame-ancestors 'none'",
  };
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
    if (text !== undefined) add(httpNames[header], plainText.test(text) ? text : inAscii(JSON.stringify(text)));
  }
  const properties = spellProperties(content.properties);
  if (properties !== undefined) add(httpNames.properties, inAscii(properties));
  if (omitted.length > 0) headers[httpNames.omitted] = omitted.join(", ");
  return {
    status: 200,
    headers,
    body: bodyToBytes(content.body),
    contentType: servedType(bodyKind, texts.contentType, texts.contentEncoding),
  };
}

/** The stored type, unless it would make a client misread these bytes. `relais-content-type` has it in any case. */
function servedType(kind: BodyKind, stored = "", encoding?: string): string {
  if (encoding !== undefined || !mediaType.test(stored)) return mediaTypeOfKind(kind);
  if (kind === "bytes") return stored;
  if (kindOfMediaType(stored) === "bytes") return mediaTypeOfKind(kind);
  return /^text\//i.test(stored) && !/charset=/i.test(stored) ? `${stored}; charset=utf-8` : stored;
}

function inAscii(json: string): string {
  return json.replace(/[^ -~]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);
}
