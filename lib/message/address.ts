import { quote, RelaisError } from "../errors/relais-error.js";

const nameBytesMax = 255;
const strayCharacter = /[^\p{L}\p{M}\p{N}_.-]/u;
/** The broker makes these names, with the shard in them. */
const temporaryWord = /^\$temp-(\d{1,9})-[\w-]+(?=\.|$)/;
export const deadLetterSuffix = ".dlq";

export interface Address {
  readonly kind: "queue" | "topic" | "subscription";
  readonly name: string;
}

/** Wildcards are allowed only in what a consumer names. */
export function parseAddress(address: string, wildcards = false): Address {
  const invalid = (cause: string): RelaisError =>
    new RelaisError("INVALID_ADDRESS", `${quote(String(address))} is not an address: ${cause}.`);
  if (typeof address !== "string") throw invalid('it must be a string such as "queue:orders"');

  const colon = address.indexOf(":");
  const kind = colon < 0 ? "queue" : address.slice(0, colon);
  if (kind !== "queue" && kind !== "topic" && kind !== "subscription") {
    throw invalid('before a colon must stand "queue", "topic" or "subscription"');
  }
  // Keyboards and file systems differ in how they compose accents, and both forms must reach one queue.
  const name = address.slice(colon + 1).normalize("NFC");
  const fault =
    name === ""
      ? "the name is empty"
      : kind === "subscription"
        ? subscriptionFault(name)
        : nameFault(kind, name, wildcards);
  if (fault !== undefined) throw invalid(fault);
  if (kind !== "topic" && name.endsWith(deadLetterSuffix.repeat(2)))
    throw invalid("dead letters have no dead letters of their own");
  return { kind, name };
}

function subscriptionFault(name: string): string | undefined {
  return name.length > 8 * nameBytesMax ? "the name is too long" : undefined;
}

function nameFault(kind: "queue" | "topic", name: string, wildcards: boolean): string | undefined {
  const base = kind === "queue" ? withoutDeadLetterSuffix(name) : name;
  if (Buffer.byteLength(base) > nameBytesMax) return `the name is longer than ${nameBytesMax} bytes`;
  const words = base.replace(temporaryWord, "temporary").split(".");
  for (const [index, word] of words.entries()) {
    if (word === "") return "a dot must stand between two words";
    if (kind === "topic" && (word === "*" || word === ">")) {
      if (!wildcards) return "only a consumer can use wildcards";
      if (index === 0) return "the first word of a topic cannot be a wildcard";
      if (word === ">" && index < words.length - 1) return '">" must be the last word';
      continue;
    }
    const stray = strayCharacter.exec(word)?.[0];
    if (stray !== undefined) return `a name may have letters, digits, "_", "-" and ".", but not ${quote(stray)}`;
  }
  return undefined;
}

export function formatAddress({ kind, name }: Address): string {
  return `${kind}:${name}`;
}

export function withoutDeadLetterSuffix(text: string): string {
  return text.endsWith(deadLetterSuffix) ? text.slice(0, -deadLetterSuffix.length) : text;
}

/** The destination in the catalog: a queue with its dead letters, or all topics with one first word. */
export function rootOf({ kind, name }: Address): string {
  return `${kind}:${kind === "topic" ? name.split(".", 1)[0] : withoutDeadLetterSuffix(name)}`;
}

export function temporaryName(shard: number, unique: string): string {
  return `$temp-${shard}-${unique}`;
}

export function temporaryShard({ kind, name }: Address): number | undefined {
  const shard = kind === "subscription" || name[0] !== "$" ? undefined : temporaryWord.exec(name)?.[1];
  return shard === undefined ? undefined : Number(shard);
}

/** JMS allows any text in these two, so whatever could be taken for a separator is escaped. */
export function subscriptionAddress(clientId: string, name: string): string {
  const escaped = (text: string): string =>
    text.normalize("NFC").replace(/[%/]|\.(?=dlq$)/g, (sign) => `%${sign.charCodeAt(0).toString(16).toUpperCase()}`);
  return `subscription:${clientId === "" ? "" : `${escaped(clientId)}/`}${escaped(name)}`;
}

/** Each batch names its address anew. */
const recentlySentTo = new Map<string, Address>();
const recentMax = 4096;

export function parseSendAddress(address: string): Address {
  const known = recentlySentTo.get(address);
  if (known !== undefined) return known;
  const parsed = parseAddress(address);
  if (parsed.kind === "subscription")
    throw new RelaisError("INVALID_ADDRESS", `Nothing can be sent to ${quote(address)}. Send to its topic.`);
  if (recentlySentTo.size >= recentMax) recentlySentTo.clear();
  recentlySentTo.set(address, parsed);
  return parsed;
}

/** For an address in its full form. */
export function isTemporary(address: string): boolean {
  return /^(queue|topic):\$/.test(address);
}
