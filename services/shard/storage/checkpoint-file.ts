import { join } from "node:path";
import { crc32 } from "node:zlib";
import { CheckpointBlock, type CheckpointHead, type EpochStart } from "../../../gen/relais/internal/v1/checkpoint.js";
import { Dedup } from "../../../gen/relais/internal/v1/journal.js";
import { sleep } from "../../../lib/host/clock.js";
import { type Disk, withFile } from "../../../lib/host/disk.js";
import type { FileHost } from "../../../lib/host/host.js";
import { DamageError, temporarySuffix } from "../../../lib/host/sealed-file.js";
import { MiB } from "../../../lib/message/limits.js";
import { joined } from "../../../lib/message/opaque.js";
import { decodeFrame, type Encoder, encodePieces } from "../../../lib/wire/codec.js";
import { buildFileHeader, fileHeaderBytes, parseFileHeader } from "../journal/file-header.js";
import type { Chunk } from "../state/chunk.js";
import type { DedupImage } from "../state/dedup-window.js";
import type { ShardState } from "../state/shard-state.js";
import { imageOf, restore, type Snapshot } from "../state/snapshot.js";

/** A block's length and checksum. */
const blockPrefixBytes = 8;
const chunksPerBlock = 32;
const recordsPerBlock = 4096;
/** A sync of hundreds of megabytes at once would hold up the journal's syncs behind it. */
const syncBytes = 4 * MiB;
/** It rests this many times as long as it has worked, so that whatever takes several turns of the event loop gets them. */
const restFactor = 2;
const restMsMax = 20;
const hurriedBlocksPerTurn = 8;

const emptyBlock = CheckpointBlock.decode(new Uint8Array(0));
/** Of the field `CheckpointBlock.dedups`. */
const dedupsTag = 0x2a;

/** Writes a block with just these ids. */
export const dedupBlock: Encoder<DedupImage> = {
  encode: ({ rest, ids }, writer) => Dedup.encode(rest, writer.uint32(dedupsTag).fork()).raw(ids).join(),
};

export type Pace = "gentle" | "hurried" | "stop";

export interface Checkpoint {
  readonly position: number;
  readonly bytes: number;
}

export function checkpointPath(directory: string): string {
  return join(directory, "checkpoint");
}

/** Writes the snapshot beside the current checkpoint, a block at a time. Returns its size, or 0 if it was told to stop. */
export async function draftCheckpoint(
  { disk, clock }: FileHost,
  directory: string,
  head: CheckpointHead,
  snapshot: Snapshot,
  onChunk: (chunk: Chunk) => void,
  pace = (): Pace => "hurried",
): Promise<number> {
  const path = checkpointPath(directory) + temporarySuffix;
  let [offset, syncedOffset, written, startMs] = [fileHeaderBytes, 0, 0, clock.steadyMs()];
  const isWhole = await withFile(disk, path, async (file) => {
    await file.truncate(0);
    await file.write([buildFileHeader("RLSC", { salt: 0, position: head.position })], 0);
    for (const pieces of blocksOf(head, snapshot, onChunk)) {
      const block = joined(pieces);
      const prefix = Buffer.alloc(blockPrefixBytes);
      prefix.writeUInt32LE(block.length, 0);
      prefix.writeUInt32LE(crc32(block, offset % 2 ** 32), 4);
      await file.write([prefix, block], offset);
      offset += blockPrefixBytes + block.length;
      const isGentle = pace() === "gentle";
      const restMs = isGentle ? Math.min(restFactor * (clock.steadyMs() - startMs), restMsMax) : 0;
      if (offset - syncedOffset >= syncBytes) {
        syncedOffset = offset;
        await file.sync();
      } else if (restMs > 0) await sleep(clock, restMs);
      else if (isGentle || ++written % hurriedBlocksPerTurn === 0)
        await new Promise<void>((resolve) => clock.soon(resolve));
      if (pace() === "stop") return false;
      startMs = clock.steadyMs();
    }
    await file.sync();
    return true;
  });
  if (isWhole) return offset;
  snapshot.discard();
  await disk.remove(path);
  return 0;
}

function* blocksOf(head: CheckpointHead, snapshot: Snapshot, onChunk: (chunk: Chunk) => void): Generator<Uint8Array[]> {
  const blockOf = (content: Partial<CheckpointBlock>): Uint8Array[] =>
    encodePieces(CheckpointBlock, { ...emptyBlock, ...content });
  yield blockOf({ head });
  for (const [name, rows] of Object.entries(snapshot.tables)) {
    const perBlock = name === "rosters" ? 32 : recordsPerBlock;
    for (let at = 0; at < rows.length; at += perBlock) yield blockOf({ [name]: rows.slice(at, at + perBlock) });
  }
  for (const image of snapshot.dedups) yield encodePieces(dedupBlock, image());
  for (let chunks = snapshot.take(chunksPerBlock); chunks.length > 0; chunks = snapshot.take(chunksPerBlock)) {
    chunks.forEach(onChunk);
    yield blockOf({ chunks: chunks.map(imageOf) });
  }
  yield blockOf({ end: true });
}

/** Makes the draft the checkpoint. */
export async function adoptCheckpoint(disk: Disk, directory: string): Promise<void> {
  await disk.rename(checkpointPath(directory) + temporarySuffix, checkpointPath(directory));
  await disk.syncDirectory(directory);
}

/** Fills an empty state. With no checkpoint, the state is that before the first entry. */
export async function loadCheckpoint(
  disk: Disk,
  directory: string,
  state: ShardState,
): Promise<Checkpoint & { epochs: EpochStart[] }> {
  const path = checkpointPath(directory);
  const bytes = await disk.size(path);
  if (bytes === undefined) return { position: 0, bytes: 0, epochs: [] };
  const { position } = parseFileHeader("RLSC", await disk.read(path, 0, fileHeaderBytes), path);

  let epochs: EpochStart[] = [];
  for (let offset = fileHeaderBytes; ; ) {
    const prefix = await disk.read(path, offset, blockPrefixBytes);
    const length = prefix.length === blockPrefixBytes ? prefix.readUInt32LE(0) : Infinity;
    if (offset + blockPrefixBytes + length > bytes) throw new DamageError(path, offset, "the file ends too early");
    const encoded = await disk.read(path, offset + blockPrefixBytes, length);
    if (length === 0 || crc32(encoded, offset % 2 ** 32) !== prefix.readUInt32LE(4)) {
      throw new DamageError(path, offset, "a block fails its checksum");
    }
    const block = decodeFrame(CheckpointBlock, encoded);
    restore(state, block);
    epochs = block.head?.epochs ?? epochs;
    if (block.end) return { position, bytes, epochs };
    offset += blockPrefixBytes + length;
  }
}
