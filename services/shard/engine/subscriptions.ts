import { isDeepStrictEqual } from "node:util";
import type { Interest, RosterEntry } from "../../../gen/relais/internal/v1/journal.js";
import type { Attach, Subscribe, Target, Unsubscribe } from "../../../gen/relais/internal/v1/requests.js";
import { Parting } from "../../../gen/relais/internal/v1/requests.js";
import { RelaisError } from "../../../lib/errors/relais-error.js";
import { deadLetterSuffix } from "../../../lib/message/address.js";
import { graceMs } from "../../../lib/message/limits.js";
import { futureOf, isRelocation, ownerOf } from "../../../lib/routing/layout.js";
import { compileSelector } from "../../../lib/selector/selector.js";
import type { Destination } from "../state/destination.js";
import type { Queue } from "../state/queue.js";
import { type Destinations, moved, notFound } from "./destinations.js";
import type { Dispatcher } from "./dispatcher.js";
import { checkFairShare } from "./fair-share.js";
import { createQueue } from "./queues.js";
import type { Step } from "./step.js";

const subscriptionsMax = 100_000;

/** Attaches consumers, and creates and removes the subscriptions that they consume. */
export class Subscriptions {
  /** Queues before this one were created under an earlier primary. */
  private firstOwnQueueId = Infinity;

  constructor(
    private readonly dispatcher: Dispatcher,
    private readonly destinations: Destinations,
    /** One has been created or deleted. */
    private readonly onChanged: (queue: Queue) => void,
  ) {}

  attach(step: Step, client: number, terms: Attach): Queue {
    this.dispatcher.displace(step, terms);
    const queue = this.queueFor(step, terms);
    const { owner } = queue.destination.definition;
    if (owner !== "" && owner !== terms.connectionId) throw notYours(queue.destination.definition.address);
    if (queue.interest?.shared === false && this.dispatcher.audienceOf(queue).takers > 0)
      throw inUse(queue, "and is not shared");
    if (terms.exclusive && isClustered(queue)) throw notExclusive(queue);
    this.dispatcher.attach(step, client, queue, terms);
    if (queue.noted.idleSinceMs !== 0) step.record({ $case: "queueNoted", value: { ...queue.noted, idleSinceMs: 0 } });
    return queue;
  }

  /** Call it when a consumer has gone. */
  review(step: Step, queue: Queue, parting: Parting): void {
    const { interest, noted, policy } = queue;
    const audience = this.dispatcher.audienceOf(queue);
    if (interest === undefined || audience.consumers.size > 0 || queue.isHandedOver) return;
    // Its consumers may still be at the member that it comes from.
    if (queue.destination.isAdopting(queue) && parting !== Parting.CLOSE) {
      audience.leftAtMs = step.steadyMs;
      return;
    }
    const { idleSinceMs } = noted;
    if (interest.durable && idleSinceMs === 0)
      step.record({ $case: "queueNoted", value: { ...noted, idleSinceMs: step.nowMs } });
    // A consumer that was cut off may be on its way back, unless it was the only one and has said goodbye.
    const hasAbsentees =
      (queue.id < this.firstOwnQueueId || audience.leftAtMs > 0) && (interest.shared || parting !== Parting.CLOSE);
    if (hasAbsentees && step.steadyMs < audience.awaitedSinceMs + graceMs) return;
    const isExpired = idleSinceMs > 0 && step.nowMs - idleSinceMs > (policy.idleExpiryMs || Infinity);
    if (!interest.durable || isExpired) this.delete(step, queue, notFound(queue.address));
  }

  sweep(step: Step): void {
    for (const queue of step.state.subscriptions) this.review(step, queue, Parting.UNSPECIFIED);
  }

  unsubscribe(step: Step, { address, shared }: Unsubscribe): void {
    const queue = step.state.queuesByAddress.get(address);
    if (queue?.interest === undefined || this.destinations.hasLeft(step, queue)) throw notFound(address);
    if (queue.isHandedOver || (queue.destination.isAdopting(queue) && !this.dispatcher.audienceOf(queue).wasAttended))
      throw new RelaisError("UNAVAILABLE", `${address} is moving to another shard. Try again.`);
    if (shared !== undefined && shared !== queue.interest.shared) {
      throw new RelaisError(
        "ILLEGAL_STATE",
        `${address} exists, and is ${shared ? "not " : ""}shared. Unsubscribe it first.`,
      );
    }
    if (this.dispatcher.audienceOf(queue).consumers.size > 0) throw inUse(queue, "so it cannot be removed or changed");
    this.delete(step, queue, notFound(address));
  }

