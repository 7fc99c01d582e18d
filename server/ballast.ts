import { randomBytes } from "node:crypto";
import { statSync, truncateSync } from "node:fs";
import { appendFile } from "node:fs/promises";
import { join } from "node:path";
import type { Disk } from "../lib/host/disk.js";
import { MiB } from "../lib/message/limits.js";

const baseBytesMax = 64 * MiB;
/** Whatever has filled the disk may take what is given up too, so only a little is given up at a time. */
const sliceBytes = 4 * MiB;
const upkeepMs = 1000;

/**
 * A file that only holds space. Refusing sends keeps messages from filling a disk, but another program still can.
 * A write that finds no room then takes it from here, so that acknowledging and restarting keep working.
 */
export class Ballast {
  /** Use it in place of the real one. A sync is never tried again, since the kernel may have dropped its data. */
  readonly disk: Disk;
  private readonly path: string;
  private timer: NodeJS.Timeout | undefined;
  private growing: Promise<void> | undefined;

  constructor(
    disk: Disk,
    private readonly directory: string,
  ) {
    this.path = join(directory, "ballast");
    this.disk = {
      ...disk,
      makeDirectory: (path) => this.withRoom(() => disk.makeDirectory(path)),
      rename: (from, to) => this.withRoom(() => disk.rename(from, to)),
      open: async (path) => {
        const file = await this.withRoom(() => disk.open(path));
        return { ...file, write: (pieces, offset) => this.withRoom(() => file.write(pieces, offset)) };
      },
    };
  }

  /** `extraBytes` gives what is needed beyond the usual, or undefined while the directory must be left as it is. */
  keepUp(extraBytes: () => number | undefined): void {
    this.timer = setInterval(() => {
      const extra = extraBytes();
      if (extra === undefined) return;
      // A disk that fails is for the journal to report.
      this.growing ??= this.resize(extra)
        .catch(() => {})
        .finally(() => {
          this.growing = undefined;
        });
    }, upkeepMs).unref();
  }

  async close(): Promise<void> {
    clearInterval(this.timer);
    await this.growing;
  }

  private get bytes(): number {
    return statSync(this.path, { throwIfNoEntry: false })?.size ?? 0;
  }

  private async resize(extraBytes: number): Promise<void> {
    const { freeBytes, totalBytes } = await this.disk.space(this.directory);
    const wantedBytes = Math.min(totalBytes / 8, baseBytesMax) + extraBytes;
    if (this.bytes > 2 * wantedBytes) truncateSync(this.path, Math.floor(wantedBytes));
    let block: Buffer | undefined;
    for (let left = Math.min(wantedBytes - this.bytes, freeBytes - 4 * sliceBytes); left >= MiB; left -= MiB) {
      // Zeros would take no room where files are compressed.
      block ??= randomBytes(MiB);
      await appendFile(this.path, block, { mode: 0o600 });
    }
  }

  private withRoom<Result>(attempt: () => Promise<Result>): Promise<Result> {
    return attempt().catch((error: NodeJS.ErrnoException) => {
      const bytes = error.code === "ENOSPC" || error.code === "EDQUOT" ? this.bytes : 0;
      if (bytes === 0) throw error;
      truncateSync(this.path, Math.max(bytes - sliceBytes, 0));
      return this.withRoom(attempt);
    });
  }
}
