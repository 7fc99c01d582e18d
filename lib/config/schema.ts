// The parts from which the schemas of the configuration are made.

import { z } from "zod";
import { describe, quote, RelaisError } from "../errors/relais-error.js";
import { aKey } from "../errors/settings.js";
import { formatAddress, parseAddress, temporaryShard } from "../message/address.js";
import { durationMsMax } from "../message/limits.js";
import { parseDuration } from "./duration.js";
/** Text or a number, through one of the parsers that the command line uses too. */
export function parsed<Value>(expected: string, parse: (text: string) => Value): z.ZodType<Value> {
  return z.union([z.string(), z.number()], `it must be ${expected}`).transform((value, context) => {
    try {
      return parse(String(value));
    } catch (error) {
      context.addIssue(describe(error).replace(/\.$/, ""));
      return z.NEVER;
    }
  });
}

export function section<Shape extends z.ZodRawShape>(
  shape: Shape,
): z.ZodType<{ [Name in keyof Shape]?: z.output<Shape[Name]> }> {
  const error = (issue: z.core.$ZodRawIssue): string =>
    issue.code === "unrecognized_keys"
      ? `there is no setting ${issue.keys.map(quote).join(" or ")}; it takes ${Object.keys(shape).join(", ")}`
      : "it must be a mapping of settings";
  return z.strictObject(shape, { error }).partial() as z.ZodType<object>;
}

export const whole = (min: number, max: number): z.ZodType<number> => {
  const expected = `it must be a whole number from ${min} to ${max}`;
  return z.int(expected).min(min, expected).max(max, expected);
};
export const flag = z.boolean("it must be true or false");
export const key = z.string(`it must be ${aKey.expected}`).refine(aKey.accepts, `it must be ${aKey.expected}`);
export const duration = (minMs = 0, maxMs = durationMsMax): z.ZodType<number> =>
  parsed("a duration, such as 2s", parseDuration).refine(
    (ms) => ms >= minMs && ms <= maxMs,
    `it must be from ${minMs}ms to ${Math.floor(maxMs / 3_600_000)}h`,
  );
export const lastingQueue = parsed("the address of a queue", (text) => {
  const address = parseAddress(text);
  if (address.kind !== "queue" || temporaryShard(address) !== undefined)
    throw new Error("it must be the address of a queue");
  return formatAddress(address);
});

export function isMapping(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export function invalidConfig(path: readonly PropertyKey[], cause: string): RelaisError {
  const place =
    path.length === 0
      ? ""
      : ` at ${path.map((part) => (/^[\w-]+$/.test(String(part)) ? String(part) : quote(String(part)))).join(".")}`;
  return new RelaisError("INVALID_CONFIG", `The configuration is invalid${place}: ${cause}.`);
}

export function check<Value>(schema: z.ZodType<Value>, value: unknown, path: string[]): Value {
  const { data, error } = schema.safeParse(value, { reportInput: true });
  const issue = error?.issues[0];
  if (issue === undefined) return data as Value;
  const isQuoted = issue.code === "invalid_type" && issue.expected === "number" && typeof issue.input === "string";
  throw invalidConfig([...path, ...issue.path], issue.message + (isQuoted ? ", and not text or in quotes" : ""));
}

/** In YAML a key with nothing after it is null, which here means that it is not set. */
export function withoutNulls(value: unknown, depth = 2): unknown {
  if (!isMapping(value) || depth === 0) return value;
  const entries = Object.entries(value).filter(([, inner]) => inner !== null);
  return Object.fromEntries(entries.map(([name, inner]) => [name, withoutNulls(inner, depth - 1)]));
}
