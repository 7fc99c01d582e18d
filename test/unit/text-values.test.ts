import fc from "fast-check";
import { expect, test } from "vitest";
import { Message, Value } from "../../gen/relais/v1/message.js";
import { bodyFromBytes, bodyToBytes } from "../../lib/message/text-body.js";
import { parseScalar, parseTypedJson, spellScalar, toTypedJson } from "../../lib/message/text-values.js";

const settings = { seed: 7, numRuns: 1000 };
const text = fc.oneof(fc.string({ unit: "binary" }), fc.constantFrom("$long", "$map", "__proto__", "2", "1", "a"));
const bytes = (length?: number) => fc.uint8Array({ minLength: length, maxLength: length });
const signed = (bits: number) => fc.integer({ min: -(2 ** (bits - 1)), max: 2 ** (bits - 1) - 1 });
const long = fc.bigInt({ min: -(2n ** 63n), max: 2n ** 63n - 1n });
const oneKindOf = (kinds: Record<string, fc.Arbitrary<unknown>>) =>
  fc.oneof(...Object.entries(kinds).map(([$case, contents]) => contents.map((value) => ({ $case, value }))));

const scalar = fc
  .option(
    oneKindOf({
      ...{ string: text, symbol: text, bool: fc.boolean(), bytes: bytes(), uuid: bytes(16) },
      ...{ int8: signed(8), int16: signed(16), int32: signed(32), int64: long, timestamp: long },
      ...{
        uint8: fc.nat(255),
        uint16: fc.nat(65_535),
        uint32: fc.nat(2 ** 32 - 1),
        uint64: fc.bigInt({ min: 0n, max: 2n ** 64n - 1n }),
      },
      ...{ float: fc.float(), double: fc.double(), decimal32: bytes(4), decimal64: bytes(8), decimal128: bytes(16) },
      char: fc.string({ unit: "binary", minLength: 1, maxLength: 1 }).map((char) => char.codePointAt(0)),
    }),
    { nil: undefined, freq: 20 },
  )
  .map((kind) => ({ kind }) as Value);

const { value, list, map } = fc.letrec((tie) => ({
  value: fc.oneof({ maxDepth: 3 }, scalar, tie("container")),
  list: fc.record({ values: fc.array(tie("value"), { maxLength: 4 }) }),
  key: fc.oneof(
    { weight: 9, arbitrary: text.map((value) => ({ kind: { $case: "string", value } })) },
    { weight: 1, arbitrary: scalar },
  ),
  map: fc.record({ pairs: fc.array(fc.record({ key: tie("key"), value: tie("value") }), { maxLength: 4 }) }),
  container: oneKindOf({
    list: tie("list"),
    array: tie("list"),
    map: tie("map"),
    described: fc.record({ descriptor: scalar, value: tie("value") }),
  }).map((kind) => ({ kind })),
}));

const onWire = (each: Value) => Value.decode(Value.encode(each).finish());

test("a scalar comes back from its type's name and its text", () => {
  fc.assert(
    fc.property(scalar, (each) => void expect(onWire(parseScalar(...spellScalar(each)))).toEqual(onWire(each))),
    settings,
  );
});

test("any value comes back from typed JSON, with its types and its order", () => {
  fc.assert(
    fc.property(value, (each: Value) => void expect(onWire(parseTypedJson(toTypedJson(each)))).toEqual(onWire(each))),
    settings,
  );
});

test("any body comes back from its kind and its bytes", () => {
  const bodies = fc.option(oneKindOf({ text, bytes: bytes(), json: fc.json(), map, stream: list, value }), {
    nil: undefined,
  });
  const stored = (body: Message["body"]) => Message.decode(Message.encode({ body }).finish());
  const check = fc.property(bodies, (body: Message["body"]) => {
    expect(stored(bodyFromBytes(body?.$case ?? "none", Buffer.from(bodyToBytes(body))))).toEqual(stored(body));
  });
  fc.assert(check, settings);
});
