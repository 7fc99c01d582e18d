import type { Clock } from "../../../lib/host/clock.js";

export const attemptsWindowMs = 60_000;
const failuresMax = { byUser: 10, byAddress: 100 };
const keysMax = 100_000;

/** Counts failed logins from each address. Another address is never locked out, so an attacker cannot shut a user out. */
export class LoginAttempts {
  /** Oldest first. */
  private readonly failures = new Map<string, { count: number; sinceMs: number }>();

  constructor(private readonly clock: Clock) {}

  isLockedOut(address: string, user: string): boolean {
    return this.countOf(address) >= failuresMax.byAddress || this.countOf(`${address} ${user}`) >= failuresMax.byUser;
  }

  noteFailure(address: string, user: string): void {
    for (const key of [address, `${address} ${user}`]) {
      const count = this.countOf(key) + 1;
      this.failures.set(key, { sinceMs: this.clock.steadyMs(), ...this.failures.get(key), count });
    }
    for (const key of this.failures.keys()) {
      if (this.countOf(key) > 0 && this.failures.size <= keysMax) break;
      this.failures.delete(key);
    }
  }

  private countOf(key: string): number {
    const { count = 0, sinceMs = 0 } = this.failures.get(key) ?? {};
    if (this.clock.steadyMs() - sinceMs < attemptsWindowMs) return count;
    this.failures.delete(key);
    return 0;
  }
}
