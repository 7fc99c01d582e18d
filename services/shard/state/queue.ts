import type {
  Adoption,
  Envelope,
  Interest,
  Label,
  Outbox,
  QueueCreated,
  QueueNoted,
  Span,
} from "../../../gen/relais/internal/v1/journal.js";
import type { Schedule } from "../../../lib/collections/schedule.js";
import type { Counters } from "../../../lib/telemetry/rates.js";
import { noCounts } from "../../../lib/telemetry/rates.js";
import {
  Chunk,
  delayed,
  gone,
  type Holder,
  held,
  locked,
  ready,
  slotsPerChunk,
  staged,
  superseded,
  waiting,
} from "./chunk.js";
import { ChunkList } from "./chunk-list.js";
import type { Destination } from "./destination.js";
import { footprintBytes } from "./footprint.js";
import { Group } from "./group.js";
import type { Policy } from "./policy.js";
import { ReadyIndex } from "./ready-index.js";

export type SlotVisitor = (chunk: Chunk, slot: number) => void;

/** What the queues of one shard share. */
export interface QueueContext {
  readonly schedule: Schedule<Chunk>;
  liveBytes: number;
}

/**
 * Where each message of a queue lies in the journal, and what state it is in. A subscription is such a queue, and so
 * are dead letters and an outbox.
 */
export class Queue {
  readonly id: number;
  readonly address: string;
  interest: Interest | undefined;
  readonly outbox: Outbox | undefined;
  readonly adoption: Adoption | undefined;
  readonly holdsDeadLetters: boolean;
  readonly chunks = new ChunkList();
  /** What this primary has done with its messages. */
  readonly counters: Counters;
  /** By state. */
  readonly counts = new Array<number>(locked + 1).fill(0);
  readonly byteCounts = new Array<number>(locked + 1).fill(0);
  size = 0;
  bytes = 0;
  /** About how much memory its messages' labels take. */
  labelBytes = 0;
  /** A bit for each priority that it has ever had. */
  priorityBits = 0;
  noted: QueueNoted;
  /** On the primary, whoever waits for its messages. */
  watcher: { onReady: SlotVisitor } | undefined;
  private readonly readyIndex = new ReadyIndex(this.chunks);
  groups: Map<string, Group> | undefined;
  private lastValues: Map<string, number> | undefined;

  constructor(
    public created: QueueCreated,
    readonly destination: Destination,
    private readonly context: QueueContext,
    public nextSequence = 0,
  ) {
    const { id, address, role } = created;
    this.id = id;
    this.address = address;
    this.interest = role?.$case === "subscription" ? role.value : undefined;
    this.outbox = role?.$case === "outbox" ? role.value : undefined;
    this.adoption = created.adoption;
    this.holdsDeadLetters = role?.$case === "deadLettersOf";
    this.counters = this.holdsDeadLetters || this.interest?.durable ? noCounts() : destination.counters;
    this.noted = { id, idleSinceMs: 0, favourite: "" };
  }

  get policy(): Policy {
    if (this.outbox !== undefined) return this.destination.outboxPolicy;
    return this.holdsDeadLetters ? this.destination.deadLetterPolicy : this.destination.policy;
  }

  get readyCount(): number {
    return this.counts[ready] as number;
  }

  /** Messages that neither a consumer nor a transaction has. */
  get freeCount(): number {
    return this.readyCount + (this.counts[delayed] as number) + (this.counts[waiting] as number);
  }

  get footprint(): number {
    const { chunk, group, lastValue } = footprintBytes;
    const keyed = (this.groups?.size ?? 0) * group + (this.lastValues?.size ?? 0) * lastValue;
    return this.size === 0 ? 0 : this.chunks.count * chunk + this.labelBytes + keyed;
  }

  /** Whether what comes is only passed on to another member. */
  get isHandedOver(): boolean {
    return this.noted.movedTo !== undefined;
  }

