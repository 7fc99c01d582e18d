import type { Interest, Messages, Span } from "../../../gen/relais/internal/v1/journal.js";
import type { Store, Target } from "../../../gen/relais/internal/v1/requests.js";
import type { Sent } from "../../../gen/relais/v1/broker.js";
import { sumOf } from "../../../lib/collections/sum.js";
import { RelaisError, toFailure } from "../../../lib/errors/relais-error.js";
import { isRelocation } from "../../../lib/routing/layout.js";
import { compileSelector, type Selector } from "../../../lib/selector/selector.js";
import { SelectorIndex } from "../../../lib/selector/selector-index.js";
import type { Destination } from "../state/destination.js";
import { Queue } from "../state/queue.js";
import type { RemoteSubscription } from "../state/remote-subscriptions.js";
import type { Destinations } from "./destinations.js";
import { moved } from "./destinations.js";
import { firstOf, Intake, makeEnvelopes, withoutDuplicates } from "./intake.js";
import { earlierAnswer } from "./lanes.js";
import { checkRoom, fallenBehind, queueFull, trim, whyFull } from "./limits.js";
import type { Members } from "./members/members.js";
import type { Shipment } from "./members/shipments.js";
import { addressed, idsToKeep, shareOut, shipCopies } from "./members/shipments.js";
import { openOutbox, passOn } from "./queues.js";
import { addToSpans, type Step } from "./step.js";
import type { Subscriptions } from "./subscriptions.js";
import { checkOpen, hasSentTo } from "./transactions.js";

/** Which messages of a send one queue gets. The spans count them from 0. */
interface Copy {
  readonly queue: Queue;
  spans: Span[];
}

interface Takers {
  readonly copies: Copy[];
  readonly shipments: Shipment[];
}

/** Decides which queues get the messages of a send, and which messages are refused. */
export class Publisher {
  /** While set, sends are refused with it. */
  refusal: RelaisError | undefined;
  private readonly selectors = new WeakMap<Interest, Selector | undefined>();

  constructor(
    private readonly destinations: Destinations,
    private readonly subscriptions: Subscriptions,
    private readonly members: Members,
  ) {}

  store(step: Step, store: Store, bodies: Buffer): Sent {
    const { target, ticket, sizes, terms } = store;
    const counted = terms.reduce((sum, { count }) => sum + count, 0);
    const measured = sumOf(sizes);
    if (!ticket || !target || counted !== sizes.length || measured !== bodies.length || sizes.includes(0)) {
      throw new RelaisError("MALFORMED_FRAME", "A send does not match the messages that are attached to it.");
    }
    const earlier = earlierAnswer(step, ticket, sizes.length);
    if (earlier !== undefined) return earlier;

    const intake = new Intake(store, bodies);
    try {
      if (this.refusal !== undefined) throw this.refusal;
      this.publish(step, target, intake);
    } catch (error) {
      if (!(error instanceof RelaisError)) throw error;
      intake.refuseFrom(0, error);
    }
    const sent = { stored: intake.count, refusal: intake.refusal ? toFailure(intake.refusal) : store.refusal };
    const answeredThrough = Math.min(ticket.answeredThrough, ticket.number - 1);
    step.record({
      $case: "laneAdvanced",
      value: { lane: ticket.lane, answeredThrough, refused: sent.refusal && sent },
    });
    return sent;
  }

  /** Call it when messages have appeared in the queue. */
  onGrown(step: Step, queue: Queue): void {
    const lost = fallenBehind(step, queue);
    if (lost === undefined) trim(step, queue);
    else this.subscriptions.delete(step, queue, lost);
    if (queue.interest !== undefined && queue.destination.spread !== undefined)
      this.members.rosters.onGrown(step, queue);
  }

  /** A transaction has committed these. */
  onRevealed(step: Step, queue: Queue, spans: Span[]): void {
    if (queue.outbox !== undefined) passOn(step, queue, spans, { ...queue.outbox, staging: false });
    else {
      this.members.mover.onRevealed(queue, spans);
      this.onGrown(step, queue);
    }
  }

