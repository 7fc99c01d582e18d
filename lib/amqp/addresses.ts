// AMQP's address is a bare name. A terminus's capability or a message's annotation says whether it is a topic's.
import type { Value } from "../../gen/relais/v1/message.js";
import { isTemporary } from "../message/address.js";
import { contentOf } from "./values.js";

const prefixed = /^(queue|topic|subscription):(?:\/\/)?/;
/** By their number in x-opt-jms-dest and x-opt-jms-reply-to. */
const capabilities = ["queue", "topic", "temporary-queue", "temporary-topic"];

/** A prefix has the last word. The result is not checked. */
export function toAddress(name: string, isTopic: boolean): string {
  if (!name.includes(":") || !prefixed.test(name)) return (isTopic ? "topic:" : "queue:") + name;
  return name.replace(prefixed, "$1:");
}

export function nameOf(address: string): string {
  return address.slice(address.indexOf(":") + 1);
}

/** A name that means this address even without a capability. */
export function portableNameOf(address: string): string {
  return address.startsWith("queue:") ? nameOf(address) : address;
}

export function isTopic(address: string): boolean {
  return address.startsWith("topic:");
}

export function hasTopicCapability(given: readonly string[] = []): boolean {
  return given.includes("topic") || given.includes("temporary-topic");
}

export function marksTopic(annotation: Value | undefined): boolean {
  return (contentOf("int8", annotation) ?? 0) % 2 === 1;
}

export function jmsTypeOf(address: string): number {
  return Number(isTopic(address)) + 2 * Number(isTemporary(address));
}

export function capabilityOf(address: string): string {
  return capabilities[jmsTypeOf(address)] as string;
}