  /** For a subscription. What is compiled from an interest is kept by its identity, so that is replaced. */
  setSelector(selector: string): void {
    this.interest = { ...(this.interest as Interest), selector };
    this.created = { ...this.created, role: { $case: "subscription", value: this.interest } };
  }

  /** Gives the message the next sequence. */
  append(position: number, offset: number, size: number, envelope: Omit<Envelope, "count">, isStaged: boolean): void {
    const chunk = this.chunkToFill(this.nextSequence);
    const slot = this.nextSequence++ - chunk.firstSequence;
    chunk.beforeChange();
    chunk.positions[slot] = position;
    chunk.offsets[slot] = offset;
    chunk.sizes[slot] = size;
    chunk.priorities[slot] = envelope.priority;
    if (envelope.expiresAtMs !== 0) chunk.set("expiresAtMs", slot, envelope.expiresAtMs);
    if (envelope.dueAtMs !== 0) chunk.set("dueAtMs", slot, envelope.dueAtMs);
    if (envelope.deliveryCount !== 0) chunk.ownDeliveryCounts()[slot] = envelope.deliveryCount;
    if (envelope.attempts !== 0) chunk.set("attempts", slot, envelope.attempts);
    if (envelope.begun) chunk.set("begun", slot, 1);
    if (envelope.label !== undefined) chunk.setLabel(slot, envelope.label);
    if (isStaged) chunk.set("marks", slot, staged);
    this.admit(chunk, slot);
  }

  /** The chunk for a sequence that is above all others. */
  chunkToFill(sequence: number): Chunk {
    const { last } = this.chunks;
    if (last !== undefined && sequence < last.firstSequence + slotsPerChunk) return last;
    const chunk = new Chunk(this, sequence - (sequence % slotsPerChunk));
    this.chunks.push(chunk);
    return chunk;
  }

  /** Counts in a message whose columns are filled. */
  admit(chunk: Chunk, slot: number): void {
    const size = chunk.sizes[slot] as number;
    const mark = chunk.marks?.[slot] ?? 0;
    chunk.liveCount++;
    this.size++;
    this.bytes += size;
    this.context.liveBytes += size;
    this.priorityBits |= 1 << (chunk.priorities[slot] as number);
    if (mark === staged) this.setState(chunk, slot, staged);
    else this.reveal(chunk, slot);
    if (mark === locked) this.lock(chunk, slot);
  }

  /** Lets a new message be seen. */
  reveal(chunk: Chunk, slot: number): void {
    const label = chunk.labels?.[slot];
    if (label?.key && this.outbox === undefined && chunk.expiresAtMs?.[slot] !== superseded)
      this.supersede(label, chunk.firstSequence + slot);
    // A message that waits for a retry keeps its place in its group, but one with a delay has none yet.
    if (chunk.dueAtMs?.[slot] && !chunk.attempts?.[slot]) this.setState(chunk, slot, delayed);
    else this.release(chunk, slot, Boolean(chunk.dueAtMs?.[slot]));
  }

  /** Makes a message one that can be delivered, now or when it is due. */
  release(chunk: Chunk, slot: number, untilDue = false): void {
    const group = this.joinGroup(chunk, slot);
    if (group !== undefined && isOut(chunk.states[slot])) group.holder = undefined;
    this.setState(chunk, slot, untilDue ? delayed : group === undefined ? ready : waiting);
    if (group !== undefined) this.advance(group);
  }

  hold(chunk: Chunk, slot: number, holder: Holder): void {
    this.setState(chunk, slot, held);
    chunk.holders ??= new Array(slotsPerChunk);
    chunk.holders[slot] = holder;
    holder.hold(chunk.firstSequence + slot);
    const group = this.groupOf(chunk, slot);
    if (group === undefined) return;
    group.holder = holder;
    group.lastOut = chunk.firstSequence + slot;
    holder.followUp(group);
  }

  /** Keeps a message that is about to leave for another member from being offered. */
  park(chunk: Chunk, slot: number): void {
    this.setState(chunk, slot, waiting);
  }

