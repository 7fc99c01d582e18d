export interface Timer {
  cancel(): void;
}

export interface Clock {
  /** Milliseconds since 1970, for times that are stored, sent or shown. It may jump, so it measures no wait. */
  nowMs(): number;
  /**
   * For waits, from an origin that only this process knows. It never jumps, but runs on while the process is paused,
   * so another's silence is measured by counting ticks of `every` instead.
   */
  steadyMs(): number;
  after(ms: number, action: () => void): Timer;
  /** Ticks that a pause of this process swallowed are not made up for. */
  every(ms: number, action: () => void): Timer;
  /** Runs once the input of this turn of the event loop has been handled, which is how batches form. */
  soon(action: () => void): void;
}

export const systemClock: Clock = {
  nowMs: Date.now,
  steadyMs: () => Math.floor(performance.now()),
  after(ms, action) {
    const timer = setTimeout(action, ms);
    return { cancel: () => clearTimeout(timer) };
  },
  every(ms, action) {
    const timer = setInterval(action, ms);
    return { cancel: () => clearInterval(timer) };
  },
  soon: (action) => void setImmediate(action),
};

export function sleep(clock: Clock, ms: number): Promise<void> {
  return new Promise((resolve) => clock.after(ms, resolve));
}

/** Polls, for the rare waits at start and stop. Returns whether the condition came true in time. */
export async function waitUntil(clock: Clock, timeoutMs: number, condition: () => boolean): Promise<boolean> {
  for (let waitedMs = 0; waitedMs < timeoutMs && !condition(); waitedMs += 2) await sleep(clock, 2);
  return condition();
}
