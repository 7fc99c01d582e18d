import type { Disk } from "../../../lib/host/disk.js";
import { DamageError, orDamage, readSealed } from "../../../lib/host/sealed-file.js";
import { endOf } from "../journal/entry.js";
import { segmentPath, segmentSuffix } from "../journal/segment.js";
import { ShardState } from "../state/shard-state.js";
import { checkpointPath, loadCheckpoint } from "../storage/checkpoint-file.js";
import { type Identity, identityPath } from "../storage/replica-storage.js";
import { LenientReplay } from "./lenient-replay.js";
import { messagesIn } from "./volume-report.js";
import { walkJournal } from "./walk-journal.js";

/** What going on from a damaged replica costs. */
export interface Losses {
  readonly messagesKept: number;
  /** Of those, how many may have been acknowledged already. */
  readonly messagesDoubtful: number;
  /** By address, the messages that are known to have been there. */
  readonly messagesLost: Record<string, number>;
  /** Of entries that are in no checkpoint, so that nothing says what they held. */
  readonly unreadableBytes: number;
  /** The same for the end of the log, whose length is not known. */
  readonly endIsLost: boolean;
  /** The checkpoint and the log's beginning are both gone, and with them all that only they recorded. */
  readonly historyIsLost: boolean;
  /** The queues that take the messages whose own queue or envelope is not known. */
  readonly rescueQueues: string[];
}

export interface Salvage {
  readonly directory: string;
  readonly damage: DamageError[];
  readonly tornTail: { path: string; offset: number } | undefined;
  readonly identity: Identity | undefined;
  /** It has only messages whose bytes are sound. */
  readonly state: ShardState;
  /** Of the last sound entry. */
  readonly epoch: number;
  readonly end: number;
  readonly losses: Losses;
}

/** Reads all of a replica that can be read, and changes no file. */
export async function salvage(disk: Disk, directory: string): Promise<Salvage> {
  const damage: DamageError[] = [];
  const found = await orDamage(readSealed<Identity>(disk, identityPath(directory)));
  if (found instanceof DamageError) damage.push(found);
  const identity = found instanceof DamageError ? undefined : found;
  const { state, from, isBlind } = await startingPoint(disk, directory, damage, identity?.refilling === true);

  const replay = new LenientReplay(state, from > 0);
  const sound = new Set<number>();
  let [epoch, end, unreadableBytes, endIsLost] = [0, from, 0, false];
  let tornTail: Salvage["tornTail"];
  // A start throws away what a refill has half copied.
  if (!identity?.refilling) {
    await walkJournal(disk, directory, isBlind ? Infinity : from, {
      onEntry(entry) {
        sound.add(entry.position);
        [epoch, endIsLost] = [entry.epoch, false];
        if (entry.position < from) return;
        if (entry.position > end) replay.noteHole();
        if (!isBlind) unreadableBytes += entry.position - end;
        replay.apply(entry);
        end = endOf(entry);
      },
      onDamage(error) {
        damage.push(error);
        endIsLost = true;
      },
      onTornTail(path, offset) {
        tornTail = { path, offset };
      },
    });
  }
  await replay.finish(disk, directory);
  if (found === undefined && end > 0) damage.push(new DamageError(identityPath(directory), 0, "the file is missing"));

  const { messagesLost, firstPosition } = removeUnreadable(state, sound);
  if (firstPosition !== undefined && damage.length === 0)
    damage.push(
      new DamageError(directory, firstPosition, "the segment that has a message at this position is missing"),
    );
  const losses = {
    messagesKept: messagesIn(state),
    messagesDoubtful: replay.doubtfulCount,
    messagesLost,
    unreadableBytes,
    endIsLost,
    historyIsLost: isBlind,
    rescueQueues: Array.from(replay.rescued),
  };
  return { directory, damage, tornTail, identity, state, epoch, end, losses };
}

/** Without a checkpoint and without the log's beginning it is blind: it knows at most the names of the queues. */
async function startingPoint(
  disk: Disk,
  directory: string,
  damage: DamageError[],
  isRefilling: boolean,
): Promise<{ state: ShardState; from: number; isBlind: boolean }> {
  const state = new ShardState();
  if (isRefilling) return { state, from: 0, isBlind: false };
  const checkpoint = await orDamage(loadCheckpoint(disk, directory, state));
  if (!(checkpoint instanceof DamageError) && checkpoint.bytes > 0)
    return { state, from: checkpoint.position, isBlind: false };
  const hasSegments = (await disk.list(directory)).some((name) => name.endsWith(segmentSuffix));
  const isBlind = hasSegments && (await disk.size(segmentPath(directory, 0))) === undefined;
  if (checkpoint instanceof DamageError) damage.push(checkpoint);
  else if (isBlind) damage.push(new DamageError(checkpointPath(directory), 0, "it or the first segment is missing"));
  if (!isBlind) return { state: new ShardState(), from: 0, isBlind };

  const names = new ShardState();
  for (const { definition } of state.destinations.values()) names.define(definition);
  for (const { created } of state.queues.values()) names.createQueue(created);
  return { state: names, from: 0, isBlind };
}

function removeUnreadable(
  state: ShardState,
  sound: ReadonlySet<number>,
): { messagesLost: Record<string, number>; firstPosition: number | undefined } {
  const messagesLost: Record<string, number> = {};
  let firstPosition: number | undefined;
  for (const queue of state.queues.values()) {
    const address = queue.outbox?.target?.address ?? queue.address;
    queue.visit([{ firstSequence: 0, count: queue.nextSequence }], (chunk, slot) => {
      if (sound.has(chunk.positions[slot] as number)) return;
      firstPosition ??= chunk.positions[slot];
      messagesLost[address] = (messagesLost[address] ?? 0) + 1;
      queue.remove(chunk, slot);
    });
  }
  return { messagesLost, firstPosition };
}