  /** Whether a consumer or a prepared transaction has a message of its group. */
  isGroupOut(chunk: Chunk, slot: number): boolean {
    return (this.groupOf(chunk, slot)?.outCount ?? 0) > 0;
  }

  /** An XA branch may be rolled back long after, so the rest of the message's group must wait for it. */
  lock(chunk: Chunk, slot: number, isBranch = false): void {
    const group = this.joinGroup(chunk, slot);
    if (group !== undefined && isBranch) group.holder = undefined;
    this.setState(chunk, slot, locked);
  }

  remove(chunk: Chunk, slot: number): void {
    const size = chunk.sizes[slot] as number;
    chunk.beforeChange();
    this.size--;
    this.bytes -= size;
    this.context.liveBytes -= size;
    this.setState(chunk, slot, gone);
    chunk.sizes[slot] = 0;
    if (chunk.labels?.[slot] !== undefined) this.unlabel(chunk, slot, chunk.labels[slot]);
    // The chunk that is still filling stays, or a queue that is often empty would allocate one for each message.
    if (--chunk.liveCount === 0 && chunk.firstSequence + slotsPerChunk <= this.nextSequence) this.discard(chunk);
  }

  discard(chunk: Chunk): void {
    this.context.schedule.set(chunk, Infinity);
    this.chunks.remove(chunk);
  }

  /** Lets go of all its messages at once. Whoever is still reading them finds them gone. */
  destroy(): void {
    this.context.liveBytes -= this.bytes;
    this.size = this.bytes = 0;
    for (const chunk of this.chunks.all()) {
      chunk.beforeChange();
      chunk.sizes.fill(0);
      chunk.states.fill(gone);
      this.discard(chunk);
    }
  }

  /** The size of the message that one with this label would replace at once, or 0. */
  lastValueBytes(label: Label | undefined): number {
    const sequence = label && this.lastValues?.get(valueKey(label));
    const chunk = sequence === undefined ? undefined : this.chunkOf(sequence);
    const slot = (sequence ?? 0) % slotsPerChunk;
    return chunk?.isFree(slot) ? (chunk.sizes[slot] as number) : 0;
  }

  /** The chunk of a message that exists. */
  chunkOf(sequence: number): Chunk | undefined {
    const chunk = this.chunks.from(sequence);
    return chunk?.sizes[sequence - chunk.firstSequence] ? chunk : undefined;
  }

  /** Visits the messages of the spans that still exist. */
  visit(spans: readonly Span[], visitor: SlotVisitor): void {
    for (const { firstSequence, count } of spans) {
      const end = firstSequence + count;
      for (let chunk = this.chunks.from(firstSequence); chunk && chunk.firstSequence < end; ) {
        const endSlot = Math.min(end - chunk.firstSequence, slotsPerChunk);
        for (let slot = Math.max(firstSequence - chunk.firstSequence, 0); slot < endSlot; slot++) {
          if (chunk.sizes[slot] !== 0) visitor(chunk, slot);
        }
        chunk = chunk.firstSequence + slotsPerChunk < end ? this.chunks.after(chunk) : undefined;
      }
    }
  }

  /** The visitor must leave them as they are. */
  visitHeldBy(holder: Holder, visitor: SlotVisitor): void {
    let left = holder.heldCount;
    for (let chunk = this.chunks.from(holder.lowestHeld); chunk && left > 0; chunk = this.chunks.after(chunk)) {
      for (let slot = 0; chunk.heldCount > 0 && slot < slotsPerChunk; slot++) {
        if (chunk.holders?.[slot] !== holder) continue;
        visitor(chunk, slot);
        left--;
      }
    }
  }

  /** Offers ready messages in the order of delivery until `take` declines. It must hold those that it takes. */
  offerReady(take: (chunk: Chunk, slot: number) => boolean): void {
    this.readyIndex.offer(take);
  }

