import { KiB, MiB } from "../../lib/message/limits.js";

/** Every window may be this wide, whatever the others take. */
export const windowBytesMin = 64 * KiB;
const poolBytes = 64 * MiB;
/** A window takes at most this part of what the others leave, so busy ones settle at equal shares. */
const shareOfRest = 1 / 8;
const reviewMs = 1000;

export interface WindowUser {
  /** What it keeps in this process just now. */
  readonly heldBytes: number;
  /** Its window has narrowed, so it may have credit to take back. */
  onNarrowed(): void;
}

interface Usage {
  bytes: number;
  /** Let in since the last review, and between that and the one before. */
  recentBytes: number;
  earlierBytes: number;
}

/**
 * Shares this process's memory among flows. A window is what one may have on its way here or waiting here. It widens
 * with use and narrows without, so any number that stand still take the pool at most, beyond their minimum.
 */
export class WindowPool {
  private readonly usages = new Map<WindowUser, Usage>();
  private takenBytes = 0;
  private sinceReviewMs = 0;

  bytesOf(user: WindowUser): number {
    return windowBytesMin + (this.usages.get(user)?.bytes ?? 0);
  }

  onUse(user: WindowUser, bytes: number, windowBytesMax: number): void {
    const usage = this.usages.get(user) ?? { bytes: 0, recentBytes: 0, earlierBytes: 0 };
    this.usages.set(user, usage);
    usage.recentBytes += bytes;
    const share = Math.floor((poolBytes - this.takenBytes + usage.bytes) * shareOfRest);
    this.resize(user, usage, Math.min(usage.recentBytes + usage.earlierBytes, share, windowBytesMax - windowBytesMin));
  }

  tick(elapsedMs: number): void {
    this.sinceReviewMs += elapsedMs;
    if (this.sinceReviewMs < reviewMs) return;
    this.sinceReviewMs = 0;
    for (const [user, usage] of this.usages) {
      const { bytes, recentBytes } = usage;
      this.resize(user, usage, Math.min(bytes, recentBytes));
      [usage.earlierBytes, usage.recentBytes] = [recentBytes, 0];
      if (usage.bytes === 0) this.usages.delete(user);
      if (usage.bytes < bytes) user.onNarrowed();
    }
  }

  /** What a window has let in stays counted until it has left. */
  private resize({ heldBytes }: WindowUser, usage: Usage, wantedBytes: number): void {
    const bytes = Math.max(wantedBytes, Math.min(usage.bytes, heldBytes - windowBytesMin), 0);
    this.takenBytes += bytes - usage.bytes;
    usage.bytes = bytes;
  }
}
