// From the broker's message to an AMQP one. Other protocols can store any annotation, so each is checked for its type.
import type { Message, Value, ValuePair } from "../../gen/relais/v1/message.js";
import { priorityDefault } from "../message/limits.js";
import { spellTypedId } from "../message/message-view.js";
import { traceNames } from "../message/trace-names.js";
import { isTopic, jmsTypeOf, nameOf, portableNameOf } from "./addresses.js";
import { pairs } from "./composite.js";
import { header, jmsAnnotation, jmsTypesOf, kept, keptPrefix, properties, section } from "./sections.js";
import { TypeWriter } from "./type-writer.js";
import { type ContentOf, contentOf, type KindName, symbolPair, typed, valueNamed } from "./values.js";

const ttlMsMax = 0xffff_ffff;
const idTypes: readonly (KindName | undefined)[] = ["string", "uuid", "uint64", "bytes"];
/** Some clients give a footer strings for keys. */
const keyTypes = { others: ["symbol", "uint64"], footer: ["symbol", "uint64", "string"] };
/** These are written from the message's fields, or from `kept.others`. */
const derivedNames = new Set<string>([...Object.values(jmsAnnotation), ...traceNames]);
const writer = new TypeWriter();

/** A message with what the broker knows of it. */
export interface Departure {
  readonly content: Message;
  readonly address: string;
  readonly priority: number;
  readonly persistent: boolean;
  readonly deliveryCount: number;
  readonly expiresAtMs?: number | undefined;
  readonly dueAtMs?: number | undefined;
  readonly deadLetter?: { readonly reason: string; readonly origin: string } | undefined;
}

/** A JMS client is given bare names, since it takes a destination's type from an annotation. */
export function encodeMessage(message: Departure, nowMs: number, isForJms: boolean): Buffer {
  const { content, priority, expiresAtMs, deadLetter } = message;
  const { replyTo, body } = content;
  const isFromQueue = deadLetter?.origin.startsWith("queue:") && !isTopic(message.address);
  const address = deadLetter && isFromQueue ? deadLetter.origin : message.address;
  const [keptTo, keptReplyTo] = [keptIn(content, "to", "string"), keptIn(content, "replyTo", "string")];
  const userName = keptIn(content, "userId", "string");
  const ttl = expiresAtMs === undefined ? Infinity : Math.max(Math.ceil(expiresAtMs - nowMs), 1);
  writer.length = 0;
  header.write(writer, {
    type: "header",
    durable: message.persistent,
    priority: priority === priorityDefault ? undefined : priority,
    ttl: ttl > ttlMsMax ? undefined : ttl,
    deliveryCount: Math.max(message.deliveryCount - 1, 0) || undefined,
  });
  writeMap(section.messageAnnotations, annotationsOf(message, address));
  properties.write(writer, {
    type: "properties",
    messageId: idOf(content.identity),
    userId: userName === undefined ? keptIn(content, "userId", "bytes") : Buffer.from(userName),
    to: (isForJms ? undefined : keptTo) ?? nameOf(address),
    subject: content.type || undefined,
    replyTo: !replyTo ? keptReplyTo : isForJms ? nameOf(replyTo) : (keptReplyTo ?? portableNameOf(replyTo)),
    correlationId: idOf(content.correlation),
    contentType: content.contentType || (body?.$case === "json" ? "application/json" : undefined),
    contentEncoding: content.contentEncoding || undefined,
    absoluteExpiryTime: expiryOf(message, nowMs),
    creationTime: content.timestampMs || undefined,
    groupId: content.group || undefined,
    groupSequence: keptIn(content, "groupSequence", "uint32"),
    replyToGroupId: keptIn(content, "replyToGroupId", "string"),
  });
  writeMap(section.applicationProperties, propertiesOf(message));
  if (body !== undefined) writeBody(body);
  writeMap(section.footer, keptAnnotations(content, "footer"));
  return writer.take();
}