  /** The one place where a message changes state, so that the counts cannot drift. */
  private setState(chunk: Chunk, slot: number, state: number): void {
    const before = chunk.states[slot] as number;
    chunk.states[slot] = state;
    const size = chunk.sizes[slot] as number;
    this.byteCounts[before] = (this.byteCounts[before] as number) - size;
    this.byteCounts[state] = (this.byteCounts[state] as number) + size;
    this.counts[before] = (this.counts[before] as number) - 1;
    this.counts[state] = (this.counts[state] as number) + 1;
    if (state === locked || before >= staged) chunk.set("marks", slot, state === locked ? locked : 0);
    if (isOut(state) !== isOut(before)) {
      const group = this.groupOf(chunk, slot);
      if (group !== undefined) group.outCount += isOut(state) ? 1 : -1;
    }
    if (before === ready) this.readyIndex.delete(chunk, slot);
    else if (before === held) this.unhold(chunk, slot);
    if (state === ready) {
      this.readyIndex.add(chunk, slot);
      this.watcher?.onReady(chunk, slot);
    } else if (state === held) chunk.heldCount++;
    if (chunk.expiresAtMs !== undefined || chunk.dueAtMs !== undefined) this.schedule(chunk, slot);
  }

  private schedule(chunk: Chunk, slot: number): void {
    this.context.schedule.set(chunk, Math.min(chunk.wakeAtMs, chunk.nextTimeOf(slot)));
  }

  private unhold(chunk: Chunk, slot: number): void {
    const holders = chunk.holders as (Holder | undefined)[];
    holders[slot]?.letGo();
    holders[slot] = undefined;
    // The chunk that is still filling will soon need its holders again.
    if (--chunk.heldCount === 0 && chunk !== this.chunks.last) chunk.holders = undefined;
  }

  private groupOf(chunk: Chunk, slot: number): Group | undefined {
    return this.groups?.get(chunk.labels?.[slot]?.group ?? "");
  }

  private joinGroup(chunk: Chunk, slot: number): Group | undefined {
    const name = chunk.labels?.[slot]?.group;
    if (!name || this.holdsDeadLetters || this.outbox !== undefined) return undefined;
    this.groups ??= new Map();
    const group = this.groups.get(name) ?? new Group(name, this.exists);
    const sequence = chunk.firstSequence + slot;
    if (group.size === 0) this.groups.set(name, group);
    if (group.has(sequence)) return group;
    const { first = -1 } = group;
    if (first > sequence) this.change(first, ready, waiting);
    group.join(sequence);
    return group;
  }

  private advance(group: Group): void {
    if (group.outCount > 0) group.holder?.followUp(group);
    else {
      group.holder = undefined;
      this.change(group.first as number, waiting, ready);
    }
  }

  private change(sequence: number, from: number, to: number): void {
    const chunk = this.chunkOf(sequence) as Chunk;
    if (chunk.states[sequence - chunk.firstSequence] === from) this.setState(chunk, sequence - chunk.firstSequence, to);
  }

  /** The older message expires at once, which leaves it alone for as long as a consumer holds it. */
  private supersede(label: Label, sequence: number): void {
    this.lastValues ??= new Map();
    const older = this.lastValues.get(valueKey(label));
    this.lastValues.set(valueKey(label), sequence);
    if (older === undefined) return;
    const chunk = this.chunkOf(older) as Chunk;
    chunk.set("expiresAtMs", older - chunk.firstSequence, superseded);
    this.schedule(chunk, older - chunk.firstSequence);
  }

  private unlabel(chunk: Chunk, slot: number, label: Label): void {
    const sequence = chunk.firstSequence + slot;
    const group = this.groupOf(chunk, slot);
    chunk.setLabel(slot, undefined);
    if (label.key && this.lastValues?.get(valueKey(label)) === sequence) this.lastValues.delete(valueKey(label));
    if (!group?.has(sequence)) return;
    group.shrink();
    if (group.size === 0) this.groups?.delete(group.name);
    else this.advance(group);
  }

  private readonly exists = (sequence: number): boolean => this.chunkOf(sequence) !== undefined;
}

function isOut(state: number | undefined): boolean {
  return state === held || state === locked;
}

function valueKey({ topic, key }: Label): string {
  return `${topic} ${key}`;
}
