import { invalidArgument, quote } from "../errors/relais-error.js";
import { JsonText } from "./json-body.js";
import { parseContainer } from "./text-body.js";
import { parseScalar } from "./text-values.js";
import { decodeList, decodeMap, decodeValue, type Scalar, StreamBody } from "./values.js";

export const bodyKinds = ["text", "bytes", "json", "map", "stream"] as const;
export type BodyKind = (typeof bodyKinds)[number];

export function parseBody(text: string, kind: BodyKind): unknown {
  if (kind === "text") return text;
  if (kind === "bytes") return Buffer.from(text);
  if (kind === "json") return new JsonText(text);
  const body = parseContainer(kind, text);
  return body.$case === "map" ? decodeMap(body.value) : new StreamBody(decodeList(body.value));
}

/** A value without a type is a string, since guessing would turn the postcode 01234 into a number. */
export function addProperty(argument: string, properties: Record<string, Scalar> = {}): Record<string, Scalar> {
  const [, name, type = "string", text = ""] = /^([^:=]+)(?::([^=]*))?=(.*)$/s.exec(argument) ?? [];
  if (name === undefined) throw invalidArgument("Write it as name=value, or as name:type=value.");
  if (Object.hasOwn(properties, name)) throw invalidArgument(`The property ${quote(name)} is given twice.`);
  return { ...properties, [name]: decodeValue(parseScalar(type, text)) as Scalar };
}
