import { join } from "node:path";
import { crc32 } from "node:zlib";
import { CheckpointBlock, type CheckpointHead, type EpochStart } from "../../../gen/relais/internal/v1/checkpoint.js";
import { Dedup } from "../../../gen/relais/internal/v1/journal.js";
import { type Disk, withFile } from "../../../lib/host/disk.js";
import type { FileHost } from "../../../lib/host/host.js";
import { DamageError, temporarySuffix } from "../../../lib/host/sealed-file.js";
import { joined } from "../../../lib/message/opaque.js";
import { decodeFrame, type Encoder, encodePieces } from "../../../lib/wire/codec.js";
import { buildFileHeader, fileHeaderBytes, parseFileHeader } from "../journal/file-header.js";
import type { Chunk } from "../state/chunk.js";
import type { DedupImage } from "../state/dedup-window.js";
import type { ShardState } from "../state/shard-state.js";
import { imageOf, restore, type Snapshot } from "../state/snapshot.js";

/** A block's length and checksum. */
const blockPrefixBytes = 8;
const chunksPerBlock = 192;
const recordsPerBlock = 4096;
/** A sync of hundreds of megabytes at once would hold up the journal's syncs behind it. */
const blocksPerSync = 8;

const emptyBlock = CheckpointBlock.decode(new Uint8Array(0));
/** Of the field `CheckpointBlock.dedups`. */
const dedupsTag = 0x2a;

/** Writes a block with just these ids. */
export const dedupBlock: Encoder<DedupImage> = {
  encode: ({ rest, ids }, writer) => Dedup.encode(rest, writer.uint32(dedupsTag).fork()).raw(ids).join(),
};

export interface Checkpoint {
  readonly position: number;
  readonly bytes: number;
}

export function checkpointPath(directory: string): string {
  return join(directory, "checkpoint");
}

/** Writes the snapshot beside the current checkpoint, a block in each turn of the event loop. Returns its size. */
export async function draftCheckpoint(
  { disk, clock }: FileHost,
  directory: string,
  head: CheckpointHead,
  snapshot: Snapshot,
  onChunk: (chunk: Chunk) => void,
): Promise<number> {
  let offset = fileHeaderBytes;
  await withFile(disk, checkpointPath(directory) + temporarySuffix, async (file) => {
    let written = 0;
    const writePieces = async (pieces: Uint8Array[]): Promise<void> => {
      const block = joined(pieces);
      const prefix = Buffer.alloc(blockPrefixBytes);
      prefix.writeUInt32LE(block.length, 0);
      prefix.writeUInt32LE(crc32(block, offset % 2 ** 32), 4);
      await file.write([prefix, block], offset);
      offset += blockPrefixBytes + block.length;
      await (++written % blocksPerSync === 0 ? file.sync() : new Promise<void>((resolve) => clock.soon(resolve)));
    };
    const write = (content: Partial<CheckpointBlock>): Promise<void> =>
      writePieces(encodePieces(CheckpointBlock, { ...emptyBlock, ...content }));

    await file.truncate(0);
    await file.write([buildFileHeader("RLSC", { salt: 0, position: head.position })], 0);
    await write({ head });
    for (const [name, rows] of Object.entries(snapshot.tables)) {
      const perBlock = name === "rosters" ? 32 : recordsPerBlock;
      for (let at = 0; at < rows.length; at += perBlock) await write({ [name]: rows.slice(at, at + perBlock) });
    }
    for (const image of snapshot.dedups) await writePieces(encodePieces(dedupBlock, image()));
    for (let chunks = snapshot.take(chunksPerBlock); chunks.length > 0; chunks = snapshot.take(chunksPerBlock)) {
      chunks.forEach(onChunk);
      await write({ chunks: chunks.map(imageOf) });
    }
    await write({ end: true });
    await file.sync();
  });
  return offset;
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
