import { tickMs } from "../replication/timing.js";

/**
 * Starts at the time of day, and then moves with the ticks. So it counts neither a jump of the clock nor a pause of
 * this process, for which no consumer is to blame. The time of day only fills in between two ticks.
 */
export class SteadyTime {
  private tickedMs: number;
  private sinceTickMs = 0;

  constructor(private tickedAtMs: number) {
    this.tickedMs = tickedAtMs;
  }

  at(nowMs: number): number {
    this.sinceTickMs = Math.min(Math.max(nowMs - this.tickedAtMs, this.sinceTickMs), tickMs);
    return this.tickedMs + this.sinceTickMs;
  }

  /** Returns the new time. */
  tick(elapsedMs: number, nowMs: number): number {
    this.tickedMs += elapsedMs;
    this.tickedAtMs = nowMs;
    this.sinceTickMs = 0;
    return this.tickedMs;
  }
}
