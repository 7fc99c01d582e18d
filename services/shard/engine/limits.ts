// Holds queues to their limits in messages and bytes.

import type { Span } from "../../../gen/relais/internal/v1/journal.js";
import { RelaisError } from "../../../lib/errors/relais-error.js";
import { deadLetterSuffix } from "../../../lib/message/address.js";
import { MiB } from "../../../lib/message/limits.js";
import { delayed, ready, slotsPerChunk, staged, waiting } from "../state/chunk.js";
import type { Queue } from "../state/queue.js";
import type { Intake } from "./intake.js";
import { addToSpans, type Step } from "./step.js";

/** A subscriber that is this far behind is not about to catch up, and holds the disk for nobody else. */
const nonDurableBytesMax = 256 * MiB;

/** It is closed when it falls behind. One that is handed over has its consumer elsewhere, who would not notice that. */
function isDisposable({ interest, isHandedOver }: Queue): boolean {
  return interest?.durable === false && !isHandedOver;
}

function bytesMaxOf(step: Step, { policy, interest }: Queue): number {
  return policy.bytesMax ?? Math.min(step.defaultBytesMax, interest?.durable === false ? nonDurableBytesMax : Infinity);
}

/** No setting can allow more than fits in the queue's share of the memory. */
function messagesMaxOf({ footprintMax }: Step, { policy, size, footprint }: Queue): number {
  return footprint > footprintMax
    ? Math.min(policy.messagesMax, Math.floor((size * footprintMax) / footprint))
    : policy.messagesMax;
}

function describeLimits(step: Step, queue: Queue): string {
  const messagesMax = messagesMaxOf(step, queue);
  const cause = messagesMax < queue.policy.messagesMax ? ", which is what its pod's memory allows," : "";
  return `${messagesMax} messages${cause} or ${bytesMaxOf(step, queue)} bytes`;
}

/** A non-durable subscriber is closed instead, since it must not have a silent gap. */
function dropsOldest({ policy, interest, outbox }: Queue): boolean {
  return policy.dropOldest === true && interest?.durable !== false && outbox === undefined;
}

export function queueFull(step: Step, queue: Queue): RelaisError {
  const { shard, address } = queue.outbox?.target ?? {};
  const name = address === undefined ? queue.address : `The outbox for ${address} on shard ${shard}`;
  const cause = `${name} is at its limit of ${describeLimits(step, queue)}, so the message was not stored.`;
  const remedy =
    address === undefined ? "Consume its messages, or raise its limits." : "That shard is full, or it or NATS is down.";
  return new RelaisError("QUEUE_FULL", `${cause} ${remedy}`);
}

/** What a publisher on another member must be told, if the subscription can take no more. */
export function whyFull(step: Step, subscription: Queue): string {
  const full = isDisposable(subscription)
    ? undefined
    : isFull(step, subscription)
      ? subscription
      : fullSinkOf(step, subscription);
  return full === undefined ? "" : queueFull(step, full).message;
}

export function isFull(step: Step, queue: Queue): boolean {
  return !dropsOldest(queue) && (queue.size >= messagesMaxOf(step, queue) || queue.bytes >= bytesMaxOf(step, queue));
}

export function fits(step: Step, queue: Queue, count: number, bytes: number): boolean {
  return queue.size + count <= messagesMaxOf(step, queue) && queue.bytes + bytes <= bytesMaxOf(step, queue);
}

/** The error for a non-durable subscriber that is past its limits. What may yet be rolled back does not count. */
export function fallenBehind(step: Step, queue: Queue): RelaisError | undefined {
  const [size, bytes] = [
    queue.size - (queue.counts[staged] as number),
    queue.bytes - (queue.byteCounts[staged] as number),
  ];
  if (!isDisposable(queue) || (size <= messagesMaxOf(step, queue) && bytes <= bytesMaxOf(step, queue)))
    return undefined;
  const cause = `The subscriber fell behind by more than ${describeLimits(step, queue)}, so it would have missed messages.`;
  return new RelaisError("SUBSCRIPTION_LOST", cause);
}

/** Refuses the first of the queue's messages that does not fit, and so all after it. */
export function checkRoom(step: Step, queue: Queue, spans: readonly Span[], intake: Intake): void {
  const { lastValueKey } = queue.policy;
  const [messagesMax, bytesMax] = [messagesMaxOf(step, queue), bytesMaxOf(step, queue)];
  const sink = fullSinkOf(step, queue);
  if (sink !== undefined) intake.refuseFrom(spans[0]?.firstSequence ?? Infinity, queueFull(step, sink));
  if (fits(step, queue, intake.count, intake.bodies.length)) return;

  const inTransaction = intake.store.transaction !== undefined;
  // These make room afterwards, so only what cannot be got rid of counts.
  const yields = dropsOldest(queue) || isDisposable(queue);
  if (isDisposable(queue) && !inTransaction) return;
  let [size, bytes] = yields
    ? [0, inTransaction ? (queue.byteCounts[staged] as number) : 0]
    : [queue.size, queue.bytes];
  for (const { firstSequence, count } of spans) {
    for (let index = firstSequence; index < firstSequence + count; index++) {
      const own = intake.store.sizes[index] as number;
      const replacedBytes =
        lastValueKey && !yields && !inTransaction ? queue.lastValueBytes(intake.envelopes[index]?.label) : 0;
      size += Number(!yields && replacedBytes === 0);
      bytes = yields && !inTransaction ? own : bytes + own - replacedBytes;
      if (size <= messagesMax && bytes <= bytesMax) continue;
      intake.refuseFrom(index, queueFull(step, queue));
      return;
    }
  }
}

/** Dead letters are never refused, so the sends that would lead to more of them are. */
function fullSinkOf(step: Step, queue: Queue): Queue | undefined {
  if (queue.holdsDeadLetters || queue.interest?.durable === false) return undefined;
  const { deadLetterQueue, expiryQueue } = queue.policy;
  for (const address of [deadLetterQueue?.address ?? queue.address + deadLetterSuffix, expiryQueue?.address ?? ""]) {
    const sink = step.state.queuesByAddress.get(address);
    if (sink !== undefined && isFull(step, sink)) return sink;
  }
  if (deadLetterQueue === undefined && expiryQueue === undefined) return undefined;
  return Array.from(queue.destination.exits).find((outbox) => isFull(step, outbox));
}

/** Call it when messages have appeared in a queue. Those that a consumer or a transaction holds are left out. */
export function trim(step: Step, queue: Queue): void {
  if (!dropsOldest(queue)) return;
  const free = (byState: number[]): number =>
    [ready, delayed, waiting].reduce((sum, state) => sum + (byState[state] as number), 0);
  let [excess, excessBytes] = [
    free(queue.counts) - messagesMaxOf(step, queue),
    free(queue.byteCounts) - bytesMaxOf(step, queue),
  ];
  const spans: Span[] = [];
  for (let chunk = queue.chunks.from(0); chunk && (excess > 0 || excessBytes > 0); chunk = queue.chunks.after(chunk)) {
    for (
      let slot = 0;
      chunk.liveCount > chunk.heldCount && slot < slotsPerChunk && (excess > 0 || excessBytes > 0);
      slot++
    ) {
      if (!chunk.isFree(slot)) continue;
      addToSpans(spans, chunk.firstSequence + slot);
      excess--;
      excessBytes -= chunk.sizes[slot] as number;
    }
  }
  if (spans.length > 0) step.record({ $case: "dropped", value: { queueId: queue.id, spans } });
}
