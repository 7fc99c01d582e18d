import type { Messages, Record, Relocated, Stored } from "../../../gen/relais/internal/v1/journal.js";
import type { Disk } from "../../../lib/host/disk.js";
import { WireCursor, wireSized } from "../../../lib/message/wire-cursor.js";
import { type Entry, recordsOf } from "../journal/entry.js";
import { gone, slotsPerChunk, staged } from "../state/chunk.js";
import type { ShardState } from "../state/shard-state.js";
import { bareDefinition } from "./renumber.js";
import { Repeats } from "./repeats.js";

type Kind = NonNullable<Record["kind"]>;

const defaultPriority = 4;

/**
 * Replays a log that has holes. Records name messages by sequence numbers, which a hole shifts by an unknown amount.
 * So a message from behind a hole is never taken away: it is better delivered twice than not at all.
 */
export class LenientReplay {
  /** The queues that were made for messages whose own queue is not known. */
  readonly rescued = new Set<string>();
  /** By queue id, the sequences that were given out before the first hole. Undefined until there is one. */
  private trustedBelow: Map<number, number> | undefined;
  /** By queue id, the sequences whose relocated copy has been taken. A message can be relocated many times. */
  private readonly relocated = new Map<number, Set<number>>();
  /** By the id of their live queue. They wait for the end, since only then is it known which ids are free. */
  private readonly strays = new Map<number, { stored: Stored; position: number }[]>();
  private readonly rescuedIds = new Set<number>();
  private readonly repeats = new Repeats();

  constructor(
    private readonly state: ShardState,
    private readonly hasCheckpoint: boolean,
  ) {}

  noteHole(): void {
    this.trustedBelow ??= new Map(Array.from(this.state.queues, ([id, { nextSequence }]) => [id, nextSequence]));
  }

  /** How many of the messages may have been acknowledged. */
  get doubtfulCount(): number {
    let count = 0;
    for (const queue of this.trustedBelow ? this.state.queues.values() : []) {
      const firstSequence = this.trustedBelow?.get(queue.id) ?? 0;
      queue.visit([{ firstSequence, count: queue.nextSequence - firstSequence }], () => count++);
    }
    return count;
  }

  apply(entry: Entry): void {
    for (const { kind } of recordsOf(entry)) {
      const usable = this.trustedBelow === undefined || kind === undefined ? kind : this.adapt(kind, entry);
      if (usable !== undefined) this.state.apply({ kind: usable }, entry.position);
    }
  }

  /** Call it after the last entry. */
  async finish(disk: Disk, directory: string): Promise<void> {
    const { state } = this;
    for (const [origin, strays] of this.strays) {
      if (!state.queues.has(origin)) continue;
      let id = state.nextQueueId;
      while (state.queues.has(id) || this.strays.has(id)) id++;
      this.rescue(id, origin);
      for (const { stored, position } of strays) {
        const copies = stored.copies.map((copy) => ({ ...copy, queueId: id }));
        state.apply({ kind: { $case: "stored", value: { ...stored, copies } } }, position);
      }
    }
    await this.repeats.remove(disk, directory, state);
    for (const address of this.rescued) {
      const queue = state.queuesByAddress.get(address);
      if (queue === undefined || queue.size > 0) continue;
      state.apply({ kind: { $case: "queueDeleted", value: queue.id } }, 0);
      state.destinations.delete(address);
      this.rescued.delete(address);
    }
  }

