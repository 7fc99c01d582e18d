import type { LaneAdvanced } from "../../../gen/relais/internal/v1/journal.js";
import type { Sent } from "../../../gen/relais/v1/broker.js";

const refusalsMax = 4096;

export class LaneState {
  nextNumber = 1;
  /** Answers up to this number are forgotten. */
  answeredThrough = 0;
  /** By number, in order. A used number that is not here was stored whole. */
  readonly refusals = new Map<number, Sent>();
  /** Known only to the primary. */
  usedAtMs: number | undefined;

  constructor(readonly user: string) {}

  advance({ answeredThrough, refused }: LaneAdvanced): void {
    if (refused !== undefined) this.refusals.set(this.nextNumber, refused);
    this.nextNumber++;
    this.answeredThrough = Math.max(this.answeredThrough, answeredThrough);
    if (this.refusals.size === 0) return;
    for (const number of this.refusals.keys()) {
      if (number > this.answeredThrough && this.refusals.size <= refusalsMax) break;
      this.refusals.delete(number);
      this.answeredThrough = Math.max(this.answeredThrough, number);
    }
  }
}
