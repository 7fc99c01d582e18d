import type { Label } from "../../../gen/relais/internal/v1/journal.js";
import type { Scheduled } from "../../../lib/collections/schedule.js";
import { priorityMax } from "../../../lib/message/limits.js";
import { labelFootprint } from "./footprint.js";
import type { Group } from "./group.js";
import type { Queue } from "./queue.js";

export const slotsPerChunk = 256;

export const gone = 0;
export const ready = 1;
export const held = 2;
export const delayed = 3;
/** Behind another message of its group, or about to leave for another member. */
export const waiting = 4;
/** Sent in a transaction that has not committed. Checkpoints have this number and the next. */
export const staged = 5;
/** Acknowledged in a transaction that is prepared. */
export const locked = 6;

/** As a time of expiry: a newer message has the same last-value key. */
export const superseded = 1;
/** As a count of crashes: the message has crashed a consumer that held no other. */
export const blamed = 255;

/** A consumer, as a queue sees it. */
export interface Holder {
  /** No message that it holds has a lower sequence. */
  readonly lowestHeld: number;
  readonly heldCount: number;
  hold(sequence: number): void;
  letGo(): void;
  /** A group of which it holds messages has more. */
  followUp(group: Group): void;
}

/** The columns that a chunk has only once one of its messages needs them. */
export const rareColumns = {
  expiresAtMs: Float64Array,
  dueAtMs: Float64Array,
  attempts: Uint16Array,
  crashes: Uint8Array,
  marks: Uint8Array,
  begun: Uint8Array,
};
export type RareColumn = keyof typeof rareColumns;
export type Column = Float64Array | Uint32Array | Uint16Array | Uint8Array;

const bytesPerSlot = 8 + 4 + 4 + 1 + 1;
const neverDelivered = new Uint32Array(slotsPerChunk);

/**
 * Consecutive messages of a queue, as columns: 18 bytes for each, and no object.
 * `states` and `holders` matter only on the primary. The rest is a function of the log.
 */
export class Chunk implements Scheduled {
  /** The journal entry that has the message's bytes. */
  readonly positions: Float64Array;
  readonly offsets: Uint32Array;
  /** 0 for a message that is gone. */
  readonly sizes: Uint32Array;
  /** A backlog's chunks share one column of zeros, so write only to `ownDeliveryCounts()`. */
  deliveryCounts: Uint32Array = neverDelivered;
  readonly priorities: Uint8Array;
  readonly states: Uint8Array;
  /** By priority, so that a search can pass over the whole chunk. */
  readonly readyCounts: Uint16Array;
  expiresAtMs: Column | undefined;
  dueAtMs: Column | undefined;
  attempts: Column | undefined;
  crashes: Column | undefined;
  /** `staged`, `locked` or 0. */
  marks: Column | undefined;
  /** 1 once a consumer has begun work that must not be repeated. */
  begun: Column | undefined;
  labels: (Label | undefined)[] | undefined;
  holders: (Holder | undefined)[] | undefined;
  /** A bit for each priority under which the queue's index of ready messages lists it. */
  listedPriorities = 0;
  liveCount = 0;
  heldCount = 0;
  wakeAtMs = Infinity;
  heapIndex = 0;
  /** Where a copy must go before the chunk next changes. */
  keepers: Map<Chunk, Chunk>[] | undefined;

  constructor(
    readonly queue: Queue,
    readonly firstSequence: number,
    buffer = new ArrayBuffer(slotsPerChunk * bytesPerSlot + 2 * (priorityMax + 1)),
  ) {
    this.positions = new Float64Array(buffer, 0, slotsPerChunk);
    this.offsets = new Uint32Array(buffer, 8 * slotsPerChunk, slotsPerChunk);
    this.sizes = new Uint32Array(buffer, 12 * slotsPerChunk, slotsPerChunk);
    this.priorities = new Uint8Array(buffer, 16 * slotsPerChunk, slotsPerChunk);
    this.states = new Uint8Array(buffer, 17 * slotsPerChunk, slotsPerChunk);
    this.readyCounts = new Uint16Array(buffer, 18 * slotsPerChunk);
  }

  ownDeliveryCounts(): Uint32Array {
    if (this.deliveryCounts === neverDelivered) this.deliveryCounts = new Uint32Array(slotsPerChunk);
    return this.deliveryCounts;
  }

  column(name: RareColumn): Column {
    this[name] ??= new rareColumns[name](slotsPerChunk);
    return this[name];
  }

  set(name: RareColumn, slot: number, value: number): void {
    this.beforeChange();
    this.column(name)[slot] = value;
  }

  setLabel(slot: number, label: Label | undefined): void {
    this.labels ??= new Array(slotsPerChunk);
    const before = this.labelBytesAt(slot) + this.labelBytesAt(slot + 1);
    this.labels[slot] = label;
    this.queue.labelBytes += this.labelBytesAt(slot) + this.labelBytesAt(slot + 1) - before;
  }

  /** 0 for never. A message that work has begun on does not expire, or it would pass for one that nobody has had. */
  expiryOf(slot: number): number {
    const expiresAtMs = this.expiresAtMs?.[slot] ?? 0;
    return this.begun?.[slot] === 1 && expiresAtMs !== superseded ? 0 : expiresAtMs;
  }

  isExpired(slot: number, nowMs: number): boolean {
    const expiresAtMs = this.expiryOf(slot);
    return expiresAtMs !== 0 && expiresAtMs <= nowMs;
  }

  /** Whether the message exists, and neither a consumer nor a transaction has it. */
  isFree(slot: number): boolean {
    const state = this.states[slot];
    return state === ready || state === delayed || state === waiting;
  }

  /** When the message next needs attention by the clock. */
  nextTimeOf(slot: number): number {
    if (!this.isFree(slot) || this.queue.outbox !== undefined) return Infinity;
    const dueAtMs = this.states[slot] === delayed ? (this.dueAtMs?.[slot] as number) : Infinity;
    return Math.min(dueAtMs, this.expiryOf(slot) || Infinity);
  }

  beforeChange(): void {
    if (this.keepers === undefined) return;
    const copy = this.copy();
    for (const copies of this.keepers) copies.set(this, copy);
    this.keepers = undefined;
  }

  /** Neighbours that share a label count it once. */
  private labelBytesAt(slot: number): number {
    const label = slot < slotsPerChunk ? this.labels?.[slot] : undefined;
    return label === undefined || (slot > 0 && label === this.labels?.[slot - 1]) ? 0 : labelFootprint(label);
  }

  private copy(): Chunk {
    const copy = new Chunk(this.queue, this.firstSequence, (this.positions.buffer as ArrayBuffer).slice(0));
    for (const name of Object.keys(rareColumns) as RareColumn[]) copy[name] = this[name]?.slice();
    if (this.deliveryCounts !== neverDelivered) copy.deliveryCounts = this.deliveryCounts.slice();
    copy.labels = this.labels?.slice();
    return copy;
  }
}
