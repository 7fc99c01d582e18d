import type { Run } from "../../../gen/relais/v1/run.js";
import { ready, waiting } from "../state/chunk.js";
import type { Consumer } from "./consumer.js";

/** Lets a consumer hold again what it had from an earlier primary, unless that has been delivered since. Nothing is sent. */
export function reclaim(consumer: Consumer, runs: readonly Run[]): void {
  const { queue } = consumer;
  for (const run of runs) {
    queue.visit([run], (chunk, slot) => {
      const group = queue.groups?.get(chunk.labels?.[slot]?.group ?? "");
      const isNextOfGroup = group?.holder === consumer && group.after(group.lastOut) === chunk.firstSequence + slot;
      const isFree = chunk.states[slot] === ready || (chunk.states[slot] === waiting && isNextOfGroup);
      if (isFree && chunk.deliveryCounts[slot] === run.deliveryCount) queue.hold(chunk, slot, consumer);
    });
    if (consumer.deadlineMs > 0) consumer.deliveries.push({ ...run });
  }
}
