import type { Clock } from "../../lib/host/clock.js";

const creditMin = 100;
const hurryMs = 200;

/**
 * How many messages to fetch beyond a peer's credit. One that gets through half of a wide credit in a moment would else
 * wait for the shard after each renewal. Any other gets none, so that slow consumers keep nothing from the rest.
 */
export class Lookahead {
  count = 0;
  private sinceMs = -Infinity;
  private takenSince = 0;

  constructor(private readonly clock: Pick<Clock, "steadyMs">) {}

  onTaken(): void {
    this.takenSince++;
  }

  onCredit(credit: number): void {
    const nowMs = this.clock.steadyMs();
    const isSlow = nowMs - this.sinceMs > hurryMs || credit < creditMin;
    if (!isSlow && this.takenSince < credit / 2) return;
    this.count = isSlow ? 0 : credit;
    [this.sinceMs, this.takenSince] = [nowMs, 0];
  }
}
