import { Schedule } from "../../lib/collections/schedule.js";
import type { Clock } from "../../lib/host/clock.js";

/** Virtual time and seeded chance. Events run one at a time, each with all the promises that it settles. */
export class World {
  nowMs = 1_800_000_000_000;
  private readonly startMs = this.nowMs;
  private readonly events = new Schedule<{ wakeAtMs: number; heapIndex: number; action: () => void }>();
  private state: number;
  readonly history: string[] = [];
  /** Runs between any two events, and fails the story by throwing. */
  audit = () => {};

  constructor(readonly seed: number) {
    this.state = Math.imul(seed, 0x9e3779b1) ^ 0x5bd1e995;
  }

  /** From 0 up to 1: a counter, passed through a mixing function. */
  random() {
    this.state = (this.state + 0x9e3779b9) | 0;
    let mixed = Math.imul(this.state ^ (this.state >>> 16), 0x85ebca6b);
    mixed = Math.imul(mixed ^ (mixed >>> 13), 0xc2b2ae35);
    return ((mixed ^ (mixed >>> 16)) >>> 0) / 2 ** 32;
  }

  below = (limit: number) => Math.floor(this.random() * limit);
  chance = (share: number) => this.random() < share;
  pick = <Item>(items: readonly Item[]) => items[this.below(items.length)] as Item;
  bytes = (length: number) => Buffer.from(Array.from({ length }, () => this.below(256)));
  /** Mostly short, and now and then many times as long. */
  delay = (typicalMs: number) => typicalMs * (0.2 + this.random()) * (this.chance(0.02) ? 30 : 1);

  note(text: string) {
    this.history.push(`${((this.nowMs - this.startMs) / 1000).toFixed(3)} ${text}`);
  }

  after(ms: number, action: () => void) {
    const event = { wakeAtMs: Infinity, heapIndex: 0, action };
    this.events.set(event, this.nowMs + ms);
    return { cancel: () => this.events.set(event, Infinity) };
  }

  sleep = (ms: number) => new Promise<void>((resolve) => this.after(ms, resolve));

  /** Runs events until the story has ended. */
  async run<Result>(story: () => Promise<Result>, limitMs = 1_200_000) {
    let ended = false;
    const told = story().finally(() => {
      ended = true;
    });
    told.catch(() => {});
    let [count, countedAtMs] = [0, this.nowMs];
    for (const deadline = this.nowMs + limitMs; ; ) {
      // A tick that is queued from a microtask runs only once all microtasks have.
      await new Promise((resolve) => process.nextTick(resolve));
      if (ended) return told;
      this.audit();
      const event = this.events.due(deadline);
      if (event === undefined) throw new Error("The story is stuck.");
      if (++count % 100_000 === 0) {
        if (this.nowMs - countedAtMs < 2000) throw new Error("Something spins.");
        countedAtMs = this.nowMs;
      }
      this.nowMs = event.wakeAtMs;
      this.events.set(event, Infinity);
      event.action();
    }
  }

  async until(what: string, condition: () => boolean, timeoutMs = 120_000) {
    for (const deadline = this.nowMs + timeoutMs; !condition(); await this.sleep(20)) {
      if (this.nowMs > deadline) throw new Error(`Gave up waiting until ${what}.`);
    }
  }
}

/** One life of a process. Nothing of it runs once it is dead, or while it is frozen. */
export class SimProcess {
  alive = true;
  readonly onDeath = new Set<() => void>();
  private frozen: (() => void)[] | undefined;
  /** No two clocks agree. Changing this makes the time of day jump, and leaves timers alone. */
  skewMs: number;
  private readonly bornAtMs: number;

  constructor(
    readonly world: World,
    readonly name: string,
  ) {
    this.skewMs = world.below(200);
    this.bornAtMs = world.nowMs;
  }

  get running() {
    return this.alive && this.frozen === undefined;
  }

  run(action: () => void) {
    if (this.frozen !== undefined) this.frozen.push(action);
    else if (this.alive) action();
  }

  freeze() {
    this.frozen ??= [];
  }

  thaw() {
    const held = this.frozen ?? [];
    this.frozen = undefined;
    for (const action of held) this.run(action);
  }

  die() {
    this.alive = false;
    this.frozen = undefined;
    for (const action of this.onDeath) action();
  }

  readonly clock: Clock = {
    nowMs: () => Math.floor(this.world.nowMs) + this.skewMs,
    steadyMs: () => Math.floor(this.world.nowMs - this.bornAtMs),
    after: (ms, action) => {
      let cancelled = false;
      const timer = this.world.after(ms, () => this.run(() => cancelled || action()));
      return {
        cancel() {
          cancelled = true;
          timer.cancel();
        },
      };
    },
    every: (ms, action) => {
      const tick = () => {
        timer = this.clock.after(ms, tick);
        action();
      };
      let timer = this.clock.after(ms, tick);
      return { cancel: () => timer.cancel() };
    },
    soon: (action) => void this.clock.after(0.01, action),
  };

  sleep = (ms: number) => new Promise<void>((resolve) => this.clock.after(ms, resolve));
}
