import type { Record } from "../../../gen/relais/internal/v1/journal.js";
import type { Row } from "../../../lib/coordination/cluster-view.js";
import type { Link } from "../../../lib/wire/link.js";
import { buildEntry, type Entry, endOf } from "../journal/entry.js";
import { EntryCache } from "../journal/entry-cache.js";
import { renumber } from "../recovery/renumber.js";
import { Clients } from "../serving/clients.js";
import { Serving } from "../serving/serving.js";
import type { Housekeeper } from "../storage/housekeeper.js";
import type { Files } from "../storage/open-files.js";
import type { ReplicaStorage } from "../storage/replica-storage.js";
import { Follower, type Leader } from "./follower.js";
import { isAhead } from "./log-match.js";
import { includes, Membership } from "./membership.js";
import type { Seat } from "./seat.js";
import { departureMs, homecomingMs, primaryStalledMsMax, tickMs } from "./timing.js";

export interface PrimaryEvents {
  /** Another replica leads, or has been asked to. The owner must close this primary. */
  onSuperseded(): void;
  onFailure(error: unknown): void;
}

/** One epoch of leading a shard: it makes sure that its log is whole, copies it to the backups, and commits. */
export class Primary implements Leader {
  readonly storage: ReplicaStorage;
  readonly housekeeper: Housekeeper;
  readonly epoch: number;
  readonly cache: EntryCache;
  /** Present once the log is adopted. From then on the state runs ahead of the commit. */
  serving: Serving | undefined;
  private readonly clients = new Clients();
  readonly followers = new Map<string, Follower>();
  private readonly membership: Membership;
  /** The end of this epoch's first entry. Nothing counts as committed before that is. */
  private adoptedEnd = Infinity;
  private stalled = { ms: 0, at: 0 };
  private closed = false;

  constructor(
    readonly seat: Seat,
    files: Files,
    row: Row<"shards">,
    /** It is probably dead, so the first commit does not wait to find out. */
    predecessor: string,
    private readonly events: PrimaryEvents,
  ) {
    ({ storage: this.storage, housekeeper: this.housekeeper } = files);
    this.epoch = row.epoch;
    this.cache = new EntryCache(this.storage.journal);
    this.membership = new Membership(this, this.followers, row);
    this.matchFollowers(predecessor);
    this.storage.journal.onSynced = () => this.advance();
  }

  /** Why the shard takes no requests for now. */
  get hindrance(): string | undefined {
    if (this.serving === undefined) {
      const others = this.membership.row.inSync.filter(({ pod }) => pod !== this.seat.pod).map(({ pod }) => pod);
      return (
        `${this.seat.pod} has restarted, and must compare its log with that of ${others.join(" or ")} ` +
        `(if those copies are gone for good, run: relais recover shard ${this.seat.shard})`
      );
    }
    const starting = this.storage.committed < this.adoptedEnd;
    return this.membership.hindrance ?? (starting ? "its new primary has not committed yet" : undefined);
  }

  /** The pod whose disk has no room for new messages. */
  get fullPod(): string | undefined {
    return this.housekeeper.isFull ? this.seat.pod : this.membership.heirs.find(({ diskFull }) => diskFull)?.pod;
  }

  serve(link: Link): void {
    this.clients.add(link);
  }

  tick(): void {
    for (const follower of this.followers.values()) if (!this.closed) follower.tick();
    if (this.closed) return;
    this.clients.tick(tickMs);
    this.serving?.tick(tickMs, this.hindrance !== undefined);
    this.review();

    const { synced, end } = this.storage.journal;
    this.stalled = { ms: synced < end && synced === this.stalled.at ? this.stalled.ms + tickMs : 0, at: synced };
    if (this.stalled.ms > 0 && this.stalled.ms % primaryStalledMsMax === 0) this.handOver();
    const { heirs, row } = this.membership;
    const home = heirs.find(({ pod }) => pod === row.replicas[0]);
    const waitMs = row.leaving === this.seat.pod ? departureMs : homecomingMs;
    if (home !== undefined && home.healthyMs > 0 && home.healthyMs % waitMs === 0) home.askToTakeOver();
    const behind = Array.from(this.followers.values()).filter((follower) => !this.membership.awaits(follower));
    this.clients.reportCopies(behind.map(({ pod, bytesLeft }) => ({ pod, bytesLeft })));
  }

