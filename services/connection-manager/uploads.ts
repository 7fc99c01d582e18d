import { KiB, MiB } from "../../lib/message/limits.js";

const smallBytesMax = 64 * KiB;
const totalBytesMax = 64 * MiB;
/** Past the total this many are still read, or none would ever be whole. */
const turns = 4;
const silentMsMax = 1000;

export interface Uploader {
  /** `mustWait` may have changed. */
  regulate(): void;
}

/** Large frames that have arrived in part. They take turns, since many at once would fill the memory before one is whole. */
export class Uploads {
  /** In the order of their turns. */
  private readonly all = new Map<Uploader, { bytes: number; silentMs: number }>();
  private totalBytes = 0;

  constructor(private readonly isIntakeFull: () => boolean) {}

  /** Call it after each read, and with 0 at the end. */
  note(uploader: Uploader, unfinishedBytes: number): void {
    const [before, bytes] = [this.all.get(uploader)?.bytes ?? 0, unfinishedBytes > smallBytesMax ? unfinishedBytes : 0];
    this.totalBytes += bytes - before;
    if (bytes < before) this.all.delete(uploader);
    if (bytes > 0) this.all.set(uploader, { bytes, silentMs: 0 });
  }

  mustWait(uploader: Uploader): boolean {
    if (!this.all.has(uploader)) return false;
    return this.isIntakeFull() || (this.totalBytes >= totalBytesMax && !this.first().includes(uploader));
  }

  tick(elapsedMs: number): void {
    // One that has stopped halfway must not hold the others up.
    for (const uploader of this.isIntakeFull() ? [] : this.first()) {
      const { bytes, silentMs } = this.all.get(uploader) as { bytes: number; silentMs: number };
      if (silentMs >= silentMsMax) this.all.delete(uploader);
      this.all.set(uploader, { bytes, silentMs: silentMs >= silentMsMax ? 0 : silentMs + elapsedMs });
    }
    for (const uploader of Array.from(this.all.keys())) uploader.regulate();
  }

  private first(): Uploader[] {
    const found: Uploader[] = [];
    for (const uploader of this.all.keys()) if (found.push(uploader) === turns) break;
    return found;
  }
}
