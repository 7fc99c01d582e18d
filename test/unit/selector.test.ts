import fc from "fast-check";
import { expect, test } from "vitest";
import { jms } from "../../client/index.js";
import { MessageEncoder } from "../../lib/message/encode-message.js";
import { compileLike } from "../../lib/selector/like.js";
import { compileSelector } from "../../lib/selector/selector.js";
import { SelectorIndex } from "../../lib/selector/selector-index.js";
import { Subject } from "../../lib/selector/subject.js";

function subjectOf(properties: object, headers = {}) {
  const encoder = new MessageEncoder("ID:test-");
  encoder.encode("body", { properties, ...headers }, 1234);
  return new Subject(encoder.slab.bytes).focus(encoder.start, {
    priority: 7,
    persistent: undefined,
    deadLetter: undefined,
  });
}

/** True, false, or null for unknown, which neither the selector nor its negation matches. */
function truth(selector: string, subject: Subject) {
  const [yes, no] = [selector, `NOT (${selector})`].map((source) => compileSelector(source)?.matches(subject));
  return yes ? true : no ? false : null;
}

const parcel = subjectOf(
  {
    ...{
      city: "Köln",
      count: 7,
      weight: 2.5,
      fragile: true,
      blank: "",
      quoted: "it's",
      code: "10",
      face: "a😀b",
      ñ$_1: 1,
      nothing: null,
    },
    ...{
      huge: 2n ** 53n + 1n,
      lowest: -(2n ** 63n),
      tiny: jms.byte(-3),
      tenth: jms.float(0.1),
      raw: Uint8Array.of(1),
      andes: 1,
    },
  },
  { type: "parcel", correlationId: "c/9", group: "g", persistent: false },
);

test.each([
  ...[
    "city = 'Köln' and count > 6",
    "fragile",
    "NOT city = 'Bonn'",
    "count = 7.0",
    "weight * 2 = 5",
    "1 + 2 * 3 = count",
    "10 - 2 - 1 = count",
  ],
  ...[
    "count / 2 = 3",
    "-count / 2 = -3",
    "count / 2.0 = 3.5",
    "count - -1 = 010",
    "count = 0x7L",
    "count = 0b111",
    "1_000 = 1e3",
    "weight = .25E+1",
    "7.D = count",
  ],
  ...[
    "huge = 9007199254740993",
    "huge - 1 = 9007199254740992",
    "lowest = -9223372036854775808",
    "9223372036854775807 + 1 = lowest",
    "0xFFFFFFFFFFFFFFFF = -1",
  ],
  ...[
    "tiny BETWEEN -3 AND 0",
    "count NOT BETWEEN 8 AND 9",
    "tenth = 0.1f",
    "tenth <> 0.1",
    "city IN ('Bonn', 'Köln')",
    "city NOT IN ('köln')",
    "quoted = 'it''s'",
  ],
  ...[
    "blank = ''",
    "blank LIKE '%'",
    "face LIKE 'a_b'",
    "city LIKE 'K%l_'",
    "city NOT LIKE 'K'",
    "'5%' LIKE '5!%' ESCAPE '!'",
    "ñ$_1 = andes",
  ],
  ...[
    "absent IS NULL",
    "nothing IS NULL",
    "constructor IS NULL",
    "raw IS NOT NULL",
    "absent = 1 OR fragile",
    "fragile OR city = 'Bonn' AND FALSE",
    "fragile = TRUE",
  ],
  ...[
    "JMSPriority = 7",
    "JMSType = 'parcel'",
    "JMSCorrelationID = 'c/9'",
    "JMSMessageID = 'ID:test-1'",
    "JMSTimestamp = 1234",
    "JMSXGroupID = 'g'",
  ],
  ...["JMSDeliveryMode = 'NON_PERSISTENT'", "JMSXUserID IS NULL", "\tcount\r\n=\f7 "],
])("%s is true", (selector) => expect(truth(selector, parcel)).toBe(true));

test.each([
  ...[
    "huge = 9007199254740992",
    "code = 10",
    "code <> 10",
    "fragile = 'true'",
    "city > count",
    "city > quoted",
    "count LIKE '7'",
    "count NOT LIKE '8'",
    "count IN ('7')",
  ],
  ...[
    "count BETWEEN 9 AND 1",
    "absent = 1 AND FALSE",
    "city LIKE 'K.ln'",
    "raw = raw",
    "City IS NOT NULL",
    "count BETWEEN absent AND 6",
  ],
])("%s is false", (selector) => expect(truth(selector, parcel)).toBe(false));

