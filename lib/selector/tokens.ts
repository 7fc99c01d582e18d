import { quote, RelaisError } from "../errors/relais-error.js";

/** A Java long is a bigint, and a float or double a number. */
export type SelectorValue = boolean | string | bigint | number | null;

export interface Token {
  readonly kind: "literal" | "name" | "keyword" | "symbol" | "end";
  /** A keyword's is in upper case. */
  readonly text: string;
  readonly value?: SelectorValue;
  readonly offset: number;
}

const keywords = new Set(["NOT", "AND", "OR", "BETWEEN", "LIKE", "IN", "IS", "ESCAPE", "NULL", "TRUE", "FALSE"]);
const space = /[ \t\f\r\n]*/y;
const name = /[\p{L}\p{Nl}\p{Sc}\p{Pc}][\p{L}\p{Nl}\p{Sc}\p{Pc}\p{Nd}\p{Mn}\p{Mc}]*/uy;
const symbol = /<>|<=|>=|[=<>+\-*/(),]/y;
const string = /'[^']*(?:''[^']*)*'(?!')/y;
/** All that could be meant as one number, so that "1x" is an error and not two tokens. */
const numeral = /0x\w*|\.?\d(?:e[+-]|[\w.])*/iy;
const integer = /^(0x[0-9a-f]+|0b[01]+|0[0-7]*|[1-9]\d*)l?$/i;
const decimal = /^(?:(?:\d+\.\d*|\.\d+)(?:e[+-]?\d+)?[fd]?|\d+e[+-]?\d+[fd]?|\d+[fd])$/i;
const hints: Record<string, string> = {
  "'": "the string has no closing quote",
  '"': "a string stands in single quotes",
  "&": "write AND",
  "|": "write OR",
  "!": "write <> or NOT",
};

export function invalidSelector(source: string, offset: number, cause: string): RelaisError {
  const position = Array.from(source.slice(0, offset)).length + 1;
  const place = offset < source.length ? `at ${quote(source.slice(offset, offset + 20))}` : "at its end";
  return new RelaisError("INVALID_SELECTOR", `The selector is invalid at position ${position}, ${place}: ${cause}.`);
}

export function tokenize(source: string): Token[] {
  const tokens: Token[] = [];
  let offset = 0;
  const match = (pattern: RegExp): string | undefined => {
    pattern.lastIndex = offset;
    return pattern.exec(source)?.[0];
  };
  const next = (): Token => {
    const [word, number, quoted, sign] = [name, numeral, string, symbol].map(match);
    if (word !== undefined) {
      // Upper-casing would turn some other letters into these.
      const keyword = /^[a-z]+$/i.test(word) && keywords.has(word.toUpperCase());
      return keyword ? { kind: "keyword", text: word.toUpperCase(), offset } : { kind: "name", text: word, offset };
    }
    if (number !== undefined)
      return { kind: "literal", text: number, value: parseNumber(source, offset, number), offset };
    if (quoted !== undefined)
      return { kind: "literal", text: quoted, value: quoted.slice(1, -1).replaceAll("''", "'"), offset };
    if (sign !== undefined) return { kind: "symbol", text: sign, offset };
    // It may be invisible, as the no-break spaces in text from a web page are.
    const code = (source.codePointAt(offset) as number).toString(16).toUpperCase().padStart(4, "0");
    throw invalidSelector(source, offset, hints[source[offset] as string] ?? `the character U+${code} has no meaning`);
  };
  for (offset += match(space)?.length ?? 0; offset < source.length; offset += match(space)?.length ?? 0) {
    tokens.push(next());
    offset += (tokens.at(-1) as Token).text.length;
  }
  return [...tokens, { kind: "end", text: "", offset }];
}

/** As in Java. 2^63 passes here, since it is valid after a minus sign. */
function parseNumber(source: string, offset: number, written: string): bigint | number {
  const separators = /^0x/i.test(written) ? /(?<=[\da-f])_+(?=[\da-f])/gi : /(?<=\d)_+(?=\d)/g;
  const text = written.replace(separators, "");
  const digits = integer.exec(text)?.[1];
  if (digits !== undefined) {
    const value = BigInt(/^0\d/.test(digits) ? `0o${digits}` : digits);
    const isBitPattern = digits.startsWith("0");
    if (value <= (isBitPattern ? 2n ** 64n - 1n : 2n ** 63n)) return isBitPattern ? BigInt.asIntN(64, value) : value;
  } else if (decimal.test(text)) {
    const value = /f$/i.test(text) ? Math.fround(Number.parseFloat(text)) : Number.parseFloat(text);
    if (Number.isFinite(value)) return value;
  } else throw invalidSelector(source, offset, "this is not a number");
  throw invalidSelector(source, offset, "the number is out of range");
}
