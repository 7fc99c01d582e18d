import type { Quotas } from "../../../lib/access/access-record.js";
import { RelaisError } from "../../../lib/errors/relais-error.js";

export const brokerQuotas = { connections: 20_000, consumers: 200_000, destinations: 100_000, sendRate: Infinity };
export const userQuotas = { connections: 10_000, consumers: 100_000, destinations: 20_000, sendRate: Infinity };

export type Countable = "connections" | "consumers";

/** What a user, or all of them, use of this connection manager. */
export class Usage {
  readonly counts = { connections: 0, consumers: 0 };
  limits: Required<Quotas>;
  private sendCredit = Infinity;
  private creditedAtMs = 0;

  constructor(
    /** As it starts a sentence. */
    private readonly owner: string,
    private readonly defaults: Required<Quotas>,
  ) {
    this.limits = defaults;
  }

  setLimits(limits: Quotas): void {
    this.limits = { ...this.defaults, ...limits };
  }

  checkRoom(kind: Countable | "destinations", count: number): void {
    if (count >= this.limits[kind]) throw this.refusal(`${this.limits[kind]} ${kind}`, kind);
  }

  /** A second's worth may be sent at once. */
  sendAllowance(steadyMs: number): number {
    const { sendRate } = this.limits;
    const earned = ((steadyMs - this.creditedAtMs) * sendRate) / 1000;
    this.sendCredit = sendRate === Infinity ? sendRate : Math.min(this.sendCredit + earned, sendRate);
    this.creditedAtMs = steadyMs;
    return Math.floor(this.sendCredit);
  }

  spend(count: number): void {
    this.sendCredit -= count;
  }

  sendRefusal(): RelaisError {
    return this.refusal(`${this.limits.sendRate} messages a second`, "sendRate");
  }

  private refusal(limit: string, setting: string): RelaisError {
    return new RelaisError(
      "LIMIT_REACHED",
      `${this.owner} is at its limit of ${limit}. An administrator can raise limits.${setting}.`,
    );
  }
}
