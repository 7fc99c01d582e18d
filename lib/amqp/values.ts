// Short ways to make and read the `Value` of message.proto, which has every AMQP type.
import type { Value, ValuePair } from "../../gen/relais/v1/message.js";

export type Kind = NonNullable<Value["kind"]>;
export type KindName = Kind["$case"];
export type ContentOf<Name extends KindName> = { [Each in Kind as Each["$case"]]: Each["value"] }[Name];

export const nothing: Value = Object.freeze({});

export function typed<Name extends KindName>($case: Name, value: ContentOf<Name>): Value {
  return { kind: { $case, value } as Kind };
}

/** Undefined if it has another type. */
export function contentOf<Name extends KindName>($case: Name, value: Value | undefined): ContentOf<Name> | undefined {
  return value?.kind?.$case === $case ? (value.kind.value as ContentOf<Name>) : undefined;
}

export function textOf(value: Value | undefined): string | undefined {
  return contentOf("string", value) ?? contentOf("symbol", value);
}

export function symbolPair(name: string, value: Value): ValuePair {
  return { key: typed("symbol", name), value };
}

export function valueNamed(name: string, pairs: readonly ValuePair[] | undefined): Value | undefined {
  return pairs?.find(({ key }) => textOf(key) === name)?.value;
}
