import fc from "fast-check";
import rhea from "rhea";
import { expect, test } from "vitest";
import type { Message, Value } from "../../gen/relais/v1/message.js";
import { decodeMessage } from "../../lib/amqp/decode-message.js";
import { encodeMessage } from "../../lib/amqp/encode-message.js";
import { FrameReader } from "../../lib/amqp/frames.js";
import { jmsAnnotation, kept } from "../../lib/amqp/sections.js";
import { TypeReader, valuesMax } from "../../lib/amqp/type-reader.js";
import { TypeWriter } from "../../lib/amqp/type-writer.js";
import { typed } from "../../lib/amqp/values.js";
import { RelaisError } from "../../lib/errors/relais-error.js";
import { frameOf, mutated } from "../support/amqp.js";

const seeded = { seed: 7, numRuns: 1000 };
const bytes = (minLength: number, maxLength = minLength) => fc.uint8Array({ minLength, maxLength }).map(Buffer.from);
const whole = (bits: number, isSigned: boolean) =>
  fc.bigInt(isSigned ? -(2n ** BigInt(bits - 1)) : 0n, 2n ** BigInt(bits - Number(isSigned)) - 1n);
const small = (bits: number, isSigned: boolean) => whole(bits, isSigned).map(Number);
const scalars = Object.entries({
  ...{ bool: fc.boolean(), float: fc.float(), double: fc.double(), char: fc.nat(0x10ffff) },
  ...{ int8: small(8, true), int16: small(16, true), int32: small(32, true), int64: whole(64, true) },
  ...{ uint8: small(8, false), uint16: small(16, false), uint32: small(32, false), uint64: whole(64, false) },
  ...{ decimal32: bytes(4), decimal64: bytes(8), decimal128: bytes(16), uuid: bytes(16), bytes: bytes(0, 300) },
  ...{ timestamp: whole(64, true), symbol: fc.string(), string: fc.string({ unit: "binary", size: "medium" }) },
}).map(([type, content]) => content.map((each) => typed(type, each)));
const scalar = fc.oneof(fc.constant({}), ...scalars);

function valuesOf(depth: number, hasMixedArrays: boolean): fc.Arbitrary<Value> {
  if (depth === 0) return scalar;
  const inner = valuesOf(depth - 1, hasMixedArrays);
  const several = <Item>(item: fc.Arbitrary<Item>) => fc.array(item, { maxLength: 4 });
  const arrayOf = (item: fc.Arbitrary<Value>) => several(item).map((values) => typed("array", { values }));
  const list = several(inner).map((values) => typed("list", { values }));
  const map = several(fc.record({ key: inner, value: inner })).map((pairs) => typed("map", { pairs }));
  const named = list.map((value) => typed("described", { descriptor: typed("symbol", "name"), value }));
  const described = fc.record({ descriptor: inner, value: inner }).map((each) => typed("described", each));
  const elements = [...scalars, list, map, named, arrayOf(scalars[0]), ...(hasMixedArrays ? [inner] : [])];
  return fc.oneof(
    scalar,
    list,
    map,
    described,
    fc.oneof(...elements.map(arrayOf)),
    arrayOf(hasMixedArrays ? inner : list),
  );
}

function encoded(value: Value) {
  const writer = new TypeWriter();
  writer.value(value);
  return writer.take();
}

const decoded = (hex: string) => new TypeReader(Buffer.from(hex.replaceAll(" ", ""), "hex")).value();
const depart = (content: Message) =>
  encodeMessage({ content, address: "queue:a", priority: 4, persistent: true, deliveryCount: 1 }, 0, false);
const arrive = (payload: Buffer) =>
  decodeMessage(payload, { address: "queue:a", nowMs: 2 ** 63, dedupsById: false }).message;

function refusesAtWorst(action: () => unknown) {
  try {
    action();
  } catch (error) {
    if (!(error instanceof RelaisError)) throw error;
  }
}

test("each value comes back as it was, and rhea finds the same end to it", () => {
  fc.assert(
    fc.property(valuesOf(3, false), (value) => {
      expect(new TypeReader(encoded(value)).value()).toEqual(value);
      const theirs = new rhea.types.Reader(encoded(value));
      theirs.read();
      expect(theirs.remaining()).toBe(0);
    }),
    seeded,
  );
});

