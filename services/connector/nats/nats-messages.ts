// A message as a NATS payload with headers. They have the names that they have over HTTP.
import { type Msg, MsgHdrsImpl } from "@nats-io/transport-node";
import type { QueuedMessage } from "../../../client/message.js";
import type { Message, Value } from "../../../gen/relais/v1/message.js";
import { contentOf, typed } from "../../../lib/amqp/values.js";
import type { NatsSettings } from "../../../lib/connectors/bridge-settings.js";
import { headerValue, httpNames } from "../../../lib/message/http-headers.js";
import { durationMsMax } from "../../../lib/message/limits.js";
import { bodyFromBytes, bodyToBytes, kindOfMediaType } from "../../../lib/message/text-body.js";
import { fromTextHeaders, parseWhole, toTextHeaders } from "../../../lib/message/text-headers.js";
import { parseProperties, spellProperties } from "../../../lib/message/text-properties.js";
import { traceNames } from "../../../lib/message/trace-names.js";
import type { Parcel } from "../bridge/inflow.js";
import { trailIn, trailName } from "../letter.js";
import { natsPlace } from "./nats-connection.js";

const carried = [
  ...["id", "timestampMs", "priority", "persistent", "correlationId", "replyTo"],
  ...["type", "contentType", "contentEncoding", "group", ...traceNames],
] as const;
const ownName = /^(relais-|x-opt-relais-via$|content-type$|trace(parent|state)$)/i;
/** Servers and clients act on these. */
const natsName = /^(nats-|kv-|status$|description$)/i;

export interface Publication {
  readonly headers: MsgHdrsImpl;
  readonly body: Uint8Array;
  readonly length: number;
}

export function toPublication(message: QueuedMessage, uniqueId?: string): Publication {
  const { content, bodyKind } = message;
  const texts = toTextHeaders(message);
  const record: Record<string, string[]> = {};
  const add = (name: string, value: string | undefined): void => {
    if (value !== undefined) record[name] = [value];
  };
  add("Nats-Msg-Id", uniqueId);
  add(httpNames.kind, bodyKind);
  add(trailName, headerValue(trailIn(content.annotations)));
  for (const header of [...carried, "expiresAtMs"] as const)
    add(httpNames[header], texts[header] ? headerValue(texts[header]) : undefined);
  const others = new Map<string, Value>();
  for (const [name, value] of content.properties ?? []) {
    const text = contentOf("string", value);
    const isPlain = /^[a-z][\w.-]*$/i.test(name) && !ownName.test(name) && !natsName.test(name);
    if (isPlain && text !== undefined && headerValue(text) === text) add(name, text);
    else others.set(name, value);
  }
  add(httpNames.properties, spellProperties(others));
  const [headers, body] = [MsgHdrsImpl.fromRecord(record) as MsgHdrsImpl, bodyToBytes(content.body)];
  return { headers, body, length: Buffer.byteLength(headers.toString()) + body.length };
}

type Arrival = Pick<Msg, "subject" | "data" | "headers">;

export function parcelOf(settings: NatsSettings, arrival: Arrival, nowMs: number): Omit<Parcel, "acknowledge"> {
  const head = headOf(arrival);
  return {
    bytes: head.length + arrival.data.length,
    place: natsPlace(settings, arrival.subject),
    read: () => toMessage(arrival, nowMs),
    raw: () => Buffer.concat([Buffer.from(head), arrival.data]),
  };
}

/** The library throws at a header that it cannot read. */
function headOf(arrival: Arrival): string {
  try {
    return arrival.headers?.toString() ?? "";
  } catch {
    return "";
  }
}

function toMessage({ subject, data, headers }: Arrival, nowMs: number): Message {
  const [own, properties] = [new Map<string, string>(), new Map<string, Value>()];
  for (const [name, values] of headers ?? []) {
    const text = values.join(", ");
    if (ownName.test(name)) own.set(name.toLowerCase(), text.startsWith('"') ? String(JSON.parse(text)) : text);
    else properties.set(name, typed("string", text));
  }
  for (const [name, value] of parseProperties(own.get(httpNames.properties)) ?? []) properties.set(name, value);
  properties.set("relais_subject", typed("string", subject));
  const given = Object.fromEntries(carried.map((header) => [header, own.get(httpNames[header])]));
  given.contentType ??= own.get("content-type");
  const message = fromTextHeaders(given, (header) => httpNames[header]);
  const expiresAtMs = parseWhole(own.get(httpNames.expiresAtMs), httpNames.expiresAtMs, Number.MAX_SAFE_INTEGER);
  if (expiresAtMs) message.ttlMs = BigInt(Math.min(Math.max(expiresAtMs - nowMs, 1), durationMsMax));
  const trail = own.get(trailName);
  if (trail) message.annotations = new Map(message.annotations).set(trailName, typed("string", trail));
  const kind = own.get(httpNames.kind) ?? kindOfMediaType(given.contentType ?? "", given.contentEncoding);
  return { ...message, properties, body: bodyFromBytes(kind, Buffer.from(data.buffer, data.byteOffset, data.length)) };
}
