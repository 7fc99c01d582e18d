import { parseDuration } from "../../../lib/config/duration.js";
import { invalidArgument, quote } from "../../../lib/errors/relais-error.js";
import { holdMsMax, messagesMax, waitMsMax } from "../timed-hold.js";
import type { OperationName } from "./endpoints.js";

export const streamPrefetchMax = 10_000;

function within(name: string, value: number, min: number, max: number, range: string): number {
  if (value >= min && value <= max) return value;
  throw invalidArgument(`The parameter ${name} must be ${range}.`);
}

const count = (name: string, text: string, max: number): number =>
  within(name, /^\d+$/.test(text) ? Number(text) : 0, 1, max, `a whole number from 1 to ${max}`);

const readers = {
  wait: (text: string) => within("wait", parseDuration(text), 0, waitMsMax, "at most 5m"),
  hold: (text: string) => within("hold", parseDuration(text), 1, holdMsMax, "from 1ms to 12h"),
  selector: (text: string) => text,
  max: (text: string) => count("max", text, messagesMax),
  prefetch: (text: string) => count("prefetch", text, streamPrefetchMax),
  ack(text: string) {
    if (text === "auto" || text === "client") return text;
    throw invalidArgument(`The parameter ack must be auto or client, and not ${quote(text)}.`);
  },
};

export type Query = { [Name in keyof typeof readers]?: ReturnType<(typeof readers)[Name]> };

export const parametersOf: Partial<Record<OperationName, readonly (keyof Query)[]>> = {
  receive: ["wait", "hold", "selector"],
  receiveBatch: ["max", "wait", "hold", "selector"],
  events: ["selector", "ack", "prefetch"],
};

/** An unknown name is refused, since a misspelt selector would take the wrong messages. */
export function parseQuery(query: string, operation: OperationName): Query {
  if (query === "") return {};
  const known = parametersOf[operation] ?? [];
  const parsed: Record<string, unknown> = {};
  // URLSearchParams would turn a broken escape into other text.
  decodePart(query);
  for (const [given, text] of new URLSearchParams(query)) {
    const name = known.find((each) => each === given);
    if (name === undefined)
      throw invalidArgument(`There is no parameter ${quote(given)} here. This takes ${known.join(", ") || "none"}.`);
    if (name in parsed) throw invalidArgument(`The parameter ${name} is given twice.`);
    parsed[name] = readers[name](text);
  }
  return parsed;
}

export function decodePart(part: string): string {
  try {
    return decodeURIComponent(part);
  } catch {
    throw invalidArgument(`${quote(part)} is not percent-encoded UTF-8. Write a "%" as "%25".`);
  }
}
