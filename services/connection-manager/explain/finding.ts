import type { Finding } from "../../../gen/relais/v1/operations.js";

/** The most pressing first. */
export const causes = [
  "shard-unavailable",
  "disk-full",
  "link-down",
  "paused",
  "connector-unowned",
  "connector-stopped",
  "connector-failing",
  "no-consumer",
  "consumer-stopped",
  "consumer-stuck",
  "failing",
  "no-match",
  "searching",
  "group-blocked",
  "full",
  "falling-behind",
  "discarding",
  "in-transaction",
  "delayed",
  "few-replicas",
  "no-subscription",
  "dead-letters",
  "flowing",
  "empty",
] as const;

export function finding(cause: (typeof causes)[number], address: string, text: string, advice = ""): Finding {
  return { cause, address, text, advice };
}

export function counted(count: number, noun: string): string {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/** For a command that people copy. Apps choose the names of subscriptions and connections. */
export function shellWord(text: string): string {
  return /^[\w:./@%-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

/** The word for commands that pause or set up. Topics and their subscriptions go by the topic's first word. */
export function managedAs(address: string, topic = ""): string {
  const pattern = address.startsWith("topic:") ? address : topic;
  return shellWord(pattern.split(".")[0] || address);
}
