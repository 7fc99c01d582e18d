import { crc32 } from "node:zlib";
import type { ConnectorStatus } from "../../gen/relais/v1/operations.js";
import type { ConnectorRecord } from "../../lib/coordination/cluster-view.js";
import { configRow } from "../../lib/coordination/cluster-view.js";
import type { Timer } from "../../lib/host/clock.js";
import { randomId } from "../../lib/host/host.js";
import { ownerOf } from "../../lib/routing/layout.js";
import type { Home } from "./job.js";
import type { Supervisor } from "./supervisor.js";

/** Longer than a shard pod's, since a connector that loses it must stop its work. */
const leaseSeconds = 2;

const reviewMs = 1000;
const swapMsMax = 5000;

/**
 * Runs its share of the connectors. It owns one while its lease lasts. That only keeps two from working at once for
 * long: what must not happen twice is decided by the shards.
 */
export class Worker {
  /** A process that has restarted is a stranger, and waits for its predecessor's lease like any other. */
  private readonly id: string;
  private readonly supervisors = new Map<string, Supervisor>();
  private readonly changing = new Set<string>();
  private readonly ticker: Timer;
  private isClosed = false;

  constructor(
    private readonly home: Home,
    private readonly name: string,
  ) {
    const { host, view } = home;
    this.id = `${name}/${randomId(host)}`;
    view.onChange((table) => ["config", "workers", "owners"].includes(table) && this.review());
    this.ticker = host.clock.every(reviewMs, () => this.review());
    host.coordinator.announce(`workers/${this.id}`, leaseSeconds);
  }

  report(): ConnectorStatus[] {
    return Array.from(this.supervisors.values(), ({ status }) => status);
  }

  /** Others take over once the lease is withdrawn, which follows this. */
  async close(): Promise<void> {
    this.isClosed = true;
    this.ticker.cancel();
    await Promise.all(Array.from(this.supervisors.values(), (supervisor) => supervisor.follow(undefined)));
  }

  private review(): void {
    const records = new Map(Object.entries(this.home.view.tables.config.get(configRow)?.connectors ?? {}));
    for (const name of this.isClosed ? [] : new Set([...records.keys(), ...this.supervisors.keys()])) {
      const change = this.changing.has(name) ? undefined : this.adjust(name, records.get(name));
      if (change === undefined) continue;
      this.changing.add(name);
      // After a failure the next tick tries again.
      void change
        .finally(() => this.changing.delete(name))
        .then(
          () => this.review(),
          () => {},
        );
    }
  }

  /** Gives the next step, if one is needed. */
  private adjust(name: string, record: ConnectorRecord | undefined): Promise<unknown> | undefined {
    const { view } = this.home;
    const { workers, owners } = view.tables;
    const { worker = "", revision = 0 } = owners.get(name) ?? {};
    const [supervisor, preferred] = [this.supervisors.get(name), this.preferredFor(name)];
    // While its own lease is missing, as when all have expired at once, it keeps what nobody has taken.
    const isWanted = record !== undefined && (preferred === this.id || !workers.has(this.id));
    const handTo = (heir: string): Promise<unknown> => view.swap("owners", name, revision, { worker: heir }, swapMsMax);
    if (supervisor !== undefined && (worker !== this.id || !isWanted))
      return supervisor
        .follow(undefined)
        .then(() => this.supervisors.delete(name))
        .then(() => worker === this.id && handTo(""));
    if (worker !== this.id)
      return isWanted && workers.has(this.id) && !workers.has(worker) ? handTo(this.id) : undefined;
    if (!isWanted) return handTo("");
    if (supervisor === undefined) return this.supervise(name);
    void supervisor.follow(record);
    return undefined;
  }

  private async supervise(name: string): Promise<void> {
    const { Supervisor } = await import("./supervisor.js");
    this.supervisors.set(name, new Supervisor(this.home, name, this.name));
  }

  private preferredFor(name: string): string | undefined {
    const byLot = new Map(Array.from(this.home.view.tables.workers.keys(), (id) => [crc32(id), id]));
    return byLot.get(ownerOf(Array.from(byLot.keys()), name));
  }
}
