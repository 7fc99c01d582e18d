import type { Message, Value, ValuePair } from "../../gen/relais/v1/message.js";
import { undecodable } from "./errors.js";
import { type Header, header, type Properties, properties, readSectionCode, section } from "./sections.js";
import { TypeReader, valuesMax } from "./type-reader.js";
import { type ContentOf, contentOf, type KindName } from "./values.js";

export interface Sections {
  header: Header;
  properties: Properties;
  annotations?: ValuePair[] | undefined;
  applicationProperties?: ValuePair[] | undefined;
  body?: Message["body"];
  footer?: ValuePair[] | undefined;
}

/** Delivery annotations are for one hop, and are dropped. Several data or sequence sections make one body. */
export function readSections(payload: Buffer): Sections {
  const reader = new TypeReader(payload);
  const sections: Sections = { header: { type: "header" }, properties: { type: "properties" } };
  const [parts, seen]: [Value[], boolean[]] = [[], []];
  let bodyCode: number | undefined;
  while (reader.at < reader.end) {
    const code = readSectionCode(reader);
    const mayRepeat = code === section.data || code === section.sequence;
    if (seen[code - section.header] && !mayRepeat) throw undecodable("a message has one section twice");
    seen[code - section.header] = true;
    if (code === section.header) sections.header = header.readFields(reader);
    else if (code === section.properties) sections.properties = properties.readFields(reader);
    else if (code === section.messageAnnotations) sections.annotations = readMap(reader);
    else if (code === section.applicationProperties) sections.applicationProperties = readMap(reader);
    else if (code === section.footer) sections.footer = readMap(reader);
    else if (code === section.deliveryAnnotations) readMap(reader);
    else {
      bodyCode ??= code;
      if (code !== bodyCode) throw undecodable("a message has bodies of different kinds");
      if (parts.push(reader.value()) > valuesMax) throw undecodable(`a message has over ${valuesMax} sections`);
    }
  }
  if (bodyCode !== undefined) sections.body = bodyOf(bodyCode, parts);
  return sections;
}

function readMap(reader: TypeReader): ValuePair[] | undefined {
  return reader.skipNull() ? undefined : expect("map", reader.value()).pairs;
}

function bodyOf(code: number, parts: Value[]): Message["body"] {
  if (code === section.sequence)
    return { $case: "stream", value: { values: parts.flatMap((part) => expect("list", part).values ?? []) } };
  if (code === section.data) {
    const pieces = parts.filter(({ kind }) => kind !== undefined).map((part) => expect("bytes", part));
    return { $case: "bytes", value: pieces.length === 1 ? (pieces[0] as Uint8Array) : Buffer.concat(pieces) };
  }
  const value = parts[0] as Value;
  if (value.kind?.$case === "string") return { $case: "text", value: value.kind.value };
  return value.kind?.$case === "map" ? value.kind : { $case: "value", value };
}

function expect<Name extends KindName>(name: Name, value: Value): ContentOf<Name> {
  const content = contentOf(name, value);
  if (content === undefined) throw undecodable(`a section that must be of the type ${name} is not`);
  return content;
}
