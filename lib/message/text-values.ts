// Typed values as text, for protocols and command lines that have nothing else.
import type { Value } from "../../gen/relais/v1/message.js";
import { invalidArgument, quote } from "../errors/relais-error.js";
import { JsonText } from "./json-body.js";
import { encodeValue, TypedValue, type ValueType } from "./values.js";

type Kind = NonNullable<Value["kind"]>;
type Notation = readonly [form: RegExp, read: (text: string) => unknown];

const whole = /^[+-]?\d{1,20}$/;
const decimal = /^([+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d{1,3})?|NaN|-?Infinity)$/;
const asText: Notation = [/^/, (text) => text];
const asNumber: Notation = [whole, Number];
const asBigint: Notation = [whole, BigInt];
const asBase64: Notation = [/^[A-Za-z\d+/]*={0,2}$/, (text) => Buffer.from(text, "base64")];

/** By their names in JMS, or else in AMQP. */
const types = new Map<string, readonly [Kind["$case"], Notation]>([
  ["string", ["string", asText]],
  ["boolean", ["bool", [/^(true|false)$/, (text) => text === "true"]]],
  ["byte", ["int8", asNumber]],
  ["short", ["int16", asNumber]],
  ["int", ["int32", asNumber]],
  ["long", ["int64", asBigint]],
  ["float", ["float", [decimal, Number]]],
  ["double", ["double", [decimal, Number]]],
  ["char", ["char", asText]],
  ["bytes", ["bytes", asBase64]],
  ["ubyte", ["uint8", asNumber]],
  ["ushort", ["uint16", asNumber]],
  ["uint", ["uint32", asNumber]],
  ["ulong", ["uint64", asBigint]],
  ["timestamp", ["timestamp", asBigint]],
  [
    "uuid",
    ["uuid", [/^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/i, (text) => Buffer.from(text.replaceAll("-", ""), "hex")]],
  ],
  ["symbol", ["symbol", asText]],
  ["decimal32", ["decimal32", asBase64]],
  ["decimal64", ["decimal64", asBase64]],
  ["decimal128", ["decimal128", asBase64]],
]);
const typeNames = new Map(Array.from(types, ([name, [$case]]) => [$case, name]));
const containerTags = ["$map", "$array", "$described"];

export const containerKinds = ["list", "map", "array", "described"];
const scalarTypes = [...types.keys(), "null"];

export function parseScalar(type: string, text: string): Value {
  if (type === "null") return {};
  const [$case, notation] = types.get(type) ?? [];
  if (notation === undefined) throw invalidArgument(`The type must be one of ${scalarTypes.join(", ")}.`);
  const [form, read] = notation;
  if (!form.test(text)) throw invalidArgument(`${quote(text)} is not of the type ${type}.`);
  const value = read(text) as never;
  const isPlain = $case === "string" || $case === "bool" || $case === "bytes";
  return encodeValue(isPlain ? value : new TypedValue($case as ValueType, value), 0);
}

/** The value must not be a container. */
export function spellScalar({ kind }: Value): [type: string, text: string] {
  return kind === undefined ? ["null", ""] : [typeNames.get(kind.$case) as string, spell(kind)];
}

