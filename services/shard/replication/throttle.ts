import type { Clock } from "../../../lib/host/clock.js";
import { sleep } from "../../../lib/host/clock.js";
import { MiB } from "../../../lib/message/limits.js";

const catchUpBytesPerSecondDefault = 32 * MiB;

/** Paces all that a pod copies to replicas that are catching up, so that its live traffic keeps its latency. */
export class Throttle {
  private turn: Promise<void> = Promise.resolve();

  constructor(
    private readonly clock: Clock,
    private readonly bytesPerSecond = catchUpBytesPerSecondDefault,
  ) {}

  /** Resolves when these bytes are paid for. */
  pay(bytes: number): Promise<void> {
    this.turn = this.turn.then(() => sleep(this.clock, (1000 * bytes) / this.bytesPerSecond));
    return this.turn;
  }
}
