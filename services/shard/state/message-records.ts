// Applies the records that add, move or mark messages.
import type { StagedDedup } from "../../../gen/relais/internal/v1/checkpoint.js";
import type {
  Envelope,
  Failed,
  Label,
  Messages,
  Relocated,
  Stored,
  Transferred,
} from "../../../gen/relais/internal/v1/journal.js";
import { blamed, type Chunk } from "./chunk.js";
import type { ShardState } from "./shard-state.js";

const attemptsMax = 0xffff;
const nobody: number[] = [];

export function applyStored(state: ShardState, stored: Stored, position: number): void {
  const { sizes, dedup } = stored;
  const transaction = stored.transaction && state.transactions.open(stored.transaction);
  const offsets: number[] = [];
  const envelopes: Envelope[] = [];
  let offset = stored.offset;
  for (const envelope of stored.envelopes) {
    for (let left = envelope.count; left > 0; left--) {
      offsets.push(offset);
      offset += sizes[envelopes.push(envelope) - 1] as number;
    }
  }

  const stagedDedups: StagedDedup[] = [];
  for (const [index, id] of dedup?.ids.entries() ?? []) {
    const { destination = "", atMs = [] } = dedup ?? {};
    if (id === "") continue;
    if (transaction === undefined) state.destinations.get(destination)?.remember(id, atMs[0] as number);
    else {
      stagedDedups[index] = { destination, id, copies: [] };
      transaction.dedups.push(stagedDedups[index]);
    }
  }

  for (const { queueId, spans } of stored.copies) {
    const queue = state.queue(queueId);
    const firstSequence = queue.nextSequence;
    for (const { firstSequence: first, count } of spans) {
      for (let index = first; index < first + count; index++) {
        if (stagedDedups.length > 0)
          stagedDedups[index]?.copies.push({ queueId, spans: [{ firstSequence: queue.nextSequence, count: 1 }] });
        queue.append(
          position,
          offsets[index] as number,
          sizes[index] as number,
          envelopes[index] as Envelope,
          transaction !== undefined,
        );
      }
    }
    transaction?.staged.push({ queueId, spans: [{ firstSequence, count: queue.nextSequence - firstSequence }] });
  }
  if (transaction !== undefined && !stored.again) transaction.sends += sizes.length;
}

export function countDeliveries(state: ShardState, messages: Messages, change: number): void {
  state.visit(messages, (chunk, slot) => {
    chunk.beforeChange();
    // Wrapping around would make an old message look new.
    chunk.ownDeliveryCounts()[slot] = Math.min((chunk.deliveryCounts[slot] as number) + change, 0xffff_ffff);
  });
}

export function applyRelocated(state: ShardState, { queueId, offset, sequences }: Relocated, position: number): void {
  let next = offset;
  state.visit({ queueId, spans: sequences.map((firstSequence) => ({ firstSequence, count: 1 })) }, (chunk, slot) => {
    chunk.beforeChange();
    chunk.positions[slot] = position;
    chunk.offsets[slot] = next;
    next += chunk.sizes[slot] as number;
  });
}

/** The message's count of failed attempts, once one more has failed. */
export function attemptsAfterFailure(chunk: Chunk, slot: number, crash: boolean): number {
  const crashes = crash ? (chunk.crashes?.[slot] ?? 0) : 0;
  return Math.min((chunk.attempts?.[slot] ?? 0) + 1 + (crashes === blamed ? 0 : crashes), attemptsMax);
}

export function applyFailed(state: ShardState, { messages, dueAtMs, crash, repeatable }: Failed): void {
  state.visit(messages as Messages, (chunk, slot) => {
    chunk.set("attempts", slot, attemptsAfterFailure(chunk, slot, crash));
    if (crash) chunk.set("crashes", slot, blamed);
    if (repeatable && chunk.begun?.[slot]) chunk.set("begun", slot, 0);
    if (dueAtMs !== 0) chunk.set("dueAtMs", slot, dueAtMs);
    chunk.queue.release(chunk, slot, dueAtMs !== 0);
  });
}

export function applySuspected(state: ShardState, messages: Messages): void {
  state.visit(messages, (chunk, slot) => {
    const crashes = chunk.crashes?.[slot] ?? 0;
    if (crashes < blamed - 1) chunk.set("crashes", slot, crashes + 1);
  });
}

export function envelopeOf(chunk: Chunk, slot: number): Envelope {
  const [expiresAtMs = 0, dueAtMs = 0] = [chunk.expiresAtMs?.[slot], chunk.dueAtMs?.[slot]];
  const [priority = 0, deliveryCount = 0, attempts = 0] = [
    chunk.priorities[slot],
    chunk.deliveryCounts[slot],
    chunk.attempts?.[slot],
  ];
  const begun = chunk.begun?.[slot] === 1 || undefined;
  return { count: 1, priority, expiresAtMs, dueAtMs, label: chunk.labels?.[slot], deliveryCount, attempts, begun };
}

/** Undefined if it would say nothing. */
export function labelOf({ topic = "", group = "", key = "", deadLetter }: Partial<Label>): Label | undefined {
  return topic || group || key || deadLetter
    ? { topic, group, key, deadLetter, dedupId: "", recipients: nobody }
    : undefined;
}

export function applyTransferred(state: ShardState, { messages, toQueueId, deadLetter, intact }: Transferred): void {
  const target = state.queue(toQueueId);
  let last: { from: Label | undefined; deliveryCount: number; to: Label | undefined } | undefined;
  const startAfresh = (envelope: Envelope, isInOutbox: boolean): void => {
    const { label: from, deliveryCount } = envelope;
    // Neighbours share a label, so that a million dead letters do not take a million objects.
    if (last === undefined || last.from !== from || last.deliveryCount !== deliveryCount) {
      const history = deadLetter ? { ...deadLetter, deliveryCount } : isInOutbox ? from?.deadLetter : undefined;
      last = { from, deliveryCount, to: labelOf({ topic: from?.topic, group: from?.group, deadLetter: history }) };
    }
    envelope.label = last.to;
    if (deadLetter !== undefined) envelope.expiresAtMs = 0;
    // A wait for a retry ends here, as the attempts do.
    if (deadLetter !== undefined || envelope.attempts > 0) envelope.dueAtMs = 0;
    envelope.deliveryCount = envelope.attempts = 0;
    envelope.begun = undefined;
  };
  state.visit(messages as Messages, (chunk, slot) => {
    const envelope = envelopeOf(chunk, slot);
    if (!intact) startAfresh(envelope, chunk.queue.outbox !== undefined);
    target.append(
      chunk.positions[slot] as number,
      chunk.offsets[slot] as number,
      chunk.sizes[slot] as number,
      envelope,
      false,
    );
    chunk.queue.remove(chunk, slot);
  });
}
