// What a receiving link's source asks for.

import type { FeedOptions } from "../../../client/conversation/feed.js";
import type { ValuePair } from "../../../gen/relais/v1/message.js";
import { hasTopicCapability, isTopic, toAddress } from "../../../lib/amqp/addresses.js";
import type { Source } from "../../../lib/amqp/performatives.js";
import { contentOf } from "../../../lib/amqp/values.js";
import { RelaisError } from "../../../lib/errors/relais-error.js";

const selectorDescriptors: unknown[] = [0x468c_0000_0004n, "apache.org:selector-filter:string"];
const noLocalDescriptors: unknown[] = [0x468c_0000_0003n, "apache.org:no-local-filter:list"];

export interface Filters {
  readonly selector: string;
  readonly noLocal: boolean;
  /** The answer names only those that are in force. */
  readonly filter: ValuePair[] | undefined;
}

export function addressOf({ address = "", capabilities }: Source): string {
  return toAddress(address, hasTopicCapability(capabilities));
}

/** Durable subscribers ask for copies too. */
export function isBrowsing(source: Source | undefined): boolean {
  return source?.distributionMode === "copy" && !source.dynamic && !isTopic(addressOf(source));
}

export function filtersOf(source: Source, address: string): Filters {
  const [selectors, filter]: [string[], ValuePair[]] = [[], []];
  let noLocal = false;
  for (const pair of source.filter ?? []) {
    const described = contentOf("described", pair.value);
    const descriptor = described?.descriptor?.kind?.value;
    if (selectorDescriptors.includes(descriptor)) {
      const selector = contentOf("string", described?.value);
      if (selector === undefined) throw new RelaisError("INVALID_SELECTOR", "A selector filter must hold a string.");
      if (selector.trim() !== "") selectors.push(selector);
    } else if (noLocalDescriptors.includes(descriptor) && isTopic(address)) noLocal = true;
    else continue;
    filter.push(pair);
  }
  if (selectors.length > 1) throw new RelaisError("INVALID_SELECTOR", "A link can have only one selector.");
  return { selector: selectors[0] ?? "", noLocal, filter: filter.length > 0 ? filter : undefined };
}

/** The links of one shared subscription differ in what follows a bar. */
export function subscriptionNameOf(linkName: string): string {
  return linkName.split("|", 1)[0] as string;
}

export function subscriptionOf(linkName: string, source: Source, address: string): FeedOptions {
  const { capabilities = [] } = source;
  const [durable, shared] = [Boolean(source.durable) && !source.dynamic, capabilities.includes("shared")];
  if (!isTopic(address) || !(durable || shared)) return {};
  return { subscription: subscriptionNameOf(linkName), durable, shared, global: capabilities.includes("global") };
}
