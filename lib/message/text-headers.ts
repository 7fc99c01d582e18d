// A message's headers as text. STOMP, REST and SOAP differ only in what they call them.
import type { QueuedMessage } from "../../client/message.js";
import type { Message, Value } from "../../gen/relais/v1/message.js";
import { quote } from "../errors/relais-error.js";
import { formatAddress, parseAddress } from "./address.js";
import { durationMsMax, invalidMessage, priorityMax } from "./limits.js";
import { spellId, spellTypedId } from "./message-view.js";
import { parseScalar } from "./text-values.js";
import { traceNames } from "./trace-names.js";

const plainNames = ["type", "contentType", "contentEncoding", "group", "dedupId"] as const;
const sharedNames = [
  ...["id", "timestampMs", "priority", "persistent", "correlationId", "replyTo"],
  ...plainNames,
  ...traceNames,
] as const;

export const sentHeaderNames = [...sharedNames, "ttlMs", "delayMs"] as const;
export const receivedHeaderNames = [
  ...sharedNames,
  ...["address", "expiresAtMs", "deliveryCount", "redelivered", "deadLetterReason", "deadLetterOrigin"],
] as const;

export type SentHeader = (typeof sentHeaderNames)[number];
export type ReceivedHeader = (typeof receivedHeaderNames)[number];

/** `nameOf` gives the protocol's name of a header, for errors. */
export function fromTextHeaders(
  headers: Partial<Record<SentHeader, string | undefined>>,
  nameOf: (header: SentHeader) => string,
): Message {
  const { id, correlationId, replyTo, persistent = "true" } = headers;
  const whole = (header: SentHeader, max: number): number | undefined =>
    parseWhole(headers[header], nameOf(header), max);
  if (!/^(true|false)$/i.test(persistent))
    throw invalidMessage(`${nameOf("persistent")} must be true or false, and not ${quote(persistent)}`);
  const [typedId, typedCorrelation] = [parseTypedId(id), parseTypedId(correlationId)];
  const message: Message = {
    timestampMs: BigInt(whole("timestampMs", Number.MAX_SAFE_INTEGER) ?? 0),
    priority: whole("priority", priorityMax),
    nonPersistent: persistent.toLowerCase() === "false",
    ttlMs: BigInt(whole("ttlMs", durationMsMax) ?? 0),
    delayMs: BigInt(whole("delayMs", durationMsMax) ?? 0),
    replyTo: replyTo ? formatAddress(parseAddress(replyTo)) : undefined,
  };
  if (id) message.identity = typedId ? { $case: "typedId", value: typedId } : { $case: "id", value: id };
  if (typedCorrelation) message.correlation = { $case: "typedCorrelationId", value: typedCorrelation };
  else if (correlationId !== undefined) message.correlation = { $case: "correlationId", value: correlationId };
  for (const name of plainNames) message[name] = headers[name];
  for (const name of traceNames) {
    const value = headers[name];
    if (value) message.annotations = (message.annotations ?? new Map()).set(name, parseScalar("string", value));
  }
  return message;
}

export function toTextHeaders(message: QueuedMessage): Partial<Record<ReceivedHeader, string | undefined>> {
  const { content, deadLetter } = message;
  const { correlation } = content;
  const headers: ReturnType<typeof toTextHeaders> = {
    id: spellId(content.identity),
    address: message.address,
    timestampMs: content.timestampMs ? String(content.timestampMs) : undefined,
    priority: String(message.priority),
    persistent: String(message.persistent),
    expiresAtMs: message.expiresAtMs?.toString(),
    deliveryCount: String(message.deliveryCount),
    redelivered: String(message.redelivered),
    correlationId: correlation?.$case === "typedCorrelationId" ? spellTypedId(correlation.value) : correlation?.value,
    replyTo: message.replyTo,
    deadLetterReason: deadLetter?.reason,
    deadLetterOrigin: deadLetter?.origin,
  };
  for (const name of plainNames) headers[name] = message[name];
  for (const name of traceNames) {
    const kind = content.annotations?.get(name)?.kind;
    if (kind?.$case === "string") headers[name] = kind.value;
  }
  return headers;
}

export function parseWhole(text: string | undefined, name: string, max: number): number | undefined {
  if (text === undefined) return undefined;
  if (/^\d{1,16}$/.test(text) && Number(text) <= max) return Number(text);
  throw invalidMessage(`${name} must be a whole number from 0 to ${max}, and not ${quote(text)}`);
}

/** A reply carries its request's id as it was spelt, and the requester compares it with the typed one. */
function parseTypedId(text = ""): Value | undefined {
  const [, type, content = ""] = /^ID:(uuid|bytes|uint64):([\da-f]+)$/.exec(text) ?? [];
  if (type === undefined) return undefined;
  const isNumber = type === "uint64" && /^\d{1,20}$/.test(content);
  const bytes = Buffer.from(content, "hex");
  const value: Value = isNumber
    ? { kind: { $case: "uint64", value: BigInt.asUintN(64, BigInt(content)) } }
    : { kind: { $case: type === "uuid" && bytes.length === 16 ? "uuid" : "bytes", value: bytes } };
  return spellTypedId(value) === text ? value : undefined;
}