  onRecordChange(row: Row<"shards">): void {
    if (this.membership.adopt(row)) this.review();
  }

  needs(follower: Follower): boolean {
    return this.hindrance !== undefined || this.membership.awaits(follower);
  }

  /** Asks a backup to take over, and serves on until it has. Returns that backup, if there is one. */
  handOver(): Follower | undefined {
    const { heirs, row } = this.membership;
    const heir = heirs.find(({ pod }) => pod === row.replicas[0]) ?? heirs[this.seat.shard % heirs.length];
    heir?.askToTakeOver();
    return heir;
  }

  append(bodies: readonly Uint8Array[], records: Record[]): Entry {
    const { storage, epoch } = this;
    const entry = buildEntry({ epoch, position: storage.journal.end, committed: storage.committed }, bodies, records);
    storage.appendApplied(entry);
    this.cache.add(entry);
    for (const follower of this.followers.values()) follower.pump();
    return entry;
  }

  review(): void {
    if (!this.closed) this.matchFollowers();
    if (this.serving === undefined && !this.closed) this.canvass();
    if (this.closed) return;
    if (this.serving !== undefined) {
      for (const follower of this.followers.values()) follower.follow();
      this.membership.review(this.adoptedEnd);
      this.commit();
    }
    this.clients.announce(this.hindrance);
  }

  advance(): void {
    if (this.membership.admitting || this.storage.committed < this.adoptedEnd) this.review();
    else this.commit();
  }

  onSuperseded(): void {
    if (!this.closed) this.events.onSuperseded();
  }

  onFailure(error: unknown): void {
    if (!this.closed) this.events.onFailure(error);
  }

  close(): void {
    this.closed = true;
    this.storage.journal.onSynced = () => {};
    this.membership.close();
    this.serving?.close();
    this.clients.close(`${this.seat.pod} no longer leads it`);
    for (const follower of this.followers.values()) follower.close();
  }

  private matchFollowers(predecessor?: string): void {
    const { replicas } = this.membership.row;
    for (const [pod, follower] of this.followers)
      if (!replicas.includes(pod) && this.followers.delete(pod)) follower.close();
    for (const pod of replicas) {
      if (pod !== this.seat.pod && !this.followers.has(pod))
        this.followers.set(pod, new Follower(this, pod, pod === predecessor ? "it led before" : undefined));
    }
  }

  private commit(): void {
    const position = this.membership.syncedByAll;
    if (position < this.adoptedEnd || position <= this.storage.committed) return;
    this.storage.commit(position);
    this.serving?.release();
  }

  /**
   * Every member of the in-sync set was sent all that is committed, but one that restarted may have cut some of it
   * as a torn tail. So it needs a witness, and gives way to one that has more.
   */
  private canvass(): void {
    const { storage, membership } = this;
    const { inSync } = membership.row;
    if (!storage.proven && inSync.length > 1) {
      const witnesses = Array.from(this.followers.values()).filter(({ standing }) => {
        return standing !== undefined && includes(inSync, standing.replicaId);
      });
      if (witnesses.length === 0) return;
      const own = { epochs: storage.epochs, end: storage.journal.end };
      const better = witnesses.find(({ standing }) => standing !== undefined && isAhead(standing, own));
      if (better !== undefined) {
        better.askToTakeOver();
        this.onSuperseded();
        return;
      }
    }
    storage.proven = true;
    storage.applyUpTo(Infinity);
    const { rewound } = membership.row;
    // The first entry of a later epoch has these records, so they are made once.
    const isNews = rewound !== undefined && (storage.epochs.at(-1)?.epoch ?? 0) <= rewound.epoch;
    this.adoptedEnd = endOf(this.append([], isNews ? renumber(storage.state, this.seat.shard, rewound.shards) : []));
    this.serving = new Serving(this, this.clients);
  }
}
