import type { Coordinator, Stored } from "../../lib/coordination/coordinator.js";
import type { SimNetwork } from "./network.js";
import type { SimProcess, World } from "./world.js";

const leaseMs = 2000;
const callTimeoutMs = 1000;

/** An etcd whose requests and replies get lost, whose writes may land long after their timeout, and whose watches lag. */
export class SimEtcd {
  down = false;
  /** The share of calls that go wrong. */
  lossRate = 0;
  readonly entries = new Map<string, Stored>();
  private readonly changes: [key: string, value: string | undefined][] = [];
  private readonly leases = new Map<string, number>();
  private readonly followers = new Set<() => void>();

  constructor(
    private readonly world: World,
    private readonly network: SimNetwork,
  ) {
    const sweep = () => {
      for (const [key, endMs] of this.leases) if (!this.down && endMs < world.nowMs) this.put(key, undefined);
      world.after(250, sweep);
    };
    sweep();
  }

  get revision() {
    return this.changes.length;
  }

  read(key: string) {
    return JSON.parse(this.entries.get(key)?.value ?? "null");
  }

  expireLeases() {
    for (const key of this.leases.keys()) this.put(key, undefined);
  }

  connect(process: SimProcess): Coordinator {
    const { world } = this;
    const reachable = () =>
      !this.down && !this.network.isCut(process.name, "etcd") && !this.network.isCut("etcd", process.name);
    const call = <Result>(action: () => Result) =>
      new Promise<Result>((resolve, reject) => {
        const timeout = process.clock.after(callTimeoutMs, () => reject(new Error("deadline exceeded")));
        const fate = world.chance(this.lossRate)
          ? world.pick(["request lost", "reply lost", "lands late"])
          : "answered";
        if (!reachable() || fate === "request lost") return;
        world.after(fate === "lands late" ? callTimeoutMs + world.below(3000) : world.delay(1), () => {
          const result = action();
          if (fate === "answered") process.clock.after(world.delay(1), () => resolve(timeout.cancel() ?? result));
        });
      });
    let announced: { key: string; cancel(): void } | undefined;

    return {
      get: (key) => call(() => this.entries.get(key)),
      swap: (key, revision, value) =>
        call(() => {
          if ((this.entries.get(key)?.revision ?? 0) === revision) this.put(key, value);
          return this.entries.get(key);
        }),
      watch: (watcher) => {
        let [seen, scheduled] = [-1, false];
        const catchUp = () => {
          scheduled = false;
          if (!reachable()) return follow(100);
          if (seen < 0 || world.chance(0.05)) watcher.onListing(new Map(this.entries), this.changes.length);
          else
            for (const [index, [key, value]] of this.changes.slice(seen).entries())
              watcher.onChange(key, value, seen + index + 1);
          seen = this.changes.length;
        };
        const follow = (delayMs = world.delay(world.chance(this.lossRate) ? 500 : 2)) => {
          if (!scheduled) process.clock.after(delayMs, catchUp);
          scheduled = true;
        };
        this.followers.add(follow);
        process.onDeath.add(() => this.followers.delete(follow));
        follow();
      },
      announce: (key) => {
        const renew = () =>
          call(() => {
            if (!this.entries.has(key)) this.put(key, "{}");
            this.leases.set(key, world.nowMs + leaseMs);
          }).catch(() => {});
        announced = { key, ...process.clock.every(500, renew) };
        void renew();
      },
      close: async () => {
        announced?.cancel();
        await call(() => announced && this.put(announced.key, undefined)).catch(() => {});
      },
    };
  }

  private put(key: string, value: string | undefined) {
    const revision = this.changes.push([key, value]);
    if (value !== undefined) this.entries.set(key, { value, revision });
    else {
      this.entries.delete(key);
      this.leases.delete(key);
    }
    for (const follow of this.followers) follow();
  }
}