test.each([
  ...[
    "absent",
    "absent = absent",
    "absent <> 1",
    "absent + 1 > 0",
    "absent IN ('a')",
    "absent NOT IN ('a')",
    "absent LIKE '%'",
    "absent NOT BETWEEN 1 AND 2",
  ],
  ...["absent = 1 AND TRUE", "absent = 1 OR FALSE", "count / 0 = 1", "city + 1 = 1", "city"],
])("%s is unknown", (selector) => expect(truth(selector, parcel)).toBe(null));

test.each([
  ["a = 'x", 5, /no closing quote/],
  ["a = 'x''", 5, /no closing quote/],
  ['a = "x"', 5, /single quotes/],
  ["(a = 1", 7, /expected \)/],
  ["a = 1 AND", 10, /expected a name or a value/],
  ["a = 1 && b", 7, /write AND/],
  ["a != 1", 3, /write <>/],
  ["a = NULL", 5, /IS NULL/],
  ["a IN ()", 7, /expected a string/],
  ["a IN (1)", 7, /expected a string/],
  ["a LIKE 'x' ESCAPE ''", 19, /one character/],
  ["a LIKE 'x!' ESCAPE '!'", 8, /ends in its escape/],
  ["a IS 'x'", 6, /expected NULL/],
  ["a + 1", 1, /expected a condition/],
  ["a > 'x'", 5, /expected a number/],
  ["a = 1 = 2", 7, /expected AND, OR or the end/],
  ["a = 9223372036854775808", 5, /out of range/],
  ["a = 09", 5, /not a number/],
  ["'😀' = 1x", 7, /not a number/],
  ["JMSRedelivered", 1, /only headers/],
  [`${"(".repeat(5000)}a`, 102, /deeper than 100/],
  [`${"NOT ".repeat(3000)}a`, 405, /deeper than 100/],
  ["a".repeat(20_000), 16_385, /longer than/],
])("a syntax error gives its position and cause (%#)", (selector, position, cause) => {
  expect(() => compileSelector(selector)).toThrow(new RegExp(`position ${position},.*${cause.source}`, "s"));
});

test("an empty selector selects all, and a long flat one does not overflow the stack", () => {
  expect(compileSelector(" ")).toBeUndefined();
  expect(truth(`${"1+".repeat(8000)}count=8007`, parcel)).toBe(true);
});

test("generated selectors agree with a direct evaluation, with only the brackets that precedence needs", () => {
  const [or, and, not, compare, add, multiply, atom] = [1, 2, 3, 4, 5, 6, 7];
  const within = (node, level) => (node.level < level ? `(${node.text})` : node.text);
  const binary = (level, sign, left, right, value) => ({
    level,
    text: `${within(left, level)} ${sign} ${within(right, level + 1)}`,
    value,
  });
  const strict = (left, right, operate) =>
    left.value === null || right.value === null ? null : operate(left.value, right.value);
  const sums = {
    "+": (a, b) => a + b,
    "-": (a, b) => a - b,
    "*": (a, b) => a * b,
    "/": (a, b) => (b === 0n ? null : a / b),
  };
  const orders = { "=": (a, b) => a === b, "<>": (a, b) => a !== b, "<": (a, b) => a < b, ">=": (a, b) => a >= b };
  const leaves = (values) =>
    fc.constantFrom(...Object.entries(values).map(([text, value]) => ({ level: atom, text, value })));
  const { condition } = fc.letrec((tie) => ({
    number: fc.oneof(
      { maxDepth: 3 },
      leaves({ count: 7n, tiny: -3n, huge: 2n ** 53n + 1n, absent: null, "0": 0n, "2": 2n, "-5": -5n }),
      fc.tuple(fc.constantFrom(...Object.keys(sums)), tie("number"), tie("number")).map(([sign, left, right]) => {
        const value = strict(left, right, sums[sign]);
        return binary(
          "+-".includes(sign) ? add : multiply,
          sign,
          left,
          right,
          value === null ? null : BigInt.asIntN(64, value),
        );
      }),
    ),
    condition: fc.oneof(
      { maxDepth: 4 },
      leaves({ fragile: true, false: false, absent: null }),
      fc
        .tuple(fc.constantFrom(...Object.keys(orders)), tie("number"), tie("number"))
        .map(([sign, left, right]) => binary(compare, sign, left, right, strict(left, right, orders[sign]))),
      tie("condition").map((inner) => ({
        level: not,
        text: `NOT ${within(inner, not)}`,
        value: inner.value === null ? null : !inner.value,
      })),
      fc.tuple(fc.boolean(), tie("condition"), tie("condition")).map(([isOr, left, right]) => {
        const values = [left.value, right.value];
        return binary(
          isOr ? or : and,
          isOr ? "OR" : "and",
          left,
          right,
          values.includes(isOr) ? isOr : values.includes(null) ? null : !isOr,
        );
      }),
    ),
  }));
  fc.assert(
    fc.property(condition, ({ text, value }) => truth(text, parcel) === value),
    { numRuns: 3000 },
  );
});

