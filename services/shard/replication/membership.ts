import type { ReplicaRef, Row } from "../../../lib/coordination/cluster-view.js";
import type { Follower, Leader } from "./follower.js";
import { joinLagBytesMax } from "./follower.js";

export function includes(members: readonly ReplicaRef[], id: string): boolean {
  return members.some((member) => member.id === id);
}

/** Keeps a primary's in-sync set, and knows whom a commit must wait for. */
export class Membership {
  /** The set in etcd, the set that a swap under way may leave there, and those about to be proposed. */
  private awaited: readonly ReplicaRef[];
  private swapping = false;
  private isCallingRoll = false;
  private closed = false;

  constructor(
    private readonly leader: Leader,
    private readonly followers: ReadonlyMap<string, Follower>,
    public row: Row<"shards">,
  ) {
    this.awaited = row.inSync;
  }

  private get inSyncMin(): number {
    return Math.min(2, this.row.replicas.length);
  }

  /** How far the log is on every disk that counts. */
  get syncedByAll(): number {
    if (this.row.inSync.length < this.inSyncMin) return 0;
    let position = this.leader.storage.journal.synced;
    for (const member of this.awaited) {
      if (!this.isSelf(member)) position = Math.min(position, this.followerOf(member)?.synced ?? 0);
    }
    return position;
  }

  /** Why nothing can be committed for now. */
  get hindrance(): string | undefined {
    if (this.row.inSync.length < this.inSyncMin) return "it waits for its first backup";
    const missing = this.awaited.filter((member) => this.faultOf(member) !== undefined);
    if (missing.length === 0) return undefined;
    const names = missing.map((member) => `${member.pod} (${this.faultOf(member)})`).join(" and ");
    return this.swapping ? `it needs etcd to go on without ${names}` : `it needs a second copy, and waits for ${names}`;
  }

  /** The backups that could take over now. */
  get heirs(): Follower[] {
    return this.row.inSync.flatMap((member) => this.followerOf(member) ?? []).filter(({ streaming }) => streaming);
  }

  /** Whether a backup is waited for but not yet proposed, so that each of its syncs may matter. */
  get admitting(): boolean {
    return !this.swapping && (this.awaited.length > this.row.inSync.length || this.row.inSync.length === 0);
  }

  awaits({ replicaId }: Follower): boolean {
    return includes(this.awaited, replicaId);
  }

  /** The controller changes the record too, when it moves a replica. A swap under way finds that out by itself. */
  adopt(row: Row<"shards">): boolean {
    if (this.swapping || row.epoch !== this.row.epoch || row.revision <= this.row.revision) return false;
    this.row = row;
    return true;
  }

  /** `adoptedEnd` is the end of this epoch's first entry. */
  review(adoptedEnd: number): void {
    if (this.swapping || this.closed) return;
    const { inSync, primary } = this.row;
    const { journal, committed } = this.leader.storage;
    const joining = Array.from(this.followers.values())
      .filter(({ streaming, replicaId }) => streaming && !includes(inSync, replicaId))
      .filter(({ synced, replicaId }) => committed - synced <= joinLagBytesMax || includes(this.awaited, replicaId));
    const refOf = ({ pod, replicaId }: Follower): ReplicaRef => ({ pod, id: replicaId });
    this.awaited = [...inSync, ...joining.map(refOf)];

    const added = joining.filter(({ synced }) => synced >= Math.max(committed, adoptedEnd)).map(refOf);
    const all = [...(inSync.length === 0 ? [primary] : inSync), ...added];
    const next = all.filter((member) => this.faultOf(member) === undefined);
    const isDropping = next.length < all.length;
    // A backup may be dead without our knowing. Left as the only other member, it would keep a restarted primary waiting.
    if (isDropping && !this.isCallingRoll) for (const follower of this.followers.values()) follower.callRoll();
    this.isCallingRoll = isDropping;
    const present = next.filter((member) => !isDropping || this.isSelf(member) || this.followerOf(member)?.isPresent);
    if (present.length < this.inSyncMin || (inSync.length === 0 && journal.synced < adoptedEnd)) return;
    if (isDropping || added.length > 0 || inSync.length === 0) void this.swap(next);
  }

  close(): void {
    this.closed = true;
  }

  private async swap(inSync: readonly ReplicaRef[]): Promise<void> {
    const { seat, epoch } = this.leader;
    const { revision, ...record } = this.row;
    this.swapping = true;
    // It rejects only when the pod is stopping.
    const row = await seat.view.swap("shards", String(seat.shard), revision, { ...record, inSync }).catch(() => {});
    if (row === undefined || this.closed) return;
    if (row.epoch !== epoch) return this.leader.onSuperseded();
    seat.host.log.info(
      { shard: seat.shard, epoch, inSync: row.inSync.map(({ pod }) => pod) },
      "the in-sync set changed",
    );
    this.row = row;
    this.swapping = this.isCallingRoll = false;
    this.leader.review();
  }

  private isSelf({ id }: ReplicaRef): boolean {
    return id === this.row.primary.id;
  }

  private followerOf({ pod, id }: ReplicaRef): Follower | undefined {
    const follower = this.followers.get(pod);
    return follower?.replicaId === id ? follower : undefined;
  }

  private faultOf(member: ReplicaRef): string | undefined {
    if (this.isSelf(member)) return undefined;
    const follower = this.followers.get(member.pod);
    const id = follower?.standing?.replicaId ?? member.id;
    return follower === undefined || id !== member.id ? "its files were replaced" : follower.fault;
  }
}
