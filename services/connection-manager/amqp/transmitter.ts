import type { Flow, Transfer } from "../../../lib/amqp/performatives.js";
import type { AmqpSession } from "./amqp-session.js";
import type { Link } from "./link.js";

/** More than a frame's header and a transfer take. */
const transferBytesMax = 64;
const tag = Buffer.alloc(4);

interface Outgoing {
  readonly link: Link;
  readonly id: number;
  readonly settled: boolean;
  rest: Buffer;
  isFlowDue: boolean;
}

/** Cuts a session's messages into frames, and keeps to the peer's window. */
export class Transmitter {
  nextOutgoingId = 0;
  nextDeliveryId = 0;
  /** The one message that the window has cut short. */
  private outgoing: Outgoing | undefined;

  constructor(
    private readonly session: AmqpSession,
    private window: number,
  ) {}

  get hasRoom(): boolean {
    return this.window > 0 && this.outgoing === undefined;
  }

  /** Only while it has room. Gives the delivery's id. */
  transmit(link: Link, payload: Buffer, settled: boolean): number {
    const id = this.nextDeliveryId;
    this.nextDeliveryId = (id + 1) >>> 0;
    this.outgoing = { link, id, settled, rest: payload, isFlowDue: false };
    this.proceed();
    return id;
  }

  onFlow({ nextIncomingId = 0, incomingWindow }: Flow): void {
    this.window = leftOf(incomingWindow, nextIncomingId, this.nextOutgoingId);
    this.proceed();
  }

  /** A flow that counts a delivery must follow its last frame. */
  putsOffFlow(link: Link): boolean {
    if (this.outgoing?.link !== link) return false;
    this.outgoing.isFlowDue = true;
    return true;
  }

  /** Returns whether that has ended a wait. */
  forget(link: Link): boolean {
    if (this.outgoing?.link !== link) return false;
    this.outgoing = undefined;
    return true;
  }

  private proceed(): void {
    const { session } = this;
    const payloadBytesMax = session.connection.outbox.frameBytesMax - transferBytesMax;
    while (this.outgoing !== undefined && this.window > 0) {
      const { link, id, settled, rest, isFlowDue } = this.outgoing;
      const more = rest.length > payloadBytesMax;
      if (more) this.outgoing.rest = rest.subarray(payloadBytesMax);
      else this.outgoing = undefined;
      this.window--;
      this.nextOutgoingId = (this.nextOutgoingId + 1) >>> 0;
      tag.writeUInt32BE(id);
      const { handle } = link;
      const body: Transfer = {
        type: "transfer",
        handle,
        deliveryId: id,
        deliveryTag: tag,
        messageFormat: 0,
        settled,
        more,
      };
      session.send(body, more ? rest.subarray(0, payloadBytesMax) : rest);
      if (!more && isFlowDue) link.sendFlow();
    }
  }
}

/** What is left of a grant that the peer made when it had counted `seen` of the `sent`. Counts wrap at 2^32. */
export function leftOf(grant: number, seen: number, sent: number): number {
  return Math.max(grant - ((sent - seen) >>> 0), 0);
}
