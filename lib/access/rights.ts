import { quote, RelaisError } from "../errors/relais-error.js";
import { deadLetterSuffix, parseAddress } from "../message/address.js";

export const rightNames = ["send", "consume", "create", "administer"] as const;
export type Right = (typeof rightNames)[number];
/** Address patterns for each. `administer` includes the others. */
export type Rights = Readonly<Record<Right, readonly string[]>>;

/** Every address, and the broker itself. */
export const everything = ">";

/** Gives it in its full form. Unlike in a subscription, queues have wildcards too, and so can the first word. */
export function parsePattern(text: string): string {
  if (text === everything) return text;
  const [, kind = "queue", name = ""] = /^(?:(queue|topic):)?(.*)$/s.exec(text.normalize("NFC")) ?? [];
  const words = name.split(".");
  const literal = words.map((word, index) =>
    word === "*" || (word === ">" && index === words.length - 1) ? "x" : word,
  );
  try {
    parseAddress(`${kind}:${literal.join(".")}`);
  } catch {
    throw new RelaisError(
      "INVALID_ARGUMENT",
      `${quote(text)} is not a pattern, such as queue:orders, queue:orders.*, topic:prices.> or >.`,
    );
  }
  return `${kind}:${name}`;
}

/** Whether one pattern matches all that the address does, which may have wildcards itself. */
export function covers(patterns: readonly string[], address: string): boolean {
  if (patterns.length === 0) return false;
  if (patterns.includes(everything) || patterns.includes(address)) return true;
  const words = wordsOf(address);
  return patterns.some((pattern) => {
    const wanted = wordsOf(pattern);
    const isOpenEnded = wanted.at(-1) === ">";
    if (isOpenEnded ? words.length < wanted.length : words.length !== wanted.length) return false;
    return wanted.every(
      (word, index) => word === ">" || word === words[index] || (word === "*" && words[index] !== ">"),
    );
  });
}

/** Whether a pattern matches any address of a destination: a queue with its dead letters, or the topics of a first word. */
export function touches(patterns: readonly string[], root: string): boolean {
  const [kind, first] = wordsOf(root);
  if (kind !== "topic") return covers(patterns, root) || covers(patterns, root + deadLetterSuffix);
  return (
    covers(patterns, root) ||
    patterns.map(wordsOf).some(([own, word]) => own === kind && (word === first || word === "*"))
  );
}

/** Whether the patterns match all addresses of a destination that its settings affect. */
export function coversAll(patterns: readonly string[], address: string): boolean {
  return covers(patterns, address.startsWith("topic:") ? `${address}.>` : address);
}

/** What one user owns is told from another's by this, at the start of its connection ids. */
export function ownerPrefix(user: string): string {
  return user === "" ? "" : `${user}/`;
}

export function denied(user: string, deed: string): RelaisError {
  return new RelaisError("PERMISSION_DENIED", `The user ${user} may not ${deed}.`);
}

/** With its kind as the first. */
function wordsOf(address: string): string[] {
  return address.replace(":", ".").split(".");
}
