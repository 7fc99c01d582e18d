import type { Definition, Record, Span } from "../../../gen/relais/internal/v1/journal.js";
import type { ShardReply, ShardRequest } from "../../../gen/relais/internal/v1/requests.js";
import type { BusFrameKind } from "../../../lib/bus/shard-post.js";
import type { RelaisError } from "../../../lib/errors/relais-error.js";
import type { FrameKind } from "../../../lib/wire/link.js";
import { entryHeaderBytes } from "../journal/entry.js";
import type { Chunk } from "../state/chunk.js";
import type { Queue } from "../state/queue.js";
import type { ShardState } from "../state/shard-state.js";
import { applyAndCount } from "./activity.js";

export type Result = ShardReply["result"];

/** Answers a request, in this step or a later one. */
export type Respond = (step: Step, result: Result, extents?: readonly Extent[]) => void;

/** Bytes of messages inside the entry at `position`. */
export interface Extent {
  readonly position: number;
  readonly offset: number;
  length: number;
}

/** A request to another shard. What follows runs in a later step. */
export interface Call {
  readonly shard: number;
  readonly request: NonNullable<ShardRequest["kind"]>;
  onAnswer(step: Step, error: RelaisError | undefined, result: Result): void;
}

/** A frame for another shard's primary, over the bus. */
export interface Letter {
  readonly to: number;
  readonly kind: BusFrameKind;
}

/** What this pod knows of the cluster. It may lag. */
export interface Surroundings {
  readonly epoch: number;
  readonly busConnected: boolean;
  epochOf(shard: number): number;
  definitionOf(root: string): Definition | undefined;
}

const alone: Surroundings = { epoch: 1, busConnected: false, epochOf: () => 0, definitionOf: () => undefined };

/** What leaves the shard once the step's entry is committed, with the bytes of the extents attached. */
export type Output = { readonly extents: readonly Extent[] } & (
  | { readonly client: number; readonly frame: FrameKind }
  | Call
  | Letter
);

export interface Read {
  readonly extents: readonly Extent[];
  onRead(step: Step, bytes: Buffer): void;
}

/** What the engine decides for one journal entry. Each record is applied as it is made. */
export class Step {
  readonly records: Record[] = [];
  readonly bodies: Uint8Array[] = [];
  readonly outputs: Output[] = [];
  /** Advice, which leaves without waiting for a commit. */
  readonly signals: Letter[] = [];
  /** The outboxes that may have grown. */
  readonly loaded: Queue[] = [];
  /** Messages that the engine wants to look into. */
  readonly reads: Read[] = [];
  /** Where the next body goes in the entry. */
  offset = entryHeaderBytes;

  constructor(
    readonly state: ShardState,
    readonly shard: number,
    readonly position: number,
    /** The time of day, for expiry, delays and whatever else is stored or shown. */
    readonly nowMs: number,
    /** For a queue with no limit of its own. */
    readonly defaultBytesMax = Infinity,
    readonly surroundings = alone,
    /** For waits that only this primary measures. Unlike `nowMs` it never jumps, and it must not be stored. */
    readonly steadyMs = nowMs,
    /** How much memory one queue may take. */
    readonly footprintMax = Infinity,
  ) {}

  /** `isNew` is false for messages that only move here from another member. */
  record(kind: NonNullable<Record["kind"]>, isNew = true): void {
    const record = { kind };
    applyAndCount(this.state, record, this.position, isNew);
    this.records.push(record);
  }

  /** Returns the offset of the bytes. */
  addBody(bytes: Uint8Array): number {
    this.bodies.push(bytes);
    this.offset += bytes.length;
    return this.offset - bytes.length;
  }

  output(client: number, frame: FrameKind, extents: readonly Extent[] = []): void {
    this.outputs.push({ client, frame, extents });
  }

  post(to: number, kind: BusFrameKind, extents: readonly Extent[] = []): void {
    this.outputs.push({ to, kind, extents });
  }

  call(call: Call): void {
    this.outputs.push({ ...call, extents: [] });
  }
}

export function addToSpans(spans: Span[], sequence: number, count = 1): void {
  const last = spans[spans.length - 1];
  if (last !== undefined && last.firstSequence + last.count === sequence) last.count += count;
  else spans.push({ firstSequence: sequence, count });
}

export function addToSpansOf<Key>(all: Map<Key, Span[]>, key: Key, sequence: number, count = 1): void {
  const spans = all.get(key) ?? [];
  all.set(key, spans);
  addToSpans(spans, sequence, count);
}

export function addToExtents(extents: Extent[], chunk: Chunk, slot: number): void {
  const position = chunk.positions[slot] as number;
  const offset = chunk.offsets[slot] as number;
  const length = chunk.sizes[slot] as number;
  const last = extents[extents.length - 1];
  if (last !== undefined && last.position === position && last.offset + last.length === offset) last.length += length;
  else extents.push({ position, offset, length });
}