  /** With its dead letters. */
  delete(step: Step, queue: Queue, cause: RelaisError): void {
    const deadLetters = step.state.queuesByAddress.get(queue.address + deadLetterSuffix);
    for (const doomed of deadLetters === undefined ? [queue] : [deadLetters, queue]) {
      this.dispatcher.endConsumers(step, doomed, cause);
      step.record({ $case: "queueDeleted", value: doomed.id });
    }
    this.onChanged(queue);
  }

  /** Takes over subscriptions from a member that is leaving. Their consumers are on their way. */
  adopt(step: Step, destination: Destination, entries: readonly RosterEntry[], shard: number): void {
    const rival = entries.find(({ address }) => step.state.queuesByAddress.has(address));
    // Two apps created the name at once. The leaving member keeps its messages until the one here is removed.
    if (rival !== undefined)
      throw new RelaisError("ILLEGAL_STATE", `Shard ${step.shard} has another ${rival.address}.`);
    const adoption = { shard, version: destination.definition.version };
    for (const { address, interest } of entries) {
      const queue = createQueue(
        step,
        destination,
        address,
        { $case: "subscription", value: interest as Interest },
        adoption,
      );
      this.dispatcher.audienceOf(queue).leftAtMs = step.steadyMs;
      this.onChanged(queue);
    }
  }

  private queueFor(step: Step, { queueId, target: given, subscribe, connectionId }: Attach): Queue {
    const target = given as Target;
    if (queueId !== 0) {
      const queue = step.state.queues.get(queueId);
      if (queue !== undefined && this.destinations.hasLeft(step, queue)) throw moved(target.address);
      if (queue !== undefined && queue.outbox === undefined) return queue;
      if (step.state.destinations.get(target.root)?.switchedAt) throw moved(target.address);
      if (!target.address.startsWith("topic:")) throw notFound(target.address);
      const cause = "The subscription has ended while its consumer was cut off, so it may have missed messages.";
      throw new RelaisError("SUBSCRIPTION_LOST", cause);
    }
    return subscribe === undefined
      ? this.destinations.queue(step, target)
      : this.subscribe(step, target, subscribe, connectionId);
  }

  subscribe(step: Step, target: Target, { address, interest, create, amend }: Subscribe, connectionId: string): Queue {
    const destination = this.destinations.open(step, target);
    const { owner } = destination.definition;
    if (owner !== "" && owner !== connectionId) throw notYours(target.root);
    if (interest === undefined) throw new RelaisError("MALFORMED_FRAME", "A subscription names no topic.");
    compileSelector(interest.selector);
    const existing = step.state.queuesByAddress.get(address);
    if (existing !== undefined && this.destinations.hasLeft(step, existing)) throw moved(address);
    if (existing !== undefined) {
      const { selector } = interest;
      const isAlike = isDeepStrictEqual({ ...existing.interest, user: "", selector }, { ...interest, user: "" });
      if (isAlike && existing.interest?.selector === selector) return existing;
      if (isAlike && amend) {
        if (existing.isHandedOver || existing.destination.isAdopting(existing)) throw moved(address);
        step.record({ $case: "selectorChanged", value: { queueId: existing.id, selector } });
        this.onChanged(existing);
        return existing;
      }
      this.unsubscribe(step, { address, shared: interest.shared });
    } else if (!create) throw notFound(address);
    const members = destination.spread ? futureOf(destination.spread) : [step.shard];
    // Those who create one name at once must meet on one member.
    const isNamed = existing === undefined && (interest.durable || interest.shared);
    if (isNamed ? ownerOf(members, address) !== step.shard : !members.includes(step.shard)) throw moved(address);
    if (step.state.subscriptions.size >= subscriptionsMax) {
      throw new RelaisError("LIMIT_REACHED", `The shard has ${subscriptionsMax} subscriptions.`);
    }
    const { user } = interest;
    checkFairShare(
      user,
      "subscriptions",
      subscriptionsMax,
      step.state.subscriptions,
      (own) => own.interest?.user === user,
    );
    this.firstOwnQueueId = Math.min(this.firstOwnQueueId, step.state.nextQueueId);
    const queue = createQueue(step, destination, address, { $case: "subscription", value: interest });
    this.onChanged(queue);
    return queue;
  }
}

export function isClustered({ destination: { isTopic, spread } }: Queue): boolean {
  return !isTopic && spread !== undefined && !isRelocation(spread);
}

export function notExclusive({ address }: Queue): RelaisError {
  return new RelaisError("ILLEGAL_STATE", `${address} has several members, so it cannot have an exclusive consumer.`);
}

function inUse({ address }: Queue, consequence: string): RelaisError {
  return new RelaisError("SUBSCRIPTION_IN_USE", `${address} has a consumer, ${consequence}.`);
}

function notYours(address: string): RelaisError {
  return new RelaisError(
    "ILLEGAL_STATE",
    `${address} is temporary, so only the connection that created it can consume from it.`,
  );
}
