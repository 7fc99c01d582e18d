import type { Consumer } from "./consumer.js";
import { fail } from "./failures.js";
import type { Step } from "./step.js";

/**
 * The deadline runs for a consumer's oldest message, from when that became the oldest, so a long prefetch alone does not
 * miss it. Returns true if the consumer is hung: it has missed the deadline, and let go of nothing else meanwhile.
 */
export function watchDeadline(step: Step, consumer: Consumer): boolean {
  const sequence = oldestHeld(consumer);
  if (sequence === undefined) return false;
  consumer.oldest ??= { sinceMs: step.steadyMs, letGoCount: consumer.letGoCount };
  if (consumer.deadlineMs === 0 || step.steadyMs - consumer.oldest.sinceMs < consumer.deadlineMs) return false;
  const isHung = consumer.oldest.letGoCount === consumer.letGoCount;
  // A consumer that is still stuck on one message has never seen the others.
  if (!isHung || (consumer.hungOn ?? sequence) === sequence)
    fail(step, consumer.queue, [{ firstSequence: sequence, count: 1 }], "deadline");
  consumer.hungOn = isHung ? (consumer.hungOn ?? sequence) : undefined;
  return isHung;
}

function oldestHeld(consumer: Consumer): number | undefined {
  const { deliveries, queue } = consumer;
  for (let run = deliveries.first; run !== undefined; run = deliveries.first) {
    for (; run.count > 0; run.count--, run.firstSequence++) {
      const chunk = queue.chunkOf(run.firstSequence);
      const slot = run.firstSequence - (chunk?.firstSequence ?? 0);
      if (chunk?.holders?.[slot] === consumer && chunk.deliveryCounts[slot] === run.deliveryCount)
        return run.firstSequence;
      consumer.oldest = undefined;
    }
    deliveries.shift();
  }
  return undefined;
}
