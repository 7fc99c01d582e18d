import type { ReceivedMessage, Verdict } from "../../../client/message.js";
import type { Disposition, Outcome } from "../../../lib/amqp/performatives.js";
import { TransitMap } from "../../../lib/collections/transit-map.js";
import { asRelaisError } from "../../../lib/errors/relais-error.js";
import type { AmqpSession } from "./amqp-session.js";
import type { ConsumerLink } from "./consumer-link.js";
import type { Declared } from "./transactions.js";

const clockSkewMsMax = 60_000;
const failed: Outcome = { type: "modified", deliveryFailed: true };
const released: Outcome = { type: "released" };

interface Delivery {
  readonly id: number;
  readonly link: ConsumerLink;
  readonly message: ReceivedMessage;
}

/** The messages that a session has sent, and the peer has not settled. */
export class Deliveries {
  private readonly all = new TransitMap<number, Delivery>();

  constructor(private readonly session: AmqpSession) {}

  add(id: number, link: ConsumerLink, message: ReceivedMessage): void {
    this.all.set(id, { id, link, message });
    link.unsettledIds.add(id);
  }

  takeAllOf(link: ConsumerLink): ReceivedMessage[] {
    const own = Array.from(link.unsettledIds, (id) => this.all.get(id) as Delivery);
    for (const delivery of own) this.forget(delivery);
    return own.map(({ message }) => message);
  }

  onDisposition({ isReceiver, first, last = first, settled = false, state }: Disposition): void {
    const isTransactional = state?.type === "transactional-state";
    const given = isTransactional ? state.outcome : state?.type === "received" ? undefined : state;
    // The broker settles what it receives at once, so the peer has nothing to say about that.
    if (!isReceiver || (given === undefined && !settled)) return;
    const transaction = isTransactional ? this.session.connection.transactions.find(state.txnId) : undefined;
    for (const delivery of this.within(first, (last - first) >>> 0)) {
      const outcome = given ?? delivery.link.defaultOutcome;
      this.forget(delivery);
      if (transaction !== undefined) this.enlist(transaction, delivery, outcome, settled);
      // A transaction that is not open cannot commit.
      else this.settle(delivery, isTransactional ? failed : outcome, settled);
    }
  }

  private forget({ id, link }: Delivery): void {
    this.all.take(id);
    link.unsettledIds.delete(id);
  }

  /** A range may be far wider than what it covers. */
  private within(first: number, span: number): Delivery[] {
    const found: Delivery[] = [];
    if (span >= this.all.size) {
      this.all.visit((delivery, id) => (id - first) >>> 0 <= span && found.push(delivery));
      return found;
    }
    for (let offset = 0; offset <= span; offset++) {
      const delivery = this.all.get((first + offset) >>> 0);
      if (delivery !== undefined) found.push(delivery);
    }
    return found;
  }

  private settle({ id, link, message }: Delivery, outcome: Outcome, isSettled: boolean): void {
    const { conversation, line } = this.session.connection;
    const verdict = this.verdictOf(outcome, message);
    const durable = verdict === undefined ? link.feed?.release(message) : link.feed?.settle(message, verdict);
    if (isSettled) return;
    // The peer waits to hear that its outcome stands.
    const confirmed = Promise.resolve(durable).then(
      () => this.confirm(id, outcome),
      (error) => line.fail(asRelaisError(error)),
    );
    void conversation.track(confirmed);
  }

  private enlist(transaction: Declared, delivery: Delivery, outcome: Outcome, isSettled: boolean): void {
    const { id, link, message } = delivery;
    const verdict = this.verdictOf(outcome, message);
    if (verdict !== undefined) transaction.open.settle(message, verdict);
    else transaction.onEnd.push(() => link.feed?.release(message));
    const undone = verdict === undefined ? released : failed;
    if (!isSettled) transaction.onEnd.push((hasCommitted) => this.confirm(id, hasCommitted ? outcome : undone));
  }

  private confirm(id: number, outcome: Outcome): void {
    this.session.settle(false, id, outcome.type === "rejected" ? { type: "rejected" } : outcome);
  }

  /** Undefined if the message goes back without a failed attempt. */
  private verdictOf(outcome: Outcome, { expiresAtMs = Infinity }: ReceivedMessage): Verdict | undefined {
    if (outcome.type === "accepted") return "ack";
    if (outcome.type === "rejected") return "reject";
    if (outcome.type !== "modified") return undefined;
    if (!outcome.undeliverableHere) return outcome.deliveryFailed ? "nack" : undefined;
    // Qpid JMS says the same of a message that has expired in its prefetch, which is no dead letter.
    return expiresAtMs < this.session.connection.nowMs + clockSkewMsMax ? "nack" : "reject";
  }
}
