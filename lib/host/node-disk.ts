import { channel } from "node:diagnostics_channel";
import { fdatasync, fdatasyncSync, read, writevSync } from "node:fs";
import * as fs from "node:fs/promises";
import { dirname, resolve } from "node:path";
import { promisify } from "node:util";
import { byteLength } from "../message/opaque.js";
import type { Disk, WritableFile } from "./disk.js";

const syncInPool = promisify(fdatasync);
const readInto = promisify(read);
const inlineBytesMax = 64 * 1024;
const inlineMsMax = 1;

/** Gets the milliseconds that each sync of a file took. */
export const syncTimes = channel("relais.sync");

/**
 * On a fast disk a small sync takes less time than waking a pool thread and being woken by it, so it is made in place.
 * A running average of their times tells whether the disk is that fast.
 */
class Syncer {
  unsyncedBytes = 0;
  private static typicalMs = 2 * inlineMsMax;

  constructor(private readonly descriptor: number) {}

  async sync(): Promise<void> {
    const [small, startMs] = [this.unsyncedBytes <= inlineBytesMax, performance.now()];
    this.unsyncedBytes = 0;
    if (small && Syncer.typicalMs < inlineMsMax) fdatasyncSync(this.descriptor);
    else await syncInPool(this.descriptor);
    const tookMs = performance.now() - startMs;
    syncTimes.publish(tookMs);
    if (small) Syncer.typicalMs += (Math.min(tookMs, 4 * inlineMsMax) - Syncer.typicalMs) / 16;
  }
}

/** Files that are being read stay open for a moment, since opening one costs more than a small read. */
const readers = new Map<string, { handle: Promise<fs.FileHandle>; users: number }>();
const readersMax = 64;
const readerMs = 200;

function openReader(path: string): { handle: Promise<fs.FileHandle>; users: number } {
  const reader = { handle: fs.open(path, "r"), users: 0 };
  const isKept = readers.size < readersMax;
  const close = (): void => {
    if (readers.get(path) === reader) readers.delete(path);
    if (reader.users > 0) setTimeout(close, 1).unref();
    else reader.handle.then((handle) => handle.close()).catch(() => {});
  };
  if (isKept) readers.set(path, reader);
  setTimeout(close, isKept ? readerMs : 1).unref();
  return reader;
}

export const nodeDisk: Disk = {
  async makeDirectory(path) {
    const firstMade = await fs.mkdir(path, { recursive: true, mode: 0o700 });
    if (firstMade === undefined) return;
    for (let made = resolve(path); made.length >= resolve(firstMade).length; made = dirname(made)) {
      await nodeDisk.syncDirectory(dirname(made));
    }
  },

  list: (directory) => fs.readdir(directory),

  async syncDirectory(directory) {
    const handle = await fs.open(directory, "r");
    await handle.sync().finally(() => handle.close());
  },

  async size(path) {
    try {
      return (await fs.stat(path)).size;
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code === "ENOENT") return undefined;
      throw error;
    }
  },

  async read(path, offset, length) {
    const reader = readers.get(path) ?? openReader(path);
    const bytes = Buffer.allocUnsafe(length);
    let filled = 0;
    reader.users++;
    try {
      const { fd } = await reader.handle;
      while (filled < length) {
        const { bytesRead } = await readInto(fd, bytes, filled, length - filled, offset + filled);
        if (bytesRead === 0) break;
        filled += bytesRead;
      }
    } finally {
      reader.users--;
    }
    return bytes.subarray(0, filled);
  },

  async open(path): Promise<WritableFile> {
    const handle = await fs.open(path, fs.constants.O_WRONLY | fs.constants.O_CREAT, 0o600);
    const syncer = new Syncer(handle.fd);
    return {
      // A write only copies into the page cache, which takes less time than the trip to the thread pool and back.
      async write(pieces, offset) {
        const written = writevSync(handle.fd, pieces, offset);
        syncer.unsyncedBytes += written;
        if (written !== byteLength(pieces))
          throw Object.assign(new Error(`${path} took only a part of a write: is the disk full?`), { code: "ENOSPC" });
      },
      truncate(length) {
        syncer.unsyncedBytes = Infinity;
        return handle.truncate(length);
      },
      sync: () => syncer.sync(),
      close: () => handle.close(),
    };
  },

  // A path may name another file afterwards.
  rename: (from, to) => fs.rename(from, to).finally(() => readers.clear()),

  remove: (path) => fs.rm(path, { force: true, recursive: true }).finally(() => readers.delete(path)),

  async space(directory) {
    const { bavail, blocks, bsize } = await fs.statfs(directory);
    return { freeBytes: bavail * bsize, totalBytes: blocks * bsize };
  },
};
