import type { Attach } from "../../../gen/relais/internal/v1/requests.js";
import type { Chunk } from "../state/chunk.js";
import type { Queue } from "../state/queue.js";
import { Consumer, type Route } from "./consumer.js";
import { deliver } from "./delivery.js";
import { FilterSet } from "./filter-set.js";
import type { Step } from "./step.js";

/** An exclusive consumer that lost its link, or its primary, keeps its place this long. */
const favouriteWaitMs = 3000;

/** A new primary waits this long for consumers to say what they hold, before it gives that to others. */
const holdersWaitMs = 300;

export interface AudienceOwner {
  /** Those that are stirred again at the next tick. */
  readonly restless: Set<Audience>;
  /** The audiences in which a message and a consumer may meet. */
  readonly stirred: Set<Audience>;
  /** Since when consumers could reach this primary. */
  readonly reachableSinceMs: number;
  onDelivered(step: Step, consumer: Consumer): void;
  onEmptyHanded(consumer: Consumer): void;
}

/** A clustered queue's dealings with its other members. */
export interface Sharer {
  /** Whether another member is waiting for messages. */
  readonly isAsked: boolean;
  reachOf(terms: Attach): Consumer["reach"];
  /** Its consumers' demand may have changed. */
  touch(): void;
  beforeTurns(step: Step): void;
  afterTurns(step: Step): void;
}

/** What becomes of a queue while its destination's members change. */
export interface Departure {
  /** Consumers get nothing, so that they run empty and the queue can be handed over. */
  readonly isPaused: boolean;
  /** The consumers have been sent to the queue's new member. */
  readonly isOver: boolean;
  /** Whether the message is for another member to deliver. */
  claims(step: Step, chunk: Chunk, slot: number): boolean;
  /** A message has come. */
  wake(): void;
}

/** The consumers of one queue, and how its messages are shared out among them. */
export class Audience {
  /** In the order in which they came. */
  readonly consumers = new Set<Consumer>();
  /** When a consumer last went without saying that it was for good. */
  leftAtMs = 0;
  /** Whether it has ever had one, under this primary. */
  wasAttended = false;
  /** Whether one of those could keep its messages through a failover. */
  hasHolders = false;
  /** Consumers that may have room, in the order of their turns. */
  readonly waiting = new Set<Consumer>();
  readonly filterSet: FilterSet;
  sharer: Sharer | undefined;
  departure: Departure | undefined;
  private exclusiveCount = 0;
  private isStirred = false;
  private afterScan: { isOver: () => boolean; action: (step: Step) => void }[] = [];

  constructor(
    private readonly owner: AudienceOwner,
    readonly queue: Queue,
  ) {
    queue.watcher = this;
    this.filterSet = new FilterSet(queue, () => this.stir());
  }

  /** Those whose home is another member are counted there. */
  get takers(): number {
    let count = 0;
    for (const { taking, reach } of this.consumers) count += Number(taking && reach === "all");
    return count;
  }

  /** Since when a consumer that was cut off has had the chance to come back. */
  get awaitedSinceMs(): number {
    return Math.max(this.leftAtMs, this.owner.reachableSinceMs);
  }

  add(client: number, route: Route, terms: Attach): Consumer {
    const consumer = new Consumer(client, route, this, terms);
    this.setReach(consumer);
    this.wasAttended = true;
    this.consumers.add(consumer);
    this.exclusiveCount += Number(terms.exclusive);
    this.onRoom(consumer);
    // Who was first must be noted before any message comes, since a failover may come sooner.
    if (terms.exclusive || this.queue.policy.exclusive) this.stir();
    return consumer;
  }

  remove(consumer: Consumer): void {
    consumer.taking = false;
    this.consumers.delete(consumer);
    this.waiting.delete(consumer);
    this.exclusiveCount -= Number(consumer.terms.exclusive);
    this.stir();
    this.filterSet.giveBack(consumer.filter, consumer.reach);
  }

  /** Call it again when the members have changed. */
  setSharer(sharer: Sharer | undefined): void {
    this.sharer = sharer;
    for (const consumer of this.consumers) {
      const { filter, reach } = consumer;
      this.setReach(consumer);
      this.filterSet.giveBack(filter, reach);
    }
    this.stir();
  }

  onReady(chunk: Chunk, slot: number): void {
    this.filterSet.onReady(chunk, slot);
    if (this.waiting.size > 0 || this.sharer?.isAsked) this.stir();
    this.departure?.wake();
  }

  onRoom(consumer: Consumer): void {
    if (consumer.heldCount === 0) this.owner.onEmptyHanded(consumer);
    this.sharer?.touch();
    if (consumer.room <= 0) return;
    this.waiting.add(consumer);
    if (this.queue.readyCount > 0 || consumer.followUps.size > 0 || this.afterScan.length > 0) this.stir();
  }

