import type { Clock } from "../../lib/host/clock.js";

const creditMin = 100;
const hurryMs = 200;

/**
 * How many messages to fetch beyond a peer's credit. One that gets through half of a wide credit in a moment would else
 * wait for the shard after each renewal. One whose last renewal was slow gets none, since others could have those messages.
 */
export class Lookahead {
  count = 0;
  private sinceMs = -Infinity;
  private takenSince = 0;

  constructor(
    private readonly clock: Pick<Clock, "steadyMs">,
    private readonly isAllowed: () => boolean,
  ) {}

  onTaken(): void {
    this.takenSince++;
  }

  onCredit(credit: number): void {
    const nowMs = this.clock.steadyMs();
    const isSlow = nowMs - this.sinceMs > hurryMs || credit < creditMin;
    if (!isSlow && this.takenSince < credit / 2) return;
    this.count = isSlow || !this.isAllowed() ? 0 : credit;
    [this.sinceMs, this.takenSince] = [nowMs, 0];
  }
}
