import type { ClusterView, Row } from "../../lib/coordination/cluster-view.js";
import { byPodName, withoutRevision } from "../../lib/coordination/cluster-view.js";
import type { Timer } from "../../lib/host/clock.js";
import type { Host } from "../../lib/host/host.js";
import type { Change, PodFacts } from "./placement.js";
import { nextChange } from "./placement.js";
import { Reshaper } from "./reshaper.js";

const tickMs = 100;
const rebuildAfterMsDefault = 60_000;

export interface ControllerSettings {
  readonly pod: string;
  readonly replicaCount: number;
  /** How long a pod may be without its lease before its replicas are rebuilt elsewhere. */
  readonly rebuildAfterMs?: number;
}

/**
 * Places shards and their replicas, and takes destinations through changes of their members. It acts in the pod that has
 * held its lease longest. Two that act at once do no harm, since each step is a compare-and-swap.
 */
export class Controller {
  private readonly absentMs = new Map<string, number>();
  private readonly reshaper: Reshaper;
  private readonly ticker: Timer;
  /** The number of shards when all destinations were last looked at, or -1 if that is due. */
  private reviewedShards = -1;
  private placing = false;
  private closed = false;

  constructor(
    private readonly host: Host,
    private readonly view: ClusterView,
    private readonly settings: ControllerSettings,
  ) {
    this.reshaper = new Reshaper(host, view, () => this.isInCharge);
    view.onChange((table, name) => {
      // A listing arrives key by key, and must be whole before anything is concluded from it.
      if (table === "destinations") queueMicrotask(() => this.reshaper.review([name]));
      else if (table !== "config" && table !== "access") queueMicrotask(() => void this.place());
      if (table === "alive") this.reviewedShards = -1;
    });
    this.ticker = host.clock.every(tickMs, () => this.tick());
  }

  close(): void {
    this.closed = true;
    this.ticker.cancel();
    this.reshaper.close();
  }

  private get isInCharge(): boolean {
    const { alive } = this.view.tables;
    const own = alive.get(this.settings.pod);
    return (
      !this.closed &&
      !this.view.isLost &&
      own !== undefined &&
      Array.from(alive.values()).every(({ revision }) => revision >= own.revision)
    );
  }

  private tick(): void {
    const { pods, alive, shards, destinations } = this.view.tables;
    this.reshaper.tick(tickMs);
    // Those that asked for more members than there were shards can grow now.
    if (this.reviewedShards !== shards.size && this.isInCharge) this.reshaper.review(destinations.keys());
    this.reviewedShards = this.isInCharge ? shards.size : -1;
    for (const pod of pods.keys()) {
      const wasGone = this.isGone(pod);
      this.absentMs.set(pod, alive.has(pod) ? 0 : (this.absentMs.get(pod) ?? 0) + tickMs);
      if (this.isGone(pod) && !wasGone) void this.place();
    }
  }

  private isGone(pod: string): boolean {
    const { rebuildAfterMs = rebuildAfterMsDefault } = this.settings;
    return !this.view.tables.alive.has(pod) && (this.absentMs.get(pod) ?? 0) > rebuildAfterMs;
  }

  private async place(): Promise<void> {
    if (this.placing) return;
    const { view } = this;
    this.placing = true;
    for (let change = this.plan(); change !== undefined; change = this.plan()) {
      const { shard, record, reason } = change;
      const { replicas, leaving } = record;
      this.host.log.info({ shard, replicas, leaving, reason }, "placing a shard");
      // It rejects only when the pod is stopping.
      if (!(await view.swap("shards", String(shard), view.shard(shard)?.revision ?? 0, record).catch(() => {}))) return;
    }
    this.placing = false;
  }

  private plan(): Change | undefined {
    if (!this.isInCharge) return undefined;
    const { view } = this;
    const pods = Array.from(view.tables.pods)
      .sort(([left], [right]) => byPodName(left, right))
      .map(([pod, { zone, draining }]): [string, PodFacts] => {
        const presence = view.tables.alive.has(pod) ? "alive" : this.isGone(pod) ? "gone" : "absent";
        return [pod, { zone, state: draining ? "draining" : presence }];
      });
    const shards = view.shardIds().map((shard) => withoutRevision(view.shard(shard) as Row<"shards">));
    return nextChange({ pods: new Map(pods), shards, replicaCount: this.settings.replicaCount });
  }
}