  private publish(step: Step, target: Target, intake: Intake): void {
    const { transaction, sizes } = intake.store;
    if (transaction !== undefined) checkOpen(step, transaction, sizes.length);
    const destination = this.admit(step, target, intake.store);
    const plain = destination.isTopic ? undefined : this.destinations.queue(step, target);
    const { policy } = plain ?? destination;
    if (policy.sendingPaused)
      throw new RelaisError("PAUSED", `Sending to ${target.address} is paused by an administrator.`);
    makeEnvelopes(step, intake, policy, destination.isTopic ? target.address : "");
    const fresh = withoutDuplicates(step, intake, destination, target.address);
    const { copies, shipments } = plain
      ? this.enqueue(step, intake, plain, fresh)
      : this.fanOut(step, intake, destination, target.address, fresh);
    for (const { queue, spans } of copies) checkRoom(step, queue, spans, intake);
    for (const { way, spans } of shipments) {
      checkRoom(step, openOutbox(step, destination, way), spans, intake);
      if (way.staging) checkRoom(step, openOutbox(step, destination, { ...way, staging: false }), spans, intake);
    }

    const { count, dedupIds } = intake;
    const isTaken = ({ spans }: { spans: Span[] }): boolean => (spans[0]?.firstSequence ?? Infinity) < count;
    const copyOf = ({ queue, spans }: Copy): Messages => ({
      queueId: queue.id,
      spans: firstOf(spans, count, ({ firstSequence }) => firstSequence),
    });
    const [takers, shipped] = [copies.filter(isTaken), shipments.filter(isTaken)];
    const isWanted = takers.length + shipped.length > 0;
    if (count === 0 || (!isWanted && transaction === undefined && dedupIds.length === 0)) return;
    const taken = count < sizes.length ? sizes.slice(0, count) : sizes;
    const bytes = taken === sizes ? undefined : sumOf(taken);
    const dedup =
      dedupIds.length > 0
        ? {
            destination: target.root,
            ids: idsToKeep(dedupIds.slice(0, count), takers, shipped),
            atMs: [step.nowMs],
            dormant: [],
          }
        : undefined;
    const offset = isWanted ? step.addBody(bytes === undefined ? intake.bodies : intake.bodies.subarray(0, bytes)) : 0;
    const envelopes = firstOf(intake.envelopes, count);
    const stored = { offset, sizes: taken, envelopes, copies: takers.map(copyOf), transaction, dedup, again: false };
    step.record({ $case: "stored", value: stored });
    for (const shipment of shipped) {
      const outbox = copyOf({ queue: openOutbox(step, destination, shipment.way), spans: shipment.spans });
      const own = {
        envelopes: addressed(envelopes, dedupIds, shipment),
        copies: [outbox],
        dedup: undefined,
        again: true,
      };
      step.record({ $case: "stored", value: { ...stored, ...own } });
    }
    if (transaction === undefined) for (const { queue } of takers) this.onGrown(step, queue);
  }

  /** Once a route is refused it stays so, which lets the sender repeat its sends elsewhere in order. */
  private admit(step: Step, target: Target, { routeVersion, transaction }: Store): Destination {
    const destination = this.destinations.learn(step, target);
    const { layout, deleted } = destination?.definition ?? {};
    if (destination !== undefined && layout !== undefined) {
      const isCurrent = !deleted && routeVersion > layout.frozenAt && layout.members.includes(step.shard);
      // The members cannot switch before a transaction has ended, so it must be able to go on.
      if (!isCurrent && !hasSentTo(step, transaction && step.state.transactions.find(transaction), destination))
        throw moved(target.root);
    }
    return this.destinations.open(step, target);
  }

  private enqueue(step: Step, intake: Intake, queue: Queue, fresh: Span[]): Takers {
    const share = queue.holdsDeadLetters ? undefined : this.members.sharing.of(queue.destination);
    // A plain queue that is moving keeps its order, so nothing takes a short cut.
    if (share === undefined || isRelocation(share.layout)) {
      if (share?.others.some((heir) => share.loadOf(heir)?.full)) intake.refuseFrom(0, queueFull(step, queue));
      return { copies: [{ queue, spans: fresh }], shipments: [] };
    }
    const { own, shipments } = shareOut(step, share, intake, fresh);
    share.onFed(
      step,
      own.reduce((sum, { count }) => sum + count, 0),
    );
    return { copies: [{ queue, spans: own }], shipments };
  }

  private fanOut(step: Step, intake: Intake, destination: Destination, topic: string, fresh: Span[]): Takers {
    const { connectionId, clientId } = intake.store;
    const matches = destination
      .subscribersOf(topic)
      .filter(({ interest }) => !interest?.noLocal || interest.noLocal !== (interest.durable ? clientId : connectionId))
      .map((subscriber) => ({ subscriber, spans: fresh, selector: this.selectorOf(subscriber.interest as Interest) }));
    const choosy = matches.filter(({ selector }) => selector !== undefined);
    for (const match of choosy) match.spans = [];
    let spanIndex = 0;
    if (choosy.length > 0) {
      const selectors = new SelectorIndex(choosy, intake.count);
      intake.inspect(destination.policy, (index, subject) => {
        const span = fresh[spanIndex];
        if (span === undefined || index < span.firstSequence) return;
        if (index === span.firstSequence + span.count - 1) spanIndex++;
        selectors.visitMatches(subject, ({ spans }) => addToSpans(spans, index));
      });
    }
    const [copies, distant]: [Copy[], { subscriber: RemoteSubscription; spans: Span[] }[]] = [[], []];
    for (const { subscriber, spans } of matches) {
      const isFedElsewhere = destination.isAdopting(subscriber);
      const full = subscriber instanceof Queue ? isFedElsewhere && whyFull(step, subscriber) : subscriber.full;
      if (full) intake.refuseFrom(spans[0]?.firstSequence ?? Infinity, new RelaisError("QUEUE_FULL", full));
      if (isFedElsewhere || spans.length === 0) continue;
      if (subscriber instanceof Queue) copies.push({ queue: subscriber, spans });
      else distant.push({ subscriber, spans });
    }
    return {
      copies,
      shipments: distant.length === 0 ? [] : shipCopies(intake, destination.definition.address, distant, fresh),
    };
  }

  private selectorOf(interest: Interest): Selector | undefined {
    if (!this.selectors.has(interest)) this.selectors.set(interest, compileSelector(interest.selector));
    return this.selectors.get(interest);
  }
}
