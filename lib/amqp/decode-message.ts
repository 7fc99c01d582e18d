// From an AMQP message to the broker's.
import { isUtf8 } from "node:buffer";
import { createHash } from "node:crypto";
import type { Message, Value, ValuePair } from "../../gen/relais/v1/message.js";
import { quote, RelaisError } from "../errors/relais-error.js";
import { formatAddress, parseAddress } from "../message/address.js";
import { durationMsMax, invalidMessage, keyBytesMax, priorityDefault, priorityMax } from "../message/limits.js";
import { spellTypedId } from "../message/message-view.js";
import { refuseRecurring } from "../message/recurring.js";
import { traceNames } from "../message/trace-names.js";
import { marksTopic, nameOf, toAddress } from "./addresses.js";
import { readSections, type Sections } from "./read-sections.js";
import { jmsAnnotation, jmsTypesOf, kept, keptPrefix } from "./sections.js";
import { contentOf, nothing, textOf, typed } from "./values.js";

export interface Arrival {
  /** The link's address. Without one, the message's `to` counts. */
  readonly address: string | undefined;
  readonly nowMs: number;
  /** The sender never gives two messages one id. */
  readonly dedupsById: boolean;
}

export function decodeMessage(payload: Buffer, arrival: Arrival): { address: string; message: Message } {
  const sections = readSections(payload);
  const { header, properties: given, body } = sections;
  const { messageId, correlationId, to, replyTo } = given;
  const annotations = annotationsOf(sections.annotations);
  const properties = sections.applicationProperties && propertiesOf(sections.applicationProperties);
  const address = arrival.address ?? relayAddress(to, annotations);
  const [id, correlation] = [contentOf("string", messageId), contentOf("string", correlationId)];
  const priority = Math.min(header.priority ?? priorityDefault, priorityMax);
  const dedupValue = properties?.get("_AMQ_DUPL_ID") ?? properties?.get("_HQ_DUPL_ID");
  const message: Message = {
    identity: id ? { $case: "id", value: id } : messageId && { $case: "typedId", value: messageId },
    timestampMs: given.creationTime,
    body,
    properties,
    priority: priority === priorityDefault ? undefined : priority,
    nonPersistent: header.durable !== true,
    ttlMs: ttlOf(sections, arrival.nowMs),
    delayMs: delayOf(annotations, properties, arrival.nowMs),
    correlation:
      correlation === undefined
        ? correlationId && { $case: "typedCorrelationId", value: correlationId }
        : { $case: "correlationId", value: correlation },
    replyTo: replyTo === undefined ? undefined : replyAddress(replyTo, annotations),
    type: given.subject,
    contentType: given.contentType,
    contentEncoding: given.contentEncoding,
    annotations,
    group: given.groupId,
    dedupId: dedupIdOf(dedupValue?.kind ? dedupValue : arrival.dedupsById ? messageId : undefined),
  };
  annotate(annotations, message, address, sections);
  return { address, message };
}

/** Adds what has no field, and drops what the fields say already. */
function annotate(annotations: Map<string, Value>, message: Message, address: string, sections: Sections): void {
  const { to, replyTo, userId, absoluteExpiryTime, groupSequence, replyToGroupId } = sections.properties;
  annotations.delete(jmsAnnotation.destination);
  if (message.replyTo !== undefined) annotations.delete(jmsAnnotation.replyTo);
  if (contentOf("int8", annotations.get(jmsAnnotation.type)) === jmsTypesOf(message)[0])
    annotations.delete(jmsAnnotation.type);
  if (to !== undefined && to !== nameOf(address)) annotations.set(kept.to, typed("string", to));
  if (replyTo !== undefined && replyTo !== (message.replyTo && nameOf(message.replyTo)))
    annotations.set(kept.replyTo, typed("string", replyTo));
  // As text, selectors can read it.
  if (userId !== undefined)
    annotations.set(
      kept.userId,
      isUtf8(userId) ? typed("string", Buffer.from(userId).toString()) : typed("bytes", userId),
    );
  if (absoluteExpiryTime) annotations.set(kept.absoluteExpiryTime, typed("timestamp", absoluteExpiryTime));
  // Proton writes a sequence of 0 into messages that have no group.
  if (groupSequence !== undefined && (groupSequence > 0 || message.group))
    annotations.set(kept.groupSequence, typed("uint32", groupSequence));
  if (replyToGroupId !== undefined) annotations.set(kept.replyToGroupId, typed("string", replyToGroupId));
  if (sections.footer !== undefined) annotations.set(kept.footer, typed("map", { pairs: sections.footer }));
  for (const name of traceNames) {
    const value = message.properties?.get(name);
    if (value?.kind?.$case === "string") annotations.set(name, value);
  }
}

