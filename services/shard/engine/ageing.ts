import { outcomeKeptMs } from "../state/transaction-table.js";
import type { Step } from "./step.js";

/** A greater change between two sweeps is a jump of the clock. */
const driftMsMax = 60_000;
const probationMs = 3_600_000;

/** Frees the memory of dedup ids and outcomes where no new one has done so. */
export class Ageing {
  private offsetMs = Infinity;
  private evenSinceMs = 0;

  sweep(step: Step): void {
    const { state, nowMs, steadyMs } = step;
    if (Math.abs(nowMs - steadyMs - this.offsetMs) > driftMsMax) this.evenSinceMs = steadyMs;
    this.offsetMs = nowMs - steadyMs;
    const oldestOutcomeMs = state.transactions.outcomes.values().next().value?.atMs ?? Infinity;
    // After a jump or a takeover a fresh outcome may look old. Without it, a repeated commit would be told "rolled back".
    const isDue =
      oldestOutcomeMs + outcomeKeptMs <= nowMs
        ? steadyMs - this.evenSinceMs >= probationMs
        : Array.from(state.destinations.values()).some(
            ({ dedup, policy }) => (dedup?.oldestMs ?? Infinity) + policy.dedupWindowMs < nowMs,
          );
    if (isDue) step.record({ $case: "aged", value: nowMs });
  }
}
