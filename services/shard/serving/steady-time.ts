import type { Clock } from "../../../lib/host/clock.js";
import { tickMs } from "../replication/timing.js";

/** Starts at the time of day, and then moves with the ticks, so that it follows no jump of the clock. */
export class SteadyTime {
  private tickedMs: number;
  private tickedAtMs: number;

  constructor(private readonly clock: Clock) {
    this.tickedMs = this.tickedAtMs = clock.nowMs();
  }

  get ms(): number {
    return this.tickedMs + Math.min(Math.max(this.clock.nowMs() - this.tickedAtMs, 0), tickMs);
  }

  tick(elapsedMs: number): void {
    this.tickedMs += elapsedMs;
    this.tickedAtMs = this.clock.nowMs();
  }
}