function annotationsOf(pairs: readonly ValuePair[] = []): Map<string, Value> {
  const [annotations, others]: [Map<string, Value>, ValuePair[]] = [new Map(), []];
  for (const pair of pairs) {
    const name = textOf(pair.key);
    const isPlain = name !== undefined && name !== "" && !name.startsWith(keptPrefix);
    if (isPlain) annotations.set(name, pair.value ?? nothing);
    if (!isPlain || traceNames.some((each) => each === name)) others.push(pair);
  }
  return others.length === 0 ? annotations : annotations.set(kept.others, typed("map", { pairs: others }));
}

function propertiesOf(pairs: readonly ValuePair[]): Map<string, Value> {
  const properties = new Map<string, Value>();
  for (const { key, value = nothing } of pairs) {
    const name = textOf(key);
    if (name === undefined) throw invalidMessage("the name of one of its properties is not a string");
    refuseRecurring(name);
    properties.set(name, value);
  }
  return properties;
}

function relayAddress(to: string | undefined, annotations: Map<string, Value>): string {
  if (to !== undefined) return toAddress(to, marksTopic(annotations.get(jmsAnnotation.destination)));
  throw new RelaisError("INVALID_ADDRESS", 'A message on a link without an address needs the property "to".');
}

/** It may name something outside this broker, and is then only passed on. */
function replyAddress(replyTo: string, annotations: Map<string, Value>): string | undefined {
  try {
    return formatAddress(parseAddress(toAddress(replyTo, marksTopic(annotations.get(jmsAnnotation.replyTo)))));
  } catch {
    return undefined;
  }
}

/** The header's ttl comes first, since it does not depend on the sender's clock. */
function ttlOf({ header, properties }: Sections, nowMs: number): bigint | undefined {
  if (header.ttl) return BigInt(header.ttl);
  const atMs = properties.absoluteExpiryTime;
  return atMs ? BigInt(Math.min(Math.max(Number(atMs) - nowMs, 1), durationMsMax)) : undefined;
}

function delayOf(
  annotations: Map<string, Value>,
  properties: Message["properties"],
  nowMs: number,
): bigint | undefined {
  const atMs =
    msIn(annotations, jmsAnnotation.deliveryTime) ??
    msIn(properties, "_AMQ_SCHED_DELIVERY") ??
    msIn(properties, "_HQ_SCHED_DELIVERY");
  const afterMs = msIn(annotations, "x-opt-delivery-delay") ?? msIn(properties, "AMQ_SCHEDULED_DELAY") ?? 0;
  const delayMs = atMs === undefined ? afterMs : atMs - nowMs;
  if (delayMs > durationMsMax) throw invalidMessage("its delay is longer than 100 years");
  return delayMs > 0 ? BigInt(Math.ceil(delayMs)) : undefined;
}

function msIn(values: Map<string, Value> | undefined, name: string): number | undefined {
  const content = values?.get(name)?.kind?.value;
  if (content === undefined) return undefined;
  const ms = typeof content === "object" || typeof content === "boolean" ? Number.NaN : Number(content);
  if (Number.isNaN(ms)) throw invalidMessage(`its ${quote(name)} is not a number of milliseconds`);
  return ms;
}

function dedupIdOf(value: Value | undefined): string | undefined {
  if (value === undefined) return undefined;
  const key = contentOf("string", value) ?? spellTypedId(value);
  return Buffer.byteLength(key) <= keyBytesMax ? key : `sha256:${createHash("sha256").update(key).digest("hex")}`;
}
