import type { Attach } from "../../../gen/relais/internal/v1/requests.js";
import type { Run } from "../../../gen/relais/v1/run.js";
import { Fifo } from "../../../lib/collections/fifo.js";
import type { Scheduled } from "../../../lib/collections/schedule.js";
import { prefetchMax } from "../../../lib/message/limits.js";
import type { Holder } from "../state/chunk.js";
import type { Group } from "../state/group.js";
import type { Queue } from "../state/queue.js";
import type { Audience } from "./audience.js";
import type { Filter, Reach } from "./filter.js";

/** The link that a connection manager's consumers share. */
export interface Route {
  /** The connection manager holds too much that its clients have not read. */
  isCongested: boolean;
  /** This pod holds too much that the connection manager has not read. */
  isBackedUp: boolean;
}

/** Lives only on the primary, so a failover releases every message with no work at all. */
export class Consumer implements Holder, Scheduled {
  readonly queue: Queue;
  heldCount = 0;
  lowestHeld = 0;
  creditBytes: number;
  creditMessages: number;
  /** The end of a timed hold. */
  wakeAtMs = Infinity;
  heapIndex = 0;
  /** False once it is retired, or has had the one delivery of a timed hold. */
  taking = true;
  /** It holds a message that is suspected of crashing consumers, and gets no other meanwhile. */
  alone = false;
  /** Its app waits for more than one message before it settles any, so none can be tried alone until it has. */
  insisting = false;
  suspended: boolean;
  /** The message that it was stuck on when it last missed a deadline, until it shows that it is alive. */
  hungOn: number | undefined;
  /** After it missed a deadline, others go first until this time. */
  distrustedUntilMs = 0;
  /** Groups of which it may have the next message. */
  readonly followUps = new Set<Group>();
  /** What it was given, oldest first, while there is a deadline to watch. */
  readonly deliveries = new Fifo<Pick<Run, "firstSequence" | "count" | "deliveryCount">>();
  /** Since when the first of those has been the oldest, and how many messages it had let go by then. */
  oldest: { sinceMs: number; letGoCount: number } | undefined;
  letGoCount = 0;
  /** On a clustered queue it has a home. From the other members it takes only what cannot come there. */
  reach: Exclude<Reach, "movable"> = "all";
  filter: Filter | undefined;
  /** Since when its home has first had nothing for it. */
  unmetSinceMs: number | undefined;

  constructor(
    readonly client: number,
    private readonly route: Route,
    readonly audience: Audience,
    readonly terms: Attach,
  ) {
    this.queue = audience.queue;
    this.creditBytes = terms.creditBytes;
    this.creditMessages = terms.prefetch;
    this.suspended = terms.suspended;
  }

  /** How many more messages it may be given. */
  get room(): number {
    if (!this.taking || this.alone || this.suspended || this.creditBytes <= 0 || this.isCutOff) return 0;
    return this.terms.batching
      ? Math.min(this.creditMessages, prefetchMax - this.heldCount)
      : this.terms.prefetch - this.heldCount;
  }

  /** For a moment, and through no fault of its own. */
  get isCutOff(): boolean {
    return this.route.isCongested || this.route.isBackedUp;
  }

  /** It has had its one delivery, and keeps that whatever becomes of its link. */
  get isOnTimedHold(): boolean {
    return this.wakeAtMs !== Infinity;
  }

  get deadlineMs(): number {
    return this.terms.holdMs > 0 ? 0 : this.terms.ackDeadlineMs || (this.queue.policy.ackDeadlineMs ?? 0);
  }

  hold(sequence: number): void {
    if (this.heldCount++ === 0 || sequence < this.lowestHeld) this.lowestHeld = sequence;
  }

  letGo(): void {
    this.letGoCount++;
    this.audience.sharer?.touch();
    if (this.heldCount-- !== this.terms.prefetch && this.heldCount > 0) return;
    if (this.heldCount === 0) this.alone = this.insisting = false;
    this.audience.onRoom(this);
  }

  /** Any other consumer gets one message of a group at a time, so that a retry cannot be overtaken. */
  followUp(group: Group): void {
    if (!this.terms.batching || this.followUps.has(group)) return;
    this.followUps.add(group);
    this.audience.onRoom(this);
  }
}