function spell({ $case, value }: Kind): string {
  if ($case === "char") return String.fromCodePoint(value);
  if ($case === "uuid")
    return Buffer.from(value)
      .toString("hex")
      .replace(/^(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
  if (value instanceof Uint8Array) return Buffer.from(value).toString("base64");
  if (Object.is(value, -0)) return "-0";
  // The shortest text that is the same float, where the double would print as 0.10000000149011612.
  for (let digits = 1; $case === "float" && digits <= 9; digits++)
    if (Math.fround(Number(value.toPrecision(digits))) === value) return String(Number(value.toPrecision(digits)));
  return String(value);
}

/** Plain JSON where that is read back as the same type, and else as in {"$long": "5"}. */
export function toTypedJson(value: Value | undefined): string {
  const kind = value?.kind;
  const listOf = (values: readonly (Value | undefined)[] = []): string => `[${values.map(toTypedJson).join(",")}]`;
  if (kind === undefined) return "null";
  switch (kind.$case) {
    case "string":
    case "bool":
    case "int32":
      return JSON.stringify(kind.value);
    case "list":
      return listOf(kind.value.values);
    case "array":
      return `{"$array":${listOf(kind.value.values)}}`;
    case "described":
      return `{"$described":${listOf([kind.value.descriptor, kind.value.value])}}`;
    case "map": {
      const { pairs = [] } = kind.value;
      const names = pairs.flatMap(({ key }) => (key?.kind?.$case === "string" ? key.kind.value : []));
      if (names.length === pairs.length && survivesAsObject(names) && tagOf(names) === undefined)
        return `{${pairs.map((pair) => `${toTypedJson(pair.key)}:${toTypedJson(pair.value)}`).join(",")}}`;
      return `{"$map":[${pairs.map((pair) => listOf([pair.key, pair.value])).join(",")}]}`;
    }
  }
  if (kind.$case === "double" && Number.isFinite(kind.value) && !Number.isInteger(kind.value))
    return String(kind.value);
  return JSON.stringify({ [`$${typeNames.get(kind.$case)}`]: spell(kind) });
}

export function parseTypedJson(text: string): Value {
  return fromJson(JSON.parse(new JsonText(text).text));
}

/** An object keeps each name once, and puts those that are whole numbers first. */
function survivesAsObject(names: readonly string[]): boolean {
  const kept = Object.keys(Object.fromEntries(names.map((name) => [name, true])));
  return names.every((name, index) => name === kept[index]);
}

function tagOf(names: readonly string[]): string | undefined {
  const [name = ""] = names;
  const isTag = containerTags.includes(name) || (name.startsWith("$") && types.has(name.slice(1)));
  return names.length === 1 && isTag ? name : undefined;
}

function fromJson(json: unknown): Value {
  if (Array.isArray(json)) return { kind: { $case: "list", value: { values: json.map(fromJson) } } };
  if (typeof json === "number" && Math.abs(json) > Number.MAX_SAFE_INTEGER)
    throw invalidArgument(
      `A number near ${json} would lose digits. Write it as {"$long": "DIGITS"} or {"$double": "DIGITS"}.`,
    );
  if (typeof json === "number" && Number.isInteger(json) && json !== (json | 0)) return encodeValue(BigInt(json), 0);
  if (typeof json !== "object" || json === null) return encodeValue(json as string, 0);
  const tag = tagOf(Object.keys(json));
  return tag === undefined ? mapOf(Object.entries(json)) : fromTagged(tag, Object.values(json)[0]);
}

function fromTagged(tag: string, inner: unknown): Value {
  const isPair = (each: unknown): each is [unknown, unknown] => Array.isArray(each) && each.length === 2;
  if (typeof inner === "string" && !containerTags.includes(tag)) return parseScalar(tag.slice(1), inner);
  if (tag === "$map" && Array.isArray(inner) && inner.every(isPair)) return mapOf(inner);
  if (tag === "$array" && Array.isArray(inner))
    return { kind: { $case: "array", value: { values: inner.map(fromJson) } } };
  if (tag === "$described" && isPair(inner))
    return { kind: { $case: "described", value: { descriptor: fromJson(inner[0]), value: fromJson(inner[1]) } } };
  const shapes: Record<string, string> = { $map: "a list of pairs", $array: "a list", $described: "a pair" };
  throw invalidArgument(`The value of ${tag} must be ${shapes[tag] ?? "a string"}.`);
}

function mapOf(entries: [unknown, unknown][]): Value {
  const pairs = entries.map(([key, value]) => ({ key: fromJson(key), value: fromJson(value) }));
  return { kind: { $case: "map", value: { pairs } } };
}
