// The parts of an AMQP message, and where those go that `Message` has no field for.
import type { Message } from "../../gen/relais/v1/message.js";
import { anything, binary, bool, composite, type Of, string, symbol, timestamp, ubyte, uint } from "./composite.js";
import { undecodable } from "./errors.js";
import type { TypeReader } from "./type-reader.js";

export const header = composite("header", 0x70, {
  ...{ durable: bool, priority: ubyte, ttl: uint, firstAcquirer: bool, deliveryCount: uint },
});
export const properties = composite("properties", 0x73, {
  ...{ messageId: anything, userId: binary, to: string, subject: string, replyTo: string, correlationId: anything },
  ...{ contentType: symbol, contentEncoding: symbol, absoluteExpiryTime: timestamp, creationTime: timestamp },
  ...{ groupId: string, groupSequence: uint, replyToGroupId: string },
});
export type Header = Of<typeof header>;
export type Properties = Of<typeof properties>;

export const section = {
  ...{ header: 0x70, deliveryAnnotations: 0x71, messageAnnotations: 0x72, properties: 0x73 },
  ...{ applicationProperties: 0x74, data: 0x75, sequence: 0x76, value: 0x77, footer: 0x78 },
} as const;
const sectionSymbols = [
  ...["header:list", "delivery-annotations:map", "message-annotations:map", "properties:list"],
  ...["application-properties:map", "data:binary", "amqp-sequence:list", "amqp-value:*", "footer:map"],
].map((name) => `amqp:${name}`);

export function readSectionCode(reader: TypeReader): number {
  const descriptor = reader.descriptor();
  const code = typeof descriptor === "number" ? descriptor : section.header + sectionSymbols.indexOf(descriptor);
  if (code < section.header || code > section.footer) throw undecodable("a message has a section of an unknown kind");
  return code;
}

export const keptPrefix = "amqp:";
/** Names in `Message.annotations`. A message annotation is there under its own name. */
export const kept = {
  /** These two only if they are not the bare name of the address. */
  to: "amqp:to",
  replyTo: "amqp:reply-to",
  userId: "amqp:user-id",
  absoluteExpiryTime: "amqp:absolute-expiry-time",
  groupSequence: "amqp:group-sequence",
  replyToGroupId: "amqp:reply-to-group-id",
  footer: "amqp:footer",
  /** A map of the message annotations whose keys are numbers, or have a meaning here. */
  others: "amqp:annotations",
} as const;

export const jmsAnnotation = {
  type: "x-opt-jms-msg-type",
  destination: "x-opt-jms-dest",
  replyTo: "x-opt-jms-reply-to",
  deliveryTime: "x-opt-delivery-time",
} as const;
const jmsType = { plain: 0, object: 1, map: 2, bytes: 3, stream: 4, text: 5 } as const;

/** The classes of JMS message that can hold this body, with the usual one first. */
export function jmsTypesOf({ body, contentType }: Message): readonly number[] {
  const { plain, object, map, bytes, stream, text } = jmsType;
  const isSerialized = contentType === "application/x-java-serialized-object";
  const kind = body?.$case === "value" ? body.value.kind : body;
  switch (kind?.$case) {
    case undefined:
      return [isSerialized ? object : body === undefined ? plain : text, ...Object.values(jmsType)];
    case "text":
    case "json":
    case "string":
      return [text, object];
    case "bytes":
      return [isSerialized ? object : bytes, bytes, text, object];
    case "map":
      return (kind.value.pairs ?? []).every(({ key }) => key?.kind?.$case === "string") ? [map, object] : [object];
    case "stream":
      return [stream, object];
    case "list":
      return [object, stream];
    default:
      return [object];
  }
}
