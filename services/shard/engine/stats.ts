import type { QueueStats } from "../../../gen/relais/v1/operations.js";
import { MiB } from "../../../lib/message/limits.js";
import { messageField } from "../../../lib/message/schema.js";
import { type Counters, counterNames, depthOf } from "../../../lib/telemetry/rates.js";
import { type Chunk, delayed, held, locked, ready, staged, waiting } from "../state/chunk.js";
import type { Queue } from "../state/queue.js";
import type { Audience } from "./audience.js";
import { whyFull } from "./limits.js";
import { Slice } from "./slice.js";
import type { Step } from "./step.js";

const agesMax = 300;
const readBytesMax = 4 * MiB;

/** The index has no times, so the first message is read, once. */
const heads = new WeakMap<Queue, { sequence: number; sinceMs: number }>();

/**
 * Gives a row for each address that is in use, of one destination or with "" of all. Ages that take a read are filled in
 * afterwards, and then `onAged` is called.
 */
export function gatherStats(step: Step, root: string, onAged: (step: Step, rows: QueueStats[]) => void): QueueStats[] {
  const rows = new Map<Counters, QueueStats>();
  const occupied: Queue[] = [];
  for (const queue of root === "" ? step.state.queues.values() : (step.state.destinations.get(root)?.queues ?? [])) {
    const { counters, counts, size, outbox } = queue;
    const consumers = (queue.watcher as Audience | undefined)?.takers ?? 0;
    if (size === 0 && consumers === 0 && counterNames.every((name) => counters[name] === 0)) continue;
    const row = rows.get(counters) ?? emptyRow(step, queue);
    rows.set(counters, row);
    const [isReady = 0, isHeld = 0, isWaiting = 0] = [counts[ready], counts[held], counts[waiting]];
    row.bytes += queue.bytes;
    row.inTransaction += (counts[staged] as number) + (counts[locked] as number);
    if (outbox !== undefined) {
      row.outgoing += size - (counts[staged] as number);
      continue;
    }
    row.ready += isReady + isWaiting;
    row.inFlight += isHeld;
    row.delayed += counts[delayed] as number;
    row.consumers += consumers;
    row.full ||= whyFull(step, queue) !== "";
    if (isReady + isHeld > 0) occupied.push(queue);
  }
  const all = Array.from(rows.values()).sort((left, right) => depthOf(right) - depthOf(left));
  const deepest = occupied.sort((left, right) => right.size - left.size).slice(0, agesMax);
  const noteAge = ({ counters }: Queue, sinceMs: number): void => {
    const row = rows.get(counters) as QueueStats;
    row.oldestAgeMs = Math.max(row.oldestAgeMs, Math.round(step.nowMs - sinceMs));
  };
  readAges(step, deepest, noteAge, (later) => onAged(later, all));
  return all;
}

function emptyRow({ state }: Step, queue: Queue): QueueStats {
  const { address, counters, destination, policy, outbox } = queue;
  const { pattern = "", user = "" } = state.interestOf(queue) ?? {};
  const isOwn = counters !== destination.counters;
  const { sendingPaused = false, deliveryPaused = false } = outbox === undefined ? policy : destination.policy;
  return {
    ...counters,
    address: isOwn ? address : destination.definition.address,
    destination: destination.definition.address,
    topic: isOwn ? pattern : "",
    user: isOwn ? user : "",
    ready: 0,
    inFlight: 0,
    delayed: 0,
    inTransaction: 0,
    outgoing: 0,
    bytes: 0,
    consumers: 0,
    oldestAgeMs: 0,
    full: false,
    sendingPaused,
    deliveryPaused,
  };
}

/** It empties `queues`, a few megabytes at a time. */
function readAges(
  step: Step,
  queues: Queue[],
  noteAge: (queue: Queue, sinceMs: number) => void,
  onEnd: (step: Step) => void,
): void {
  let [bytes, reads] = [0, 0];
  while (queues.length > 0 && bytes < readBytesMax) {
    const queue = queues.pop() as Queue;
    const sequence = firstActive(queue);
    const known = heads.get(queue);
    if (sequence === undefined) continue;
    if (known?.sequence === sequence) {
      noteAge(queue, known.sinceMs);
      continue;
    }
    const slice = new Slice(queue, sequence, sequence + 1, () => true);
    bytes += slice.members[0]?.size ?? 0;
    reads++;
    slice.inspect(
      step,
      ({ chunk, slot }, subject) => {
        const sinceMs = Math.max(subject.number(messageField.timestampMs), arrivalMs(chunk, slot)) || step.nowMs;
        heads.set(queue, { sequence, sinceMs });
        noteAge(queue, sinceMs);
      },
      (later) => --reads === 0 && readAges(later, queues, noteAge, onEnd),
    );
  }
  if (reads === 0) onEnd(step);
}

function firstActive(queue: Queue): number | undefined {
  for (let chunk = queue.chunks.from(0); chunk !== undefined; chunk = queue.chunks.after(chunk)) {
    if (chunk.heldCount === 0 && !chunk.readyCounts.some(Boolean)) continue;
    const slot = chunk.states.findIndex((state) => state === ready || state === held);
    if (slot >= 0) return chunk.firstSequence + slot;
  }
  return undefined;
}

/** A wait for a retry does not make a message younger. */
function arrivalMs(chunk: Chunk, slot: number): number {
  const dueAtMs = chunk.attempts?.[slot] ? 0 : (chunk.dueAtMs?.[slot] ?? 0);
  return Math.max(dueAtMs, chunk.labels?.[slot]?.deadLetter?.atMs ?? 0);
}