test.each([
  ["43", typed("uint32", 0)],
  ["44", typed("uint64", 0n)],
  ["53 ff", typed("uint64", 255n)],
  ["54 ff", typed("int32", -1)],
  ["55 80", typed("int64", -128n)],
  ["56 01", typed("bool", true)],
  ["45", typed("list", { values: [] })],
  ["c1 03 02 41 40", typed("map", { pairs: [{ key: typed("bool", true), value: {} }] })],
  ["e0 02 02 41", typed("array", { values: [typed("bool", true), typed("bool", true)] })],
  ["e0 04 01 a3 01 61", typed("array", { values: [typed("symbol", "a")] })],
])("the short form %s is read", (hex, value) => {
  expect(decoded(hex)).toEqual(value);
});

test.each([
  ["d0 00000004 ffffffff", "claims 4294967295 values"],
  ["f0 00000005 ffffffff 40", "claims 4294967295 values"],
  ["e0 0a 03 e0 02ff40 02ff40 0100", "values that take no bytes"],
  ["b0 ffffffff 00", "runs past the end"],
  ["c0 02 01 a1 01 61", "runs past the end"],
  ["c0 03 01 40 40", "larger than its values"],
  ["c1 02 01 40", "key without a value"],
  ["a1 01 ff", "not UTF-8"],
  ["00".repeat(10_000), "nest deeper"],
  ["57", "not the code of a type"],
])("bad input is refused (%#)", (hex, cause) => {
  expect(() => decoded(hex)).toThrow(cause);
});

test("a few bytes cannot become much memory", () => {
  const nulls = encoded(typed("list", { values: new Array(valuesMax + 1).fill({}) }));
  expect(() => new TypeReader(nulls).value()).toThrow("at most 1000000 values");
  const element = typed("described", { descriptor: typed("symbol", "x".repeat(2000)), value: typed("int8", 1) });
  const repeats = encoded(typed("array", { values: new Array(2000).fill(element) }));
  expect(() => new TypeReader(repeats).value()).toThrow("repeats a long descriptor");
});

const anyValue = valuesOf(2, true);
const anyMessage: fc.Arbitrary<Message> = fc.record({
  identity: scalar.map((value) => ({ $case: "typedId", value })),
  body: anyValue.map((value) => ({ $case: "value", value })),
  properties: fc.array(fc.tuple(fc.string({ minLength: 1 }), scalar), { maxLength: 3 }).map((all) => new Map(all)),
  annotations: fc
    .array(
      fc.tuple(
        fc.constantFrom("own", "traceparent", ...Object.values({ ...kept }), ...Object.values(jmsAnnotation)),
        anyValue,
      ),
    )
    .map((all) => new Map(all)),
});

test("whatever is stored leaves as a valid message, which then passes through unchanged", () => {
  fc.assert(
    fc.property(anyMessage, (message) => {
      const first = depart(arrive(depart(message)));
      expect(depart(arrive(first))).toEqual(first);
      expect(rhea.message.decode(first).message_annotations["x-opt-jms-msg-type"]).toBeLessThanOrEqual(5);
    }),
    seeded,
  );
});

const damage = fc.array(fc.tuple(fc.nat(), fc.nat(258)), { minLength: 1, maxLength: 4 });

test("a damaged message is refused or read, and nothing else", () => {
  const samples = fc.sample(anyMessage, { seed: 7, numRuns: 200 }).map(depart);
  fc.assert(
    fc.property(fc.constantFrom(...samples), damage, (payload, edits) =>
      refusesAtWorst(() => depart(arrive(mutated(payload, edits)))),
    ),
    { ...seeded, numRuns: 20_000 },
  );
});

test("frames are the same wherever the stream is cut", () => {
  const payloads = [0, 1, 700, 3].map((length) => Buffer.alloc(length, length));
  const stream = Buffer.concat(payloads.map((payload, handle) => frameOf({ type: "transfer", handle }, payload)));
  fc.assert(
    fc.property(fc.array(fc.nat(stream.length)), (cuts) => {
      const [reader, found] = [new FrameReader(1000), []];
      let start = 0;
      for (const end of [...cuts.sort((left, right) => left - right), stream.length]) {
        reader.push(stream.subarray(start, end));
        start = end;
        for (let frame = reader.next(); frame !== undefined; frame = reader.next()) found.push(frame.payload);
      }
      expect([found, reader.isMidFrame]).toEqual([payloads, false]);
    }),
    { ...seeded, numRuns: 300 },
  );
});