  stir(): void {
    if (this.isStirred) return;
    this.isStirred = true;
    this.owner.stirred.add(this);
  }

  /** Runs the action once the consumer has been offered all that is in the queue now. */
  whenOffered(consumer: Consumer, action: (step: Step) => void): void {
    const { nextSequence } = this.queue;
    const isScanned = (): boolean => (consumer.filter?.scanned ?? Infinity) >= nextSequence;
    this.afterScan.push({ isOver: () => !consumer.taking || (isScanned() && !consumer.isCutOff), action });
    this.stir();
  }

  /** Gives each waiting consumer a turn. Returns what that cost in bytes. */
  dispatch(step: Step, budgetBytes: number): number {
    this.isStirred = false;
    const exists = step.state.queues.has(this.queue.id);
    if (exists && this.queue.noted.awaitsHolders && step.steadyMs - this.owner.reachableSinceMs < holdersWaitMs) {
      this.owner.restless.add(this);
      return 0;
    }
    if (exists && this.filterSet.filters.size > 0) this.filterSet.scan(step);
    let cost = 0;
    if (exists && !this.queue.policy.deliveryPaused && !this.departure?.isPaused) {
      this.sharer?.beforeTurns(step);
      cost = this.takeTurns(step, budgetBytes);
      this.sharer?.afterTurns(step);
    }
    this.sharer?.touch();
    if (cost > 0 && this.queue.readyCount > 0) this.stir();
    if (this.afterScan.length > 0 && cost < budgetBytes) {
      for (const waiter of this.afterScan.splice(0)) {
        if (waiter.isOver()) waiter.action(step);
        else this.afterScan.push(waiter);
      }
    }
    return cost;
  }

  private takeTurns(step: Step, budgetBytes: number): number {
    const { queue, waiting } = this;
    const favourite = this.favourite(step);
    let rivals = favourite === undefined ? waiting.size : 1;
    if (this.sharer !== undefined) for (const { reach } of waiting) if (reach !== "all" && rivals > 1) rivals--;
    let [cost, turns] = [0, waiting.size];
    for (const consumer of waiting) {
      // Only a group can have more for a consumer when nothing is ready.
      if (turns-- === 0 || (queue.readyCount === 0 && !queue.groups?.size)) break;
      const hasFollowUps = consumer.followUps.size > 0;
      if (queue.readyCount === 0 && !hasFollowUps) continue;
      if (cost >= budgetBytes) {
        this.stir();
        break;
      }
      if (favourite === undefined ? this.isPassedOver(step, consumer) : consumer !== favourite) continue;
      const { filter, room, reach } = consumer;
      const fairShare = Math.ceil(
        filter
          ? filter.countFor(reach) / (filter.users - (reach === "all" ? filter.distantUsers : 0))
          : queue.readyCount / Math.min(rivals, turns + 1),
      );
      const spent =
        room > 0 && (fairShare > 0 || hasFollowUps)
          ? deliver(step, consumer, Math.min(room, hasFollowUps ? room : fairShare))
          : 0;
      if (spent === 0 && room > 0) continue;
      cost += spent;
      waiting.delete(consumer);
      this.owner.onDelivered(step, consumer);
      this.onRoom(consumer);
    }
    return cost;
  }

  private isPassedOver({ steadyMs }: Step, consumer: Consumer): boolean {
    return consumer.distrustedUntilMs > steadyMs && this.takers > 1;
  }

  /** The only consumer that may be given messages: null for none just now, and undefined if there is no such rule. */
  private favourite(step: Step): Consumer | null | undefined {
    const { queue } = this;
    const key = queue.noted.favourite;
    if (key === "" && this.exclusiveCount === 0 && !queue.policy.exclusive) return undefined;
    const eligible = Array.from(this.consumers).filter(({ terms }) => terms.exclusive || queue.policy.exclusive);
    const current = eligible.find(({ terms }) => terms.key === key);
    if (current !== undefined && (current.taking || current.heldCount > 0) && !this.isPassedOver(step, current))
      return current;
    if (current === undefined && key !== "" && step.steadyMs < this.awaitedSinceMs + favouriteWaitMs) return null;
    const next = eligible.find((consumer) => consumer.taking && !this.isPassedOver(step, consumer)) ?? current;
    if ((next?.terms.key ?? "") !== key)
      step.record({ $case: "queueNoted", value: { ...queue.noted, favourite: next?.terms.key ?? "" } });
    return next;
  }

  private setReach(consumer: Consumer): void {
    consumer.reach = this.sharer?.reachOf(consumer.terms) ?? "all";
    consumer.filter = this.filterSet.take(consumer.terms.selector, consumer.reach);
  }
}
