import type { QueuedMessage } from "../../../client/message.js";
import { encodeMessage } from "../../../lib/amqp/encode-message.js";
import type { Attach, Flow } from "../../../lib/amqp/performatives.js";
import { valueNamed } from "../../../lib/amqp/values.js";
import { RelaisError } from "../../../lib/errors/relais-error.js";
import type { AmqpSession } from "./amqp-session.js";
import { Link } from "./link.js";
import { leftOf } from "./transmitter.js";

/** A link on which the broker sends, as the peer's credit allows. */
export abstract class OutboundLink extends Link {
  private readonly messageBytesMax: number;

  constructor(session: AmqpSession, handle: number, attach: Attach) {
    super(session, handle);
    this.messageBytesMax = Number(attach.maxMessageSize ?? 0) || Infinity;
  }

  /** `credit` or `isDraining` has been set. */
  protected abstract onCredit(): void;

  get hasRoom(): boolean {
    return this.isLive && this.session.transmitter.hasRoom;
  }

  override onFlow(flow: Flow): void {
    const { linkCredit, deliveryCount = 0, drain = false, properties } = flow;
    if (valueNamed("txn-id", properties)?.kind !== undefined)
      this.fail(new RelaisError("UNSUPPORTED", "Messages can be accepted in a transaction, but not acquired in one."));
    if (linkCredit !== undefined) this.credit = leftOf(linkCredit, deliveryCount, this.deliveryCount);
    this.isDraining = drain;
    if (this.isLive) this.onCredit();
    super.onFlow(flow);
  }

  protected override onAttached(): void {
    this.onCredit();
  }

  protected onStop(_isOrderly: boolean): void {
    if (this.session.transmitter.forget(this)) this.session.pump();
  }

  /** Gives the delivery's id. A message that is too large for the peer ends the link instead. */
  protected transmit(message: QueuedMessage, settled: boolean): number | undefined {
    const { nowMs, isJms } = this.connection;
    const payload = encodeMessage(message, nowMs, isJms);
    if (payload.length > this.messageBytesMax) {
      const cause = `The next message takes ${payload.length} bytes, over the link's max-message-size.`;
      this.fail(new RelaisError("MESSAGE_TOO_LARGE", cause));
      return undefined;
    }
    this.credit--;
    this.deliveryCount = (this.deliveryCount + 1) >>> 0;
    return this.session.transmitter.transmit(this, payload, settled);
  }

  protected readonly onDrained = (): void => {
    this.deliveryCount = (this.deliveryCount + this.credit) >>> 0;
    this.credit = 0;
    this.sendFlow();
  };
}
