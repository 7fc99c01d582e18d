import { endianness } from "node:os";
import type { CheckpointBlock, ChunkImage, LabelRun } from "../../../gen/relais/internal/v1/checkpoint.js";
import type { QueueCreated, QueueNoted } from "../../../gen/relais/internal/v1/journal.js";
import { assert } from "../../../lib/errors/assert.js";
import { type Chunk, type Column, type RareColumn, rareColumns, slotsPerChunk } from "./chunk.js";
import type { DedupImage } from "./dedup-window.js";
import { FrozenChunks } from "./frozen-chunks.js";
import { LaneState } from "./lane-state.js";
import type { Queue } from "./queue.js";
import type { ShardState } from "./shard-state.js";

assert(endianness() === "LE", "checkpoints store typed arrays as they lie in memory, which must be little-endian");

const fixedColumns = ["positions", "offsets", "sizes", "priorities"] as const;
const rareNames = Object.keys(rareColumns) as RareColumn[];

export type Tables = Omit<CheckpointBlock, "head" | "dedups" | "chunks" | "end">;

/** The state at one moment, read out in slices while it goes on changing: a chunk is copied before its first change. */
export class Snapshot {
  readonly counters: { nextLane: number; nextQueueId: number };
  /** In the order in which they must be restored. */
  readonly tables: Tables;
  readonly dedups: (() => DedupImage)[] = [];
  private readonly chunks: Chunk[] = [];
  private readonly frozen = new FrozenChunks();
  private taken = 0;

  constructor(state: ShardState) {
    this.counters = { nextLane: state.nextLane, nextQueueId: state.nextQueueId };
    this.tables = tablesOf(state);
    for (const { dedup, definition } of state.destinations.values())
      this.dedups.push(...(dedup?.freeze(definition.address) ?? []));
    for (const queue of state.queues.values()) {
      for (const chunk of queue.chunks.all()) {
        // This is also when an idle queue gives up its last chunk.
        if (chunk.liveCount === 0) queue.discard(chunk);
        else this.chunks.push(this.frozen.add(chunk));
      }
    }
  }

  /** The next chunks, or none at the end. They must be read before the state changes again. */
  take(count: number): Chunk[] {
    const slice = this.chunks.slice(this.taken, this.taken + count);
    this.taken += slice.length;
    return slice.map((chunk) => this.frozen.take(chunk));
  }

  /** Stops the copying for what has not been taken. */
  discard(): void {
    this.take(Infinity);
  }
}

function tablesOf(state: ShardState): Tables {
  const destinations = Array.from(state.destinations.values());
  return {
    lanes: Array.from(state.lanes, ([id, { user, nextNumber, answeredThrough, refusals }]) => ({
      id,
      user,
      nextNumber,
      answeredThrough,
      refusals: Array.from(refusals, ([number, answer]) => ({ number, answer })),
    })),
    definitions: destinations.map(({ definition }) => definition),
    queues: Array.from(state.queues.values(), ({ created, noted, nextSequence }) => ({ created, noted, nextSequence })),
    inlets: [state, ...destinations].flatMap(({ inlets }) => Array.from(inlets.values())),
    clientIds: Array.from(state.clientIds, ([clientId, owner]) => ({ clientId, owner })),
    transactions: Array.from(state.transactions.live.values(), (transaction) => {
      return { ...transaction, staged: transaction.staged.slice(), dedups: transaction.dedups.slice() };
    }),
    outcomes: Array.from(state.transactions.outcomes.values()),
    rosters: destinations.flatMap(({ remote, definition }) => remote?.images(definition.address) ?? []),
  };
}

export function imageOf(chunk: Chunk): ChunkImage {
  const first = chunk.sizes.findIndex((size) => size !== 0);
  const end = chunk.sizes.findLastIndex((size) => size !== 0) + 1;
  const labels: LabelRun[] = [];
  for (const label of chunk.labels?.slice(first, end) ?? []) {
    const last = labels.at(-1);
    if (last !== undefined && last.label === label) last.count++;
    else labels.push({ count: 1, label });
  }
  const image = { queueId: chunk.queue.id, firstSequence: chunk.firstSequence + first, labels } as ChunkImage;
  for (const name of [...fixedColumns, "deliveryCounts" as const, ...rareNames])
    image[name] = bytesOf(chunk[name]?.subarray(first, end) ?? new Uint8Array(0));
  return image;
}

/** Adds one block of a checkpoint to a state that has the blocks before it. */
export function restore(state: ShardState, block: CheckpointBlock): void {
  if (block.head !== undefined) [state.nextLane, state.nextQueueId] = [block.head.nextLane, block.head.nextQueueId];
  for (const { id, user, nextNumber, answeredThrough, refusals } of block.lanes) {
    const lane = Object.assign(new LaneState(user), { nextNumber, answeredThrough });
    for (const { number, answer } of refusals) if (answer !== undefined) lane.refusals.set(number, answer);
    state.lanes.set(id, lane);
  }
  for (const definition of block.definitions) state.define(definition);
  for (const { created, noted, nextSequence } of block.queues) {
    state.createQueue(created as QueueCreated, nextSequence).noted = noted as QueueNoted;
  }
  for (const image of block.dedups) {
    const dormant = new Set(image.dormant);
    state.remember(image, (index) => dormant.has(index));
  }
  for (const roster of block.rosters) state.destinations.get(roster.destination)?.enrol(roster);
  for (const inlet of block.inlets) state.advanceInlet(inlet);
  for (const { clientId, owner } of block.clientIds) state.claim(clientId, owner);
  for (const transaction of block.transactions) state.transactions.add(transaction);
  for (const outcome of block.outcomes) state.transactions.outcomes.set(outcome.key, outcome);
  for (const image of block.chunks) restoreChunk(state.queue(image.queueId), image);
}

function restoreChunk(queue: Queue, image: ChunkImage): void {
  const chunk = queue.chunkToFill(image.firstSequence);
  const first = image.firstSequence - chunk.firstSequence;
  const fill = (column: Column, bytes: Uint8Array): void =>
    bytesOf(column).set(bytes, first * column.BYTES_PER_ELEMENT);
  for (const name of fixedColumns) fill(chunk[name], image[name]);
  const isUsed = (bytes: Uint8Array): boolean => bytes.some((byte) => byte !== 0);
  if (isUsed(image.deliveryCounts)) fill(chunk.ownDeliveryCounts(), image.deliveryCounts);
  for (const name of rareNames) if (isUsed(image[name])) fill(chunk.column(name), image[name]);
  let labelled = first;
  for (const { count, label } of image.labels)
    for (let left = count; left > 0; left--) chunk.setLabel(labelled++, label);
  for (let slot = first; slot < slotsPerChunk; slot++) if (chunk.sizes[slot] !== 0) queue.admit(chunk, slot);
}

function bytesOf(column: Column): Uint8Array {
  return new Uint8Array(column.buffer, column.byteOffset, column.byteLength);
}
