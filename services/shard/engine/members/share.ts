import { Load } from "../../../../gen/relais/internal/v1/bus.js";
import type { Layout } from "../../../../gen/relais/internal/v1/journal.js";
import type { Attach } from "../../../../gen/relais/internal/v1/requests.js";
import type { Scheduled } from "../../../../lib/collections/schedule.js";
import { futureOf, isRelocation, nearestOf } from "../../../../lib/routing/layout.js";
import { staged } from "../../state/chunk.js";
import type { Queue } from "../../state/queue.js";
import type { Audience, Sharer } from "../audience.js";
import type { Consumer } from "../consumer.js";
import type { Filter } from "../filter.js";
import { isFull } from "../limits.js";
import type { Step } from "../step.js";
import { Borrower } from "./borrower.js";
import { demandOf } from "./demand.js";
import type { LoadExchange } from "./load-exchange.js";
import type { Peer, Peers } from "./peers.js";

/** A member counts as one without producers after this long. */
const unfedMs = 1000;

export interface ShareOwner {
  readonly peers: Peers;
  readonly exchange: LoadExchange;
  readonly touched: Set<Share>;
}

/** One member's part of a clustered queue: what it tells the others, and what it lends them. */
export class Share implements Sharer, Scheduled {
  wakeAtMs = Infinity;
  heapIndex = 0;
  /** The queue's size when the others were last told, to notice changes that no consumer had a part in. */
  reviewedSize = 0;
  readonly queue: Queue;
  /** The other members that will stay. */
  readonly others: Peer[];
  private readonly shard: number;
  private readonly members: number[];
  private readonly isStaying: boolean;
  private readonly borrowers = new Map<string, Borrower>();
  private isTouched = false;
  private freshCount = 0;
  private fedAtMs = -Infinity;

  constructor(
    step: Step,
    private readonly owner: ShareOwner,
    readonly audience: Audience,
    readonly layout: Layout,
  ) {
    const { shard } = step;
    this.shard = shard;
    this.queue = audience.queue;
    this.members = futureOf(layout);
    this.isStaying = this.members.includes(shard);
    this.others = this.members.filter((member) => member !== shard).map((member) => owner.peers.get(step, member));
  }

  get isAsked(): boolean {
    return this.borrowers.size > 0;
  }

  /** With what open transactions have sent, so that a large one is spread too. */
  get backlog(): number {
    return this.queue.freeCount + (this.queue.counts[staged] as number);
  }

  reachOf({ near, key, holdMs }: Attach): Consumer["reach"] {
    return !this.isStaying || holdMs > 0 || nearestOf(this.members, near, key) === this.shard ? "all" : "anchored";
  }

  touch(): void {
    if (!this.isTouched) this.owner.touched.add(this);
    this.isTouched = true;
  }

  onFed({ steadyMs }: Step, count: number): void {
    this.fedAtMs = steadyMs;
    if (this.isAsked) this.freshCount += count;
    this.touch();
  }

  loadOf(peer: Peer): Load | undefined {
    const load = this.owner.exchange.heardFrom(peer, this.queue.address);
    const isCurrent =
      load?.generation === this.queue.destination.definition.generation && load.switchedAt === this.layout.switchedAt;
    return isCurrent ? load : undefined;
  }

  /** Call it when a load has come. */
  readLoads(): void {
    const { borrowers, queue, audience } = this;
    for (const borrower of borrowers.values()) borrower.want = undefined;
    for (const peer of this.isStaying && !this.layout.frozen ? this.others : []) {
      const { wants = [], unfed = false } = this.loadOf(peer) ?? {};
      for (const want of wants) {
        const key = `${peer.shard} ${want.selector}`;
        const borrower =
          borrowers.get(key) ?? new Borrower(queue, peer, audience.filterSet.take(want.selector, "movable") as Filter);
        borrowers.set(key, Object.assign(borrower, { want, isUnfed: unfed }));
      }
    }
    for (const [key, borrower] of borrowers) {
      borrower.countIn(this.loadOf(borrower.peer)?.receivedThrough ?? Infinity);
      if (borrower.isIdle && borrowers.delete(key)) audience.filterSet.giveBack(borrower.filter, "movable");
    }
    this.stir();
    this.touch();
  }

  stir(): void {
    if (this.isAsked && this.queue.readyCount > 0) this.audience.stir();
  }

  close(): void {
    for (const { filter } of this.borrowers.values()) this.audience.filterSet.giveBack(filter, "movable");
    this.borrowers.clear();
    this.owner.touched.delete(this);
  }

