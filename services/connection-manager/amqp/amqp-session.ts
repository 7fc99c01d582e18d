import { AmqpError, framingError } from "../../../lib/amqp/errors.js";
import type { Attach, Begin, DeliveryState, Flow, Performative, Transfer } from "../../../lib/amqp/performatives.js";
import { asRelaisError, illegalState } from "../../../lib/errors/relais-error.js";
import type { AmqpConnection } from "./amqp-connection.js";
import { BrowserLink } from "./browser-link.js";
import { ConsumerLink } from "./consumer-link.js";
import { CoordinatorLink } from "./coordinator-link.js";
import { Deliveries } from "./deliveries.js";
import type { Link } from "./link.js";
import { NumberPool } from "./number-pool.js";
import { ProducerLink } from "./producer-link.js";
import { isBrowsing } from "./sources.js";
import { Transmitter } from "./transmitter.js";

const handleMax = 16_383;
/** In frames. It is renewed as they are read, since links' credit and the line bound what they cost. */
const incomingWindow = 16_384;
const outgoingWindow = 0x7fff_ffff;

export class AmqpSession {
  /** The broker's. */
  readonly channel: number;
  readonly transmitter: Transmitter;
  readonly deliveries: Deliveries;
  /** By the peer's handle. */
  private readonly links = new Map<number, Link>();
  private readonly handles: NumberPool;
  private nextIncomingId: number;
  private framesSinceFlow = 0;
  private hasEnded = false;
  private turn: Promise<void> = Promise.resolve();

  constructor(
    readonly connection: AmqpConnection,
    remoteChannel: number,
    begin: Begin,
  ) {
    this.channel = connection.channels.take();
    this.handles = new NumberPool("handles", Math.min(begin.handleMax ?? handleMax, handleMax));
    this.nextIncomingId = begin.nextOutgoingId;
    this.transmitter = new Transmitter(this, begin.incomingWindow);
    this.deliveries = new Deliveries(this);
    this.send({ type: "begin", remoteChannel, nextOutgoingId: 0, incomingWindow, outgoingWindow, handleMax });
  }

  onFrame(body: Performative, payload: Buffer): void {
    if (body.type === "transfer") this.onTransfer(body, payload);
    else if (body.type === "disposition") this.deliveries.onDisposition(body);
    else if (body.type === "flow") this.onFlow(body);
    else if (body.type === "attach") this.onAttach(body);
    else if (body.type === "detach") this.onDetach(body.handle, body.closed === true);
    else if (body.type === "end") this.onEnd();
    else throw illegalState(`A session that has begun cannot take ${body.type}.`);
  }

  send(body: Performative, payload?: Uint8Array): void {
    this.connection.outbox.send(this.channel, body, payload);
  }

  settle(isReceiver: boolean, id: number, state: DeliveryState): void {
    // The channel may be another session's by now.
    if (!this.hasEnded) this.connection.outbox.settle(this.channel, isReceiver, id, state);
  }

  sendFlow(link?: Pick<Flow, "handle" | "deliveryCount" | "linkCredit" | "drain">): void {
    const { nextIncomingId, transmitter } = this;
    const { nextOutgoingId } = transmitter;
    this.framesSinceFlow = 0;
    this.send({ type: "flow", nextIncomingId, incomingWindow, nextOutgoingId, outgoingWindow, ...link });
  }

  /** Links attach and detach in the order of their frames, while the messages of others flow. */
  inTurn(work: () => Promise<void> | void): void {
    const { conversation, line } = this.connection;
    this.turn = conversation.track(this.turn.then(work).catch((error) => line.fail(asRelaisError(error))));
  }

  /** The peer has ended the session or the connection in good order. */
  stop(): void {
    for (const link of this.links.values()) link.stop(true);
  }

  pump(): void {
    for (const link of this.links.values()) link.pump();
  }

  private onAttach(attach: Attach): void {
    const { handle } = attach;
    if (handle > handleMax) throw framingError(`The handle ${handle} is over the handle-max, ${handleMax}.`);
    if (this.links.has(handle)) throw new AmqpError("amqp:session:handle-in-use", `The handle ${handle} is in use.`);
    this.connection.countLinks(1);
    const Sending = isBrowsing(attach.source) ? BrowserLink : ConsumerLink;
    const Receiving = attach.target?.type === "coordinator" ? CoordinatorLink : ProducerLink;
    const link = new (attach.isReceiver ? Sending : Receiving)(this, this.handles.take(), attach);
    this.links.set(handle, link);
    this.inTurn(() => link.attach(attach));
  }

  private onDetach(handle: number, closed: boolean): void {
    const link = this.linkAt(handle);
    this.links.delete(handle);
    link.onDetach(closed);
    this.inTurn(() => {
      this.handles.giveBack(link.handle);
      this.connection.countLinks(-1);
    });
  }

  private onEnd(): void {
    const links = Array.from(this.links.values());
    this.stop();
    this.inTurn(async () => {
      await Promise.allSettled(links.map((link) => link.closed(false)));
      this.hasEnded = true;
      this.send({ type: "end" });
      this.connection.channels.giveBack(this.channel);
      this.connection.countLinks(-links.length);
    });
  }

  private onFlow(flow: Flow): void {
    const link = flow.handle === undefined ? undefined : this.linkAt(flow.handle);
    const wasBlocked = !this.transmitter.hasRoom;
    this.transmitter.onFlow(flow);
    if (link !== undefined) link.onFlow(flow);
    else if (flow.echo) this.sendFlow();
    if (wasBlocked && this.transmitter.hasRoom) this.pump();
  }

  private onTransfer(transfer: Transfer, payload: Buffer): void {
    this.nextIncomingId = (this.nextIncomingId + 1) >>> 0;
    this.linkAt(transfer.handle).onTransfer(transfer, payload);
    if (++this.framesSinceFlow >= incomingWindow / 2) this.sendFlow();
  }

  private linkAt(handle: number): Link {
    const link = this.links.get(handle);
    if (link !== undefined) return link;
    throw new AmqpError("amqp:session:unattached-handle", `No link has the handle ${handle}.`);
  }
}
