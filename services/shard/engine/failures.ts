import type { Place, Span } from "../../../gen/relais/internal/v1/journal.js";
import { durationMsMax } from "../../../lib/message/limits.js";
import { type Chunk, superseded } from "../state/chunk.js";
import { attemptsAfterFailure } from "../state/message-records.js";
import { retryDelayMs } from "../state/policy.js";
import type { Queue } from "../state/queue.js";
import { ownDeadLetters } from "./queues.js";
import { addToSpans, addToSpansOf, type Step } from "./step.js";
import { transfer } from "./transfer.js";

export type Reason = "nack" | "rollback" | "crash" | "deadline" | "rejected";

/** Fewer would make every restart of a consumer slow down the messages that it had prefetched. */
const sharedCrashesMax = 3;

/** Counts a failed attempt for each message, and has it tried again or dead-lettered. */
export function fail(step: Step, queue: Queue, spans: readonly Span[], reason: Reason): void {
  const { policy } = queue;
  const crash = reason === "crash";
  const retries = new Map<number, Span[]>();
  const [spent, expired]: [Span[], Span[]] = [[], []];
  queue.visit(spans, (chunk, slot) => {
    const attempts = attemptsAfterFailure(chunk, slot, crash);
    const isLast = reason === "rejected" || (policy.attempts > 0 && attempts >= policy.attempts);
    const isSpent = isLast && !isDeadLetter(chunk, slot);
    if (chunk.isExpired(slot, step.nowMs)) addToSpans(expired, chunk.firstSequence + slot);
    else if (isSpent) addToSpans(spent, chunk.firstSequence + slot);
    else addToSpansOf(retries, retryDelayMs(policy, attempts), chunk.firstSequence + slot);
  });
  for (const [delayMs, retried] of retries) {
    const messages = { queueId: queue.id, spans: retried };
    step.record({ $case: "failed", value: { messages, dueAtMs: delayMs && step.nowMs + delayMs, crash } });
  }
  expire(step, queue, expired);
  if (spent.length > 0) deadLetter(step, queue, spent, reason, policy.deadLetterQueue);
}

/** For a consumer that counts attempts itself. A message that expires meanwhile is found by the clock. */
export function retry(step: Step, queue: Queue, spans: Span[], delayMs: number): void {
  const dueAtMs = delayMs && step.nowMs + Math.min(delayMs, durationMsMax);
  const messages = { queueId: queue.id, spans };
  if (spans.length > 0) step.record({ $case: "failed", value: { messages, dueAtMs, crash: false, repeatable: true } });
}

/** The messages must be past their time. */
export function expire(step: Step, queue: Queue, spans: readonly Span[]): void {
  const { expiryQueue } = queue.policy;
  const [kept, dropped]: [Span[], Span[]] = [[], []];
  queue.visit(spans, (chunk, slot) => {
    const isKept = expiryQueue !== undefined && chunk.expiresAtMs?.[slot] !== superseded;
    addToSpans(isKept ? kept : dropped, chunk.firstSequence + slot);
  });
  if (dropped.length > 0) step.record({ $case: "dropped", value: { queueId: queue.id, spans: dropped } });
  if (kept.length > 0) deadLetter(step, queue, kept, "expired", expiryQueue);
}

/** Only a crash of a consumer that holds nothing else can be blamed on a message. */
export function mustBeTriedAlone(chunk: Chunk, slot: number): boolean {
  const { attempts } = chunk.queue.policy;
  return (chunk.crashes?.[slot] ?? 0) >= Math.min(sharedCrashesMax, Math.max((attempts || Infinity) - 1, 1));
}

/** Dead letters never cascade. */
function isDeadLetter(chunk: Chunk, slot: number): boolean {
  return chunk.queue.holdsDeadLetters || chunk.labels?.[slot]?.deadLetter !== undefined;
}

function deadLetter(step: Step, queue: Queue, spans: Span[], reason: string, configured: Place | undefined): void {
  const own = ownDeadLetters(queue);
  const origin = queue.interest?.durable === false ? queue.interest.pattern : queue.address;
  const history = { reason, origin, originShard: step.shard, deliveryCount: 0, atMs: step.nowMs };
  transfer(step, queue, spans, configured ?? { shard: step.shard, address: own }, own, history);
}