  /** Consumers on a member without producers compete for new messages as if they were here. */
  beforeTurns(step: Step): void {
    const { freshCount } = this;
    this.freshCount = 0;
    const unfed = this.isAsked
      ? Array.from(this.borrowers.values()).filter(({ isUnfed, want }) => isUnfed && want)
      : [];
    if (unfed.length === 0) return;
    const countOf = ({ want }: Borrower): number => want?.consumers ?? 0;
    const rivals = unfed.reduce((sum, borrower) => sum + countOf(borrower), this.atHome().length);
    for (const borrower of unfed) {
      borrower.due += (freshCount * countOf(borrower)) / rivals;
      borrower.due -= borrower.lend(step, Math.floor(borrower.due));
      if (borrower.filter.scanned >= this.queue.nextSequence) borrower.due %= 1;
    }
  }

  /** The others get what the consumers here have left. */
  afterTurns(step: Step): void {
    if (!this.isAsked || this.queue.readyCount === 0) return;
    if (this.atHome().some(({ filter, suspended }) => !suspended && (filter?.countFor("all") ?? 1) > 0)) {
      // Unless they have just taken some, they are being passed over.
      if (step.records.at(-1)?.kind?.$case === "delivered") return;
    }
    const asking = Array.from(this.borrowers).filter(([, { credit }]) => credit > 0);
    for (const [index, [key, borrower]] of asking.entries()) {
      if (borrower.lend(step, Math.ceil(borrower.filter.countFor("movable") / (asking.length - index))) === 0) continue;
      this.borrowers.delete(key);
      this.borrowers.set(key, borrower);
      this.stir();
    }
  }

  /** Tells the others what they must know now, or with `all` whatever has changed. Returns when to look again. */
  report(step: Step, all: boolean): number {
    const { queue, owner, others, layout } = this;
    this.isTouched = false;
    this.reviewedSize = queue.size;
    if (!this.isStaying) return Infinity;
    const { wants, growsAtMs } = demandOf(step, this.audience);
    const unfedAtMs = this.fedAtMs + unfedMs;
    // Each is asked for a part, or a consumer would draw its whole prefetch from every member.
    const stocked = Math.max(others.filter((peer) => (this.loadOf(peer)?.backlog ?? 0) > 0).length, 1);
    const common = {
      address: queue.address,
      generation: queue.destination.definition.generation,
      switchedAt: layout.switchedAt,
      backlog: this.backlog,
      full: isFull(step, queue),
      wants: wants.map((want) => ({ ...want, messages: Math.ceil(want.messages / stocked) })),
      unfed: wants.length > 0 && step.steadyMs >= unfedAtMs,
    };
    // The member that a plain queue is leaving takes its sends, and must know when it is full.
    for (const peer of isRelocation(layout) ? layout.members.map((shard) => owner.peers.get(step, shard)) : others) {
      const load = { ...common, receivedThrough: this.receivedFrom(peer) };
      const told = owner.exchange.toldTo(peer, queue.address) ?? noLoad;
      if (isUrgent(told, load) || (all && hasDrifted(told, load, queue.policy.producerThreshold)))
        owner.exchange.tell(peer, load);
    }
    return Math.min(growsAtMs, wants.length > 0 && unfedAtMs > step.steadyMs ? unfedAtMs : Infinity);
  }

  private receivedFrom({ shard }: Peer): number {
    for (const inlet of this.queue.destination.inlets.values())
      if (inlet.shard === shard && inlet.shared) return inlet.nextSequence;
    return 0;
  }

  private atHome(): Consumer[] {
    return Array.from(this.audience.waiting).filter(({ reach, room }) => reach === "all" && room > 0);
  }
}

const noLoad = Load.decode(new Uint8Array(0));

function isUrgent(told: Load, load: Load): boolean {
  return load.receivedThrough !== told.receivedThrough || load.full !== told.full || hasGrown(told, load);
}

function hasDrifted(told: Load, load: Load, producerThreshold: number): boolean {
  const hasOtherBacklog =
    Math.abs(load.backlog - told.backlog) > (producerThreshold + told.backlog) / 16 || !load.backlog !== !told.backlog;
  return hasOtherBacklog || load.unfed !== told.unfed || hasGrown(load, told);
}

function hasGrown(before: Load, after: Load): boolean {
  if (after.wants.length === 0) return false;
  const earlier = new Map(before.wants.map((want) => [want.selector, want]));
  return after.wants.some(({ selector, messages, consumers }) => {
    const { messages: hadMessages = 0, consumers: hadConsumers = 0 } = earlier.get(selector) ?? {};
    return messages >= 2 * hadMessages || consumers >= 2 * hadConsumers;
  });
}
