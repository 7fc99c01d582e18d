// Between the contract's Message and the broker's.
import type { Message } from "../../../gen/relais/v1/message.js";
import { quote, RelaisError } from "../../../lib/errors/relais-error.js";
import { invalidMessage } from "../../../lib/message/limits.js";
import { bodyFromBytes, bodyToText } from "../../../lib/message/text-body.js";
import { fromTextHeaders, type SentHeader, sentHeaderNames, toTextHeaders } from "../../../lib/message/text-headers.js";
import { parseScalar, spellScalar } from "../../../lib/message/text-values.js";
import { fromBase64, type Held, headerTypes, toBase64 } from "../http/messaging.js";
import { headerNames } from "./contract.js";
import { escapeXml, fitsXml } from "./xml-text.js";

/** The library gives null for an empty element, unless that is a string. */
export type XmlMessage = Partial<Record<SentHeader | "kind" | "text" | "bytes" | "escaped", string | null>> & {
  readonly property?: readonly { name: string; type?: string; value?: string }[];
};

export function parseBoolean(name: string, text: string | null | undefined): boolean | undefined {
  if (text === undefined) return undefined;
  if (/^(true|false|1|0)$/.test(text ?? "")) return text === "true" || text === "1";
  throw new RelaisError("INVALID_ARGUMENT", `${name} must be true or false, and not ${quote(text ?? "")}.`);
}

export function fromXml(xml: XmlMessage): Message {
  const plain = parseBoolean("escaped", xml.escaped) ? unescaped : (text: string): string => text;
  const given: Parameters<typeof fromTextHeaders>[0] = {};
  for (const header of sentHeaderNames) if (xml[header] !== undefined) given[header] = plain(xml[header] ?? "");
  given.persistent = parseBoolean("persistent", xml.persistent)?.toString();
  const message = fromTextHeaders(given, (header) => header);
  message.properties = new Map();
  for (const { name, type = "string", value = "" } of xml.property ?? []) {
    if (message.properties.has(plain(name))) throw invalidMessage(`the property ${quote(name)} is given twice`);
    message.properties.set(plain(name), parseScalar(type, plain(value)));
  }
  const { text, bytes, kind } = xml;
  if (text !== undefined && bytes !== undefined) throw invalidMessage("it has both text and bytes");
  const content = bytes === undefined ? Buffer.from(text ?? "") : fromBase64(bytes ?? "");
  message.body = bodyFromBytes(kind ?? (bytes !== undefined ? "bytes" : text === undefined ? "none" : "text"), content);
  return message;
}

/** A body that XML cannot carry goes as bytes, and if a header or a property is such, all of them are percent-encoded. */
export function toXml({ message, token }: Held): object {
  const { body, properties = [] } = message.content;
  const texts: Record<string, string | undefined> = toTextHeaders(message);
  const headers = headerNames.flatMap((name) => (texts[name] === undefined ? [] : [[name, texts[name]] as const]));
  const spelt = Array.from(properties, ([name, value]) => [name, ...spellScalar(value)] as const);
  const isEscaped = !headers.flat().every(fitsXml) || !spelt.flat().every(fitsXml);
  const carried = (text: string): unknown => asText(isEscaped ? encodeURIComponent(text) : text);
  return {
    token,
    kind: message.bodyKind,
    ...bodyOf(body),
    escaped: isEscaped || undefined,
    ...Object.fromEntries(headers.map(([name, text]) => [name, headerTypes[name] ? text : carried(text)])),
    property: spelt.map(([name, type, value]) => ({ name: carried(name), type, value: carried(value) })),
  };
}

function bodyOf(body: Message["body"]): object {
  if (body === undefined) return {};
  if (body.$case === "bytes") return { bytes: toBase64(body.value) };
  const text = bodyToText(body);
  return fitsXml(text) ? { text: asText(text) } : { bytes: toBase64(Buffer.from(text)) };
}

/** The library escapes all text but what looks like CDATA, with which a sender could forge elements. */
function asText(text: string): unknown {
  return text.startsWith("<![CDATA[") ? { $xml: escapeXml(text) } : text;
}

function unescaped(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    throw invalidMessage(`it says that it is escaped, and ${quote(text)} is not percent-encoded UTF-8`);
  }
}
