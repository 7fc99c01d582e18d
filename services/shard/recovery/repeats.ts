import { hash } from "node:crypto";
import type { Disk } from "../../../lib/host/disk.js";
import { type Chunk, gone, staged } from "../state/chunk.js";
import type { ShardState } from "../state/shard-state.js";
import { walkJournal } from "./walk-journal.js";

/** A message that is kept, with the id of the last queue that it is known to have been in. */
interface Kept {
  queueId: number;
  isRelocated: boolean;
}

/**
 * Finds the relocated copies whose original was replayed too. Behind a hole no sequence number links the two, so they
 * are matched by their bytes, which include the message's id.
 */
export class Repeats {
  /** By position and offset, the id of the queue for which a copy was made. */
  private readonly copies = new Map<string, number>();
  private readonly sizes = new Set<number>();
  /** By queue id, the queues from which messages have come into it. */
  private readonly sources = new Map<number, Set<number>>();

  noteCopy(queueId: number, position: number, offset: number, size: number): void {
    this.copies.set(`${position} ${offset}`, queueId);
    this.sizes.add(size);
  }

  noteTransfer(from: number, to: number): void {
    const sources = this.sources.get(to) ?? new Set();
    this.sources.set(to, sources.add(from));
    for (const earlier of this.sources.get(from) ?? []) sources.add(earlier);
  }

  /** Call it after the replay, since only an original that is still there can stand for its copy. */
  async remove(disk: Disk, directory: string, state: ShardState): Promise<void> {
    if (this.copies.size === 0) return;
    const candidates = this.candidatesIn(state);
    const byDigest = new Map<string, Kept[]>();
    await walkJournal(disk, directory, Infinity, {
      onEntry: ({ position, bytes }) => {
        for (const [chunk, slot] of candidates.get(position) ?? []) {
          const offset = chunk.offsets[slot] as number;
          const digest = hash("sha256", bytes.subarray(offset, offset + (chunk.sizes[slot] as number)), "base64");
          const copiedFor = this.copies.get(`${position} ${offset}`);
          const own = { queueId: copiedFor ?? chunk.queue.id, isRelocated: copiedFor !== undefined };
          const original = own.isRelocated ? this.originalAmong(byDigest.get(digest) ?? [], own.queueId) : undefined;
          if (original !== undefined) {
            Object.assign(original, own);
            chunk.queue.remove(chunk, slot);
          } else if (byDigest.get(digest)?.push(own) === undefined) byDigest.set(digest, [own]);
        }
      },
      onDamage() {},
      onTornTail() {},
    });
  }

  /** The same bytes in an unrelated queue are another subscription's message. */
  private originalAmong(alike: readonly Kept[], queueId: number): Kept | undefined {
    return (
      alike.find((kept) => kept.queueId === queueId && !kept.isRelocated) ??
      alike.find((kept) => this.sources.get(queueId)?.has(kept.queueId))
    );
  }

  /** By position. An uncommitted original is left out: its commit may be in a hole, and a start would roll it back. */
  private candidatesIn({ queues }: ShardState): Map<number, [Chunk, number][]> {
    const candidates = new Map<number, [Chunk, number][]>();
    for (const chunk of Array.from(queues.values()).flatMap(({ chunks }) => chunks.all())) {
      for (const [slot, state] of chunk.states.entries()) {
        if (state === gone || state === staged || !this.sizes.has(chunk.sizes[slot] as number)) continue;
        const position = chunk.positions[slot] as number;
        if (candidates.get(position)?.push([chunk, slot]) === undefined) candidates.set(position, [[chunk, slot]]);
      }
    }
    return candidates;
  }
}