  private adapt(kind: Kind, entry: Entry): Kind | undefined {
    const { state } = this;
    switch (kind.$case) {
      case "stored":
        for (const { queueId } of kind.value.copies) this.rescue(queueId);
        return kind;
      case "delivered":
        // Counting too many only flags a message as redelivered, which it may well be.
        return state.queues.has(kind.value.queueId) ? kind : undefined;
      case "acked":
      case "dropped":
      case "suspected":
      case "begun":
      case "returnedUnseen": {
        const value = this.trusted(kind.value);
        return value && { ...kind, value };
      }
      case "failed": {
        const messages = this.trusted(kind.value.messages);
        return messages && { ...kind, value: { ...kind.value, messages } };
      }
      case "transferred": {
        this.repeats.noteTransfer(kind.value.messages?.queueId ?? 0, kind.value.toQueueId);
        const messages = this.trusted(kind.value.messages);
        return messages && state.queues.has(kind.value.toQueueId)
          ? { ...kind, value: { ...kind.value, messages } }
          : undefined;
      }
      case "prepared":
        return { ...kind, value: { ...kind.value, acks: kind.value.acks.flatMap((acks) => this.trusted(acks) ?? []) } };
      case "relocated":
        // The first copy's segment is dropped only once a checkpoint has the move.
        return this.hasCheckpoint ? undefined : this.adaptRelocated(kind.value, entry);
      case "defined":
        return kind.value.version > (state.destinations.get(kind.value.address)?.definition.version ?? -1)
          ? kind
          : undefined;
      case "queueCreated": {
        const { id, address, destination } = kind.value;
        const isNew = !state.queues.has(id) && !state.queuesByAddress.has(address);
        if (isNew && !state.destinations.has(destination)) state.define(bareDefinition(destination));
        return isNew ? kind : undefined;
      }
      case "queueDeleted":
        return state.queues.has(kind.value) ? kind : undefined;
      case "queueNoted":
        return state.queues.has(kind.value.id) ? kind : undefined;
      case "selectorChanged":
        return state.queues.has(kind.value.queueId) ? kind : undefined;
      case "laneAdvanced":
        return undefined;
      default:
        return kind;
    }
  }

  private trusted(messages: Messages | undefined): Messages | undefined {
    if (messages === undefined || !this.state.queues.has(messages.queueId)) return undefined;
    const end = this.trustedBelow?.get(messages.queueId) ?? 0;
    const spans = messages.spans
      .filter(({ firstSequence }) => firstSequence < end)
      .map(({ firstSequence, count }) => ({ firstSequence, count: Math.min(count, end - firstSequence) }));
    return { ...messages, spans };
  }

  private rescue(id: number, origin = id): void {
    if (this.state.queues.has(id)) return;
    let address = `queue:recovered-${origin}`;
    while (this.state.destinations.has(address)) address += "-again";
    this.state.define(bareDefinition(address));
    this.state.createQueue({ id, address, destination: address, role: undefined, adoption: undefined });
    this.rescued.add(address);
    this.rescuedIds.add(id);
  }

  /** A copy has no envelope, so it may be delayed or rolled back, and must stay out of a live queue. */
  private adaptRelocated(relocated: Relocated, entry: Entry): Kind | undefined {
    const { queueId } = relocated;
    const stored = this.asStored(relocated, entry);
    if (stored === undefined) return undefined;
    this.rescue(queueId);
    if (this.rescuedIds.has(queueId)) return { $case: "stored", value: stored };
    const stray = { stored, position: entry.position };
    if (this.strays.get(queueId)?.push(stray) === undefined) this.strays.set(queueId, [stray]);
    return undefined;
  }

  /** One from before the first hole is known by its sequence. Its transaction's commit may be in a hole, though. */
  private hasOriginal(queueId: number, sequence: number): boolean {
    if (sequence >= (this.trustedBelow?.get(queueId) ?? 0)) return false;
    const state = this.state.queues.get(queueId)?.chunkOf(sequence)?.states[sequence % slotsPerChunk] ?? gone;
    return state !== gone && state !== staged;
  }

  /** Undefined if all the messages have been seen before. */
  private asStored({ queueId, offset, sequences }: Relocated, { bytes, position }: Entry): Stored | undefined {
    const seen = this.relocated.get(queueId) ?? new Set<number>();
    this.relocated.set(queueId, seen);
    const spans = sequences.flatMap((sequence, index) =>
      seen.has(sequence) || this.hasOriginal(queueId, sequence) ? [] : { firstSequence: index, count: 1 },
    );
    if (spans.length === 0) return undefined;
    for (const sequence of sequences) seen.add(sequence);
    const cursor = new WireCursor(bytes);
    cursor.at = offset;
    const sizes = sequences.map(() => {
      const start = cursor.at;
      cursor.varint(bytes.length);
      cursor.at = cursor.enter(wireSized, bytes.length);
      this.repeats.noteCopy(queueId, position, start, cursor.at - start);
      return cursor.at - start;
    });
    const count = sizes.length;
    const times = { expiresAtMs: 0, dueAtMs: 0 };
    const envelopes = [{ count, priority: defaultPriority, ...times, label: undefined, deliveryCount: 0, attempts: 0 }];
    const copies = [{ queueId, spans }];
    return { offset, sizes, envelopes, copies, transaction: undefined, dedup: undefined, again: false };
  }
}