test("any text either compiles and runs, or is refused as an invalid selector", () => {
  const fragment = fc.constantFrom(
    ..."()'+-*/<>=,. 019exL_%",
    "count",
    "city",
    " NOT ",
    " AND ",
    " IN ",
    " LIKE ",
    " BETWEEN ",
    " IS ",
    "NULL",
    "'a'",
    " ESCAPE ",
  );
  fc.assert(
    fc.property(
      fc.oneof(
        fc.string({ unit: "binary" }),
        fc.array(fragment).map((parts) => parts.join("")),
      ),
      (source) => {
        try {
          return typeof (compileSelector(source)?.matches(parcel) ?? true) === "boolean";
        } catch (error) {
          return error.code === "INVALID_SELECTOR";
        }
      },
    ),
    { numRuns: 10_000 },
  );
});

test("LIKE agrees with a regular expression", () => {
  const text = (...units) => fc.string({ unit: fc.constantFrom(...units), maxLength: 8 });
  fc.assert(
    fc.property(
      text("a", "b", "%", "_", "😀"),
      text("a", "b", "\n", "😀"),
      fc.constantFrom("", "c".repeat(29)),
      (pattern, value, lead) => {
        const expression = new RegExp(`^${lead}${pattern.replaceAll("%", ".*").replaceAll("_", ".")}$`, "su");
        return compileLike(lead + pattern, undefined)?.(lead + value) === expression.test(lead + value);
      },
    ),
    { numRuns: 5000 },
  );
});

test("LIKE ends on a pattern that would make a backtracking matcher run for ever", () => {
  expect(compileLike(`${"%a".repeat(500)}%b`, undefined)?.("a".repeat(60_000))).toBe(false);
});

test("an index of selectors finds each match once, and nothing else", () => {
  const name = fc.constantFrom("a", "b", "JMSPriority");
  const literal = fc.constantFrom("'x'", "'7'", "7", "7.0", "-1", "0", "-0.0", "9007199254740993", "TRUE");
  const { selector } = fc.letrec((tie) => ({
    selector: fc.oneof(
      { maxDepth: 3 },
      fc.tuple(name, fc.constantFrom("=", "=", "<>"), literal).map((words) => words.join(" ")),
      fc.tuple(literal, name).map((sides) => sides.join(" = ")),
      fc
        .tuple(name, fc.constantFrom("IN ('x', '7')", "NOT IN ('x')", "= b", "IS NULL"))
        .map((words) => words.join(" ")),
      fc.tuple(tie("selector"), fc.constantFrom("AND", "OR"), tie("selector")).map((words) => `(${words.join(" ")})`),
      tie("selector").chain((inner) => fc.constantFrom(`NOT ${inner}`, `(${inner}) = FALSE`)),
    ),
  }));
  const value = fc.constantFrom("x", "7", 7, 7n, jms.double(7), -1, 0, 2 ** 53, 9007199254740993n, true);
  const properties = fc.record({ a: value, b: value }, { requiredKeys: [], noNullPrototype: true });
  fc.assert(
    fc.property(fc.array(selector, { minLength: 8 }), properties, (sources, given) => {
      const items = sources.map((source: string, place) => ({ place, selector: compileSelector(source) }));
      const [subject, found] = [subjectOf(given), []];
      new SelectorIndex(items, 100).visitMatches(subject, ({ place }) => found.push(place));
      const expected = items.filter((item) => item.selector.matches(subject)).map(({ place }) => place);
      expect(found.sort((left, right) => left - right)).toEqual(expected);
    }),
    { numRuns: 500 },
  );
});

test("an index tries a message only on the selectors that ask for its value", () => {
  const sources = Array.from({ length: 1000 }, (_, index) => `total > 5 AND (id = ${index} OR id = ${-1 - index})`);
  const items = [...sources, "total < 3"].map((source) => ({ selector: compileSelector(source) }));
  expect(new SelectorIndex(items, 100).triesMax).toBe(2);
});
