import { type ClusterView, clusterRow } from "../../lib/coordination/cluster-view.js";
import type { ShardLink } from "../../lib/routing/shard-link.js";

/** Long enough for a restarted pod to be dialled, or for etcd to elect a leader. */
const suspicionMs = 3000;
const askingMs = 500;

/**
 * Notices that this connection manager is cut off from the cluster, as in a zone that apps can still reach. It answers
 * their heartbeats, so they would stay for good while the other zones serve.
 */
export class Lookout {
  private sinceAskingMs = 0;
  private suspectedMs: number | undefined;
  private isAsking = false;

  constructor(
    private readonly view: ClusterView,
    private readonly links: ReadonlyMap<number, ShardLink>,
    /** Called again every few seconds, for those who have come meanwhile. */
    private readonly onCutOff: () => void,
  ) {}

  tick(elapsedMs: number): void {
    this.sinceAskingMs += elapsedMs;
    if (this.suspectedMs !== undefined) this.suspectedMs += elapsedMs;
    if (this.sinceAskingMs < askingMs || this.isAsking) return;
    this.sinceAskingMs = 0;
    this.isAsking = true;
    void this.looksCutOff().then((isCutOff) => {
      this.isAsking = false;
      this.suspectedMs = isCutOff && this.servesNothing ? (this.suspectedMs ?? 0) : undefined;
      if ((this.suspectedMs ?? 0) < suspicionMs) return;
      this.suspectedMs = 0;
      this.onCutOff();
    });
  }

  private get servesNothing(): boolean {
    return this.links.size > 0 && Array.from(this.links.values()).every(({ hindrance }) => hindrance !== "");
  }

  /** If etcd says that the primaries are gone, no other connection manager does better, and clients should hear why. */
  private async looksCutOff(): Promise<boolean> {
    if (!this.servesNothing) return false;
    try {
      await this.view.fetch("cluster", clusterRow);
      for (const { isSilent, shard } of this.links.values()) {
        if (isSilent && (await this.view.fetch("alive", this.view.shard(shard)?.primary.pod ?? ""))) return true;
      }
      return false;
    } catch {
      return true;
    }
  }
}
