import type { Want } from "../../../../gen/relais/internal/v1/bus.js";
import { prefetchMax } from "../../../../lib/message/limits.js";
import type { Audience } from "../audience.js";
import type { Consumer } from "../consumer.js";
import type { Step } from "../step.js";

export interface Demand {
  readonly wants: Want[];
  /** When a consumer that waits will have waited long enough. */
  readonly growsAtMs: number;
}

/**
 * What the consumers at home on a member would take, beyond what it has for them. A consumer sits out the time
 * threshold once only, so that a steady stream from another member does not pay it again.
 */
export function demandOf({ steadyMs }: Step, { queue, waiting }: Audience): Demand {
  const { policy } = queue;
  const bySelector = new Map<string, { consumers: Consumer[]; unmet: number }>();
  for (const consumer of policy.deliveryPaused ? [] : waiting) {
    const { room, reach, terms } = consumer;
    if (room <= 0 || reach !== "all" || terms.holdMs > 0) continue;
    const rivals = bySelector.get(terms.selector) ?? { consumers: [], unmet: -supplyFor(consumer) };
    bySelector.set(terms.selector, rivals);
    rivals.consumers.push(consumer);
    rivals.unmet += room;
  }
  const hungry = Array.from(bySelector).filter(([, { unmet }]) => unmet > 0);
  const areMany = hungry.reduce((sum, [, { consumers }]) => sum + consumers.length, 0) >= policy.consumerThreshold;
  const wants: Want[] = [];
  let growsAtMs = Infinity;
  for (const [selector, { consumers, unmet }] of hungry) {
    let sinceMs = steadyMs;
    for (const consumer of consumers) {
      consumer.unmetSinceMs ??= steadyMs;
      sinceMs = Math.min(sinceMs, consumer.unmetSinceMs);
    }
    const dueAtMs = sinceMs + policy.timeThresholdMs;
    if (areMany || dueAtMs <= steadyMs)
      wants.push({ selector, messages: Math.min(unmet, prefetchMax), consumers: consumers.length });
    else growsAtMs = Math.min(growsAtMs, dueAtMs);
  }
  return { wants, growsAtMs };
}

/** At least as many as the member has for the consumer. */
function supplyFor({ filter, queue }: Consumer): number {
  return filter === undefined ? queue.readyCount : filter.countFor("all") + queue.nextSequence - filter.scanned;
}