function keptIn<Name extends KindName>(
  from: Message,
  field: keyof typeof kept,
  type: Name,
): ContentOf<Name> | undefined {
  return from.annotations?.size ? contentOf(type, from.annotations.get(kept[field])) : undefined;
}

function keptAnnotations(content: Message, field: "footer" | "others"): ValuePair[] {
  const all = keptIn(content, field, "map")?.pairs ?? [];
  return all.filter(({ key }) => keyTypes[field].includes(key?.kind?.$case ?? ""));
}

function idOf(id: Message["identity"] | Message["correlation"]): Value | undefined {
  if (id === undefined) return undefined;
  if (typeof id.value === "string") return typed("string", id.value);
  return idTypes.includes(id.value.kind?.$case) ? id.value : typed("string", spellTypedId(id.value));
}

/** Clients drop a message whose time has passed, but one that was dead or has been redriven has a new life. */
function expiryOf({ content, expiresAtMs }: Departure, nowMs: number): bigint | undefined {
  if (expiresAtMs === undefined) return undefined;
  const original = keptIn(content, "absoluteExpiryTime", "timestamp") ?? 0n;
  return original > nowMs ? original : BigInt(expiresAtMs);
}

function annotationsOf({ content, dueAtMs }: Departure, address: string): ValuePair[] {
  const { annotations, replyTo, delayMs } = content;
  const [types, wishedType] = [jmsTypesOf(content), contentOf("int8", annotations?.get(jmsAnnotation.type))];
  const replyType = replyTo ? jmsTypeOf(replyTo) : contentOf("int8", annotations?.get(jmsAnnotation.replyTo));
  const all = [
    symbolPair(jmsAnnotation.type, typed("int8", types.find((type) => type === wishedType) ?? (types[0] as number))),
    symbolPair(jmsAnnotation.destination, typed("int8", jmsTypeOf(address))),
  ];
  if (replyType !== undefined) all.push(symbolPair(jmsAnnotation.replyTo, typed("int8", replyType)));
  const due = annotations?.get(jmsAnnotation.deliveryTime);
  if (due?.kind?.$case === "int64" || due?.kind?.$case === "timestamp")
    all.push(symbolPair(jmsAnnotation.deliveryTime, due));
  else if (delayMs && dueAtMs) all.push(symbolPair(jmsAnnotation.deliveryTime, typed("int64", BigInt(dueAtMs))));
  for (const [name, value] of annotations ?? [])
    if (!name.startsWith(keptPrefix) && !derivedNames.has(name)) all.push(symbolPair(name, value));
  for (const pair of keptAnnotations(content, "others"))
    if (!contentOf("symbol", pair.key)?.startsWith("x-opt-")) all.push(pair);
  return all;
}

function propertiesOf({ content, deadLetter }: Departure): ValuePair[] {
  let all = content.properties;
  for (const name of traceNames) {
    // Java's and Python's instrumentation look for these among the properties.
    const value = content.annotations?.get(name);
    if (value?.kind?.$case === "string" && !all?.has(name) && !valueNamed(name, keptAnnotations(content, "others")))
      all = new Map(all).set(name, value);
  }
  if (deadLetter !== undefined) {
    all = new Map(all).set("JMS_RelaisReason", typed("string", deadLetter.reason));
    all.set("JMS_RelaisOrigin", typed("string", deadLetter.origin));
  }
  return all?.size ? Array.from(all, ([name, value]) => ({ key: typed("string", name), value })) : [];
}

function writeMap(code: number, content: ValuePair[]): void {
  if (content.length === 0) return;
  writer.descriptor(code);
  pairs.write(writer, content);
}

function writeBody(body: NonNullable<Message["body"]>): void {
  writer.descriptor(body.$case === "bytes" ? section.data : body.$case === "stream" ? section.sequence : section.value);
  if (body.$case === "text" || body.$case === "json") writer.text("string", body.value);
  else if (body.$case === "stream") writer.value(typed("list", body.value));
  else writer.value(body.$case === "value" ? body.value : { kind: body });
}
