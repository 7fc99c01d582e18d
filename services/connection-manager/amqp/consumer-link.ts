import type { Feed, FeedOptions, Sink } from "../../../client/conversation/feed.js";
import type { ReceivedMessage } from "../../../client/message.js";
import { capabilityOf, nameOf } from "../../../lib/amqp/addresses.js";
import { type Attach, type Outcome, type Source, settleMode } from "../../../lib/amqp/performatives.js";
import { asRelaisError, type RelaisError } from "../../../lib/errors/relais-error.js";
import { subscriptionAddress } from "../../../lib/message/address.js";
import { OutboundLink } from "./outbound-link.js";
import { addressOf, filtersOf, subscriptionNameOf, subscriptionOf } from "./sources.js";

const unsettledState = 2;

export class ConsumerLink extends OutboundLink implements Sink {
  readonly unsettledIds = new Set<number>();
  feed: Feed | undefined;
  /** For a delivery that is settled without one. */
  defaultOutcome: Outcome = { type: "modified", deliveryFailed: true };
  private isPresettled = false;
  private durable: { readonly name: string; readonly global: boolean } | undefined;
  /** The subscription that a link without a source has found, until it asks for messages. */
  private found: string | undefined;

  protected async open(attach: Attach): Promise<Partial<Attach>> {
    this.isPresettled = attach.sndSettleMode === settleMode.settled;
    const source = await (attach.source ? this.consume(attach.name, attach.source) : this.find(attach));
    return { source, sndSettleMode: this.isPresettled ? settleMode.settled : settleMode.unsettled };
  }

  pump(): void {
    this.feed?.pump();
  }

  onMessage(message: ReceivedMessage): void {
    const id = this.transmit(message, this.isPresettled);
    if (id === undefined) this.feed?.release(message);
    else if (this.isPresettled) void this.feed?.settle(message, "ack");
    else this.session.deliveries.add(id, this, message);
  }

  onEnded(cause: RelaisError): void {
    this.fail(cause);
  }

  protected onCredit(): void {
    const { found, credit, isDraining } = this;
    this.feed?.pull(credit, isDraining ? this.onDrained : undefined);
    if (found === undefined || (credit === 0 && !isDraining)) return;
    this.found = undefined;
    this.session.inTurn(() => this.resume(found).catch((error) => this.fail(asRelaisError(error))));
  }

  protected override onStop(isOrderly: boolean): void {
    super.onStop(isOrderly);
    // Qpid JMS has settled all that its app has seen by now. The rest was only prefetched, whatever its source says.
    const areUnseen = (isOrderly && this.connection.isJms) || this.defaultOutcome.type === "released";
    for (const message of this.session.deliveries.takeAllOf(this)) if (areUnseen) this.feed?.release(message);
  }

  protected async close(isDeleting: boolean): Promise<void> {
    const { durable } = this;
    await this.feed?.closed();
    if (isDeleting && durable) await this.connection.conversation.unsubscribe(durable.name, durable.global);
  }

  private async consume(linkName: string, source: Source): Promise<Source> {
    const [address, name] = source.dynamic
      ? await this.createTemporary(source.capabilities)
      : [addressOf(source), source.address];
    const { filter, ...filters } = filtersOf(source, address);
    const options = { ...filters, ...subscriptionOf(linkName, source, address), ...this.byCredit(address) };
    this.feed = await this.connection.conversation.consume(address, options, this);
    if (options.durable) this.durable = { name: subscriptionNameOf(linkName), global: options.global === true };
    this.defaultOutcome = source.defaultOutcome ?? this.defaultOutcome;
    return { ...source, address: name, filter };
  }

  /** A deadline would run for messages that the peer has not been sent. */
  private byCredit(address: string): FeedOptions {
    return { pulling: true, mayFetchAhead: () => this.connection.conversation.hasNoDeadline(address) };
  }

  /** This is how JMS unsubscribes: it attaches by name alone, and then closes the link. */
  private async find({ name: linkName, desiredCapabilities = [] }: Attach): Promise<Source> {
    const { conversation, clientId } = this.connection;
    const [name, global] = [subscriptionNameOf(linkName), desiredCapabilities.includes("global")];
    const address = subscriptionAddress(global ? "" : clientId, name);
    const topic = await conversation.topicOf(address);
    [this.durable, this.found] = [{ name, global }, address];
    const capabilities = [capabilityOf(topic)];
    return { type: "source", address: nameOf(topic), durable: unsettledState, expiryPolicy: "never", capabilities };
  }

  private async resume(address: string): Promise<void> {
    this.feed = await this.connection.conversation.consume(address, this.byCredit(address), this);
    if (this.isLive) this.onCredit();
  }
}
