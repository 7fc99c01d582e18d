// The facts from which a connection manager explains why messages wait.

import type { ConsumerFacts, Examination, GroupFacts, QueueFacts } from "../../../gen/relais/internal/v1/inspection.js";
import { deadLetterSuffix } from "../../../lib/message/address.js";
import { type Chunk, delayed, held, locked, ready, slotsPerChunk, staged, waiting } from "../state/chunk.js";
import type { Group } from "../state/group.js";
import type { Queue } from "../state/queue.js";
import type { Audience } from "./audience.js";
import type { Consumer } from "./consumer.js";
import type { Destinations } from "./destinations.js";
import { whyFull } from "./limits.js";
import type { Step } from "./step.js";

const queuesMax = 100;
const consumersMax = 1000;
const groupsMax = 20;

export function examine(
  step: Step,
  { queues, leaving: outboxes, policy }: ReturnType<Destinations["partsOf"]>,
  refusal = "",
): Examination {
  const { nowMs, surroundings } = step;
  const deepest = queues.toSorted((left, right) => right.size - left.size).slice(0, queuesMax);
  const links = outboxes.flatMap(({ id, outbox, size, nextSequence }) =>
    size === 0 || outbox?.staging ? [] : { id, to: outbox?.target?.shard ?? 0, size, left: nextSequence - size },
  );
  return {
    nowMs,
    busConnected: surroundings.busConnected,
    refusal,
    links,
    sendingPaused: policy.sendingPaused ?? false,
    queues: deepest.map((queue) => factsOf(step, queue)),
  };
}

function factsOf(step: Step, queue: Queue): QueueFacts {
  const { address, counts, policy, nextSequence, size } = queue;
  const { acked, redelivered, discarded } = queue.counters;
  const { pattern: topic = "", user = "" } = step.state.interestOf(queue) ?? {};
  const count = (state: number): number => counts[state] as number;
  const consumers = Array.from((queue.watcher as Audience | undefined)?.consumers ?? []);
  const groups = Array.from(queue.groups?.values() ?? []).filter((group) => group.size > 1);
  return {
    address,
    topic,
    user,
    ready: count(ready),
    held: count(held),
    delayed: count(delayed),
    waiting: count(waiting),
    staged: count(staged),
    locked: count(locked),
    entered: nextSequence,
    left: nextSequence - size,
    deadLetters: step.state.queuesByAddress.get(address + deadLetterSuffix)?.size ?? 0,
    ...nextDue(queue),
    full: whyFull(step, queue),
    acked,
    redelivered,
    discarded,
    deliveryPaused: policy.deliveryPaused ?? false,
    consumers: consumers
      .sort((left, right) => right.heldCount - left.heldCount)
      .slice(0, consumersMax)
      .map(consumerFacts),
    groups: groups
      .flatMap((group) => groupFacts(queue, group) ?? [])
      .sort((left, right) => right.size - left.size)
      .slice(0, groupsMax),
  };
}

function consumerFacts(consumer: Consumer): ConsumerFacts {
  const { queue, terms, heldCount, letGoCount, filter, suspended, taking, room } = consumer;
  const isStandby = queue.noted.favourite !== "" && queue.noted.favourite !== terms.key;
  const isStopped = suspended || (!taking && !consumer.isOnTimedHold);
  return {
    key: terms.key,
    settled: letGoCount,
    scanning: filter?.selector !== undefined && queue.nextSequence - filter.scanned > slotsPerChunk,
    status: {
      address: queue.address,
      connection: terms.connectionId,
      selector: terms.selector,
      prefetch: terms.batching ? 0 : terms.prefetch,
      held: heldCount,
      state: isStopped ? "stopped" : isStandby ? "standby" : room > 0 ? "ready" : "full",
    },
  };
}

function groupFacts(queue: Queue, { name, size, first }: Group): GroupFacts | undefined {
  const firstSequence = first as number;
  const [chunk, slot] = [queue.chunkOf(firstSequence), firstSequence % slotsPerChunk];
  const state = chunk?.states[slot];
  if (chunk === undefined || (state !== held && state !== delayed && state !== locked)) return undefined;
  return {
    name,
    size,
    firstSequence,
    connection: (chunk.holders?.[slot] as Consumer | undefined)?.terms.connectionId ?? "",
    retryAtMs: state === delayed ? (chunk.dueAtMs?.[slot] as number) : 0,
    attempts: chunk.attempts?.[slot] ?? 0,
    isLocked: state === locked,
  };
}

function nextDue(queue: Queue): Pick<QueueFacts, "nextDueMs" | "nextIsRetry"> {
  let next: { chunk: Chunk; slot: number; atMs: number } | undefined;
  for (const chunk of queue.counts[delayed] ? queue.chunks.all() : []) {
    // A chunk wakes no later than its first message falls due.
    for (let slot = 0; chunk.dueAtMs && chunk.wakeAtMs < (next?.atMs ?? Infinity) && slot < slotsPerChunk; slot++) {
      const atMs = chunk.dueAtMs[slot] as number;
      if (chunk.states[slot] === delayed && atMs < (next?.atMs ?? Infinity)) next = { chunk, slot, atMs };
    }
  }
  return { nextDueMs: next?.atMs ?? 0, nextIsRetry: Boolean(next?.chunk.attempts?.[next.slot]) };
}
