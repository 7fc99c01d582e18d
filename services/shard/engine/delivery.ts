import type { Span } from "../../../gen/relais/internal/v1/journal.js";
import type { Run } from "../../../gen/relais/v1/run.js";
import { KiB, MiB } from "../../../lib/message/limits.js";
import { type Chunk, waiting } from "../state/chunk.js";
import type { Consumer } from "./consumer.js";
import { expire, mustBeTriedAlone } from "./failures.js";
import { addToExtents, addToSpans, type Extent, type Step } from "./step.js";

/** Small enough that the consumer works on one delivery while the next is on its way. */
const deliveryBytesMax = 512 * KiB;
/** A timed hold gets only one delivery. */
const timedHoldBytesMax = MiB;
const deliveryMessagesMax = 8192;

type Take = (chunk: Chunk, slot: number) => boolean;

/** Gives a consumer up to `countMax` messages in one delivery. Returns what that cost in bytes, or 0 if it did nothing. */
export function deliver(step: Step, consumer: Consumer, countMax: number): number {
  const {
    queue,
    terms,
    audience: { departure },
  } = consumer;
  const bytesMax = terms.holdMs > 0 ? timedHoldBytesMax : deliveryBytesMax;
  const runs: Run[] = [];
  const extents: Extent[] = [];
  const expired: Span[] = [];
  let [count, bytes, passed] = [0, 0, 0];

  const take: Take = (chunk, slot) => {
    const size = chunk.sizes[slot] as number;
    // A message that is larger than the credit goes anyway, or it would never go.
    const full = count >= countMax || (count > 0 && bytes + size > bytesMax) || bytes >= consumer.creditBytes;
    if (full || consumer.alone || count + passed === deliveryMessagesMax) return false;
    if (departure?.claims(step, chunk, slot) && !(consumer.insisting && queue.isGroupOut(chunk, slot))) {
      queue.park(chunk, slot);
      passed++;
      return true;
    }
    if (chunk.isExpired(slot, step.nowMs)) {
      addToSpans(expired, chunk.firstSequence + slot);
      passed++;
    } else {
      if (chunk.crashes !== undefined && !consumer.insisting && mustBeTriedAlone(chunk, slot)) {
        if (consumer.heldCount > 0) return false;
        consumer.alone = true;
      }
      addToRuns(runs, chunk, slot, 1);
      addToExtents(extents, chunk, slot);
      count++;
      bytes += size;
    }
    queue.hold(chunk, slot, consumer);
    return true;
  };
  (consumer.filter ?? queue).offerReady(
    terms.batching ? (chunk, slot) => offerFollowUps(step, consumer, take) && take(chunk, slot) : take,
    consumer.reach,
  );
  offerFollowUps(step, consumer, take);

  expire(step, queue, expired);
  if (count > 0) {
    consumer.creditBytes -= bytes;
    consumer.creditMessages -= count;
    if (consumer.deadlineMs > 0) for (const run of runs) consumer.deliveries.push({ ...run });
    step.record({ $case: "delivered", value: { queueId: queue.id, spans: runs } });
    step.output(
      consumer.client,
      { $case: "delivery", value: { handle: terms.handle, runs, nowMs: step.nowMs, queueId: queue.id } },
      extents,
    );
  }
  // Passing over a message takes time too, and the caller's budget must run out on a mass of expired ones.
  return bytes + passed * 64;
}

/** Returns false if `take` declined one. */
function offerFollowUps(step: Step, consumer: Consumer, take: Take): boolean {
  const { queue, filter, followUps } = consumer;
  for (const group of followUps) {
    const sequence = group.holder === consumer ? group.after(group.lastOut) : undefined;
    const chunk = sequence === undefined ? undefined : queue.chunkOf(sequence);
    const slot = (sequence ?? 0) - (chunk?.firstSequence ?? 0);
    // Its turn comes again once the filter has judged it.
    if (filter !== undefined && (sequence ?? -1) >= filter.scanned) continue;
    // A group that is moving goes on here only for an app that will not settle its messages without more.
    if (chunk !== undefined && !consumer.insisting && consumer.audience.departure?.claims(step, chunk, slot)) continue;
    followUps.delete(group);
    if (chunk?.states[slot] !== waiting || filter?.matches(chunk, slot) === false || take(chunk, slot)) continue;
    followUps.add(group);
    return false;
  }
  return true;
}

/** `deliveries` is how many more than the message has had. */
export function addToRuns(runs: Run[], chunk: Chunk, slot: number, deliveries: number): void {
  const firstSequence = chunk.firstSequence + slot;
  const deliveryCount = Math.min((chunk.deliveryCounts[slot] as number) + deliveries, 0xffff_ffff);
  const expiresAtMs = chunk.expiryOf(slot);
  const dueAtMs = chunk.dueAtMs?.[slot] ?? 0;
  const priority = chunk.priorities[slot] as number;
  const label = chunk.labels?.[slot];
  const topic = label?.topic ?? "";
  const attempts = chunk.attempts?.[slot] || undefined;
  const inDoubt = chunk.begun?.[slot] === 1 || undefined;
  const last = runs[runs.length - 1];
  const continues =
    last !== undefined &&
    last.firstSequence + last.count === firstSequence &&
    last.deliveryCount === deliveryCount &&
    last.expiresAtMs === expiresAtMs &&
    last.dueAtMs === dueAtMs &&
    last.priority === priority &&
    last.topic === topic &&
    last.attempts === attempts &&
    last.inDoubt === inDoubt &&
    last.deadLetter === label?.deadLetter;
  if (continues) last.count++;
  else {
    const { persistent } = chunk.queue.policy;
    runs.push({
      firstSequence,
      count: 1,
      deliveryCount,
      expiresAtMs,
      dueAtMs,
      priority,
      persistent,
      topic,
      deadLetter: label?.deadLetter,
      attempts,
      inDoubt,
    });
  }
}
