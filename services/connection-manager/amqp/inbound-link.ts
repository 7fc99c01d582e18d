import { ByteWriter } from "../../../lib/amqp/byte-writer.js";
import { AmqpError } from "../../../lib/amqp/errors.js";
import type { Attach, DeliveryState, Outcome, Transfer } from "../../../lib/amqp/performatives.js";
import { asRelaisError, illegalState, RelaisError } from "../../../lib/errors/relais-error.js";
import { bodyBytesMax, MiB } from "../../../lib/message/limits.js";
import type { AmqpSession } from "./amqp-session.js";
import { Link } from "./link.js";
import { type Declared, unknownTransaction } from "./transactions.js";

export const messageBytesMax = bodyBytesMax + MiB;
/** The peer's credit and its unanswered messages add up to at most this. */
const creditMax = 4096;

export interface Incoming {
  readonly id: number;
  readonly format: number;
  isSettled: boolean;
  txnId: Uint8Array | undefined;
  transaction: Declared | undefined;
}

/** A link on which the peer sends. It joins frames into messages, and gives credit as those are answered. */
export abstract class InboundLink extends Link {
  private unfinished: Incoming | undefined;
  private readonly parts = new ByteWriter();
  private unanswered = 0;
  private onIdle: (() => void) | undefined;

  constructor(session: AmqpSession, handle: number, attach: Attach) {
    super(session, handle);
    this.deliveryCount = attach.initialDeliveryCount ?? 0;
  }

  /** It must lead to one call of `answer` or `refuse`, or else throw. */
  protected abstract onMessage(incoming: Incoming, payload: Buffer): void;

  override onTransfer(transfer: Transfer, payload: Buffer): void {
    const { state, more, aborted } = transfer;
    if (this.isStopped) {
      if (state?.type === "transactional-state") this.connection.transactions.find(state.txnId)?.doom(lostSend());
      return;
    }
    const incoming = this.unfinished ?? this.start(transfer);
    if (transfer.deliveryId !== undefined && transfer.deliveryId !== incoming.id)
      throw illegalState("A delivery began before the one before it had ended.");
    incoming.isSettled ||= transfer.settled === true;
    if (state?.type === "transactional-state" && incoming.txnId === undefined) this.enlist(incoming, state.txnId);
    this.unfinished = incoming;
    if (this.credit < 0) this.fail(new AmqpError("amqp:link:transfer-limit-exceeded", "The link has no credit."));
    else if (aborted) {
      this.finish();
      this.pump();
    } else if (this.parts.length + payload.length > messageBytesMax)
      this.fail(new RelaisError("MESSAGE_TOO_LARGE", "A message may take at most 17 MiB, and its body 16 MiB."));
    else if (!more && this.parts.length === 0) this.take(incoming, payload);
    else {
      this.parts.raw(payload);
      this.connection.countPartial(payload.length);
      if (!more) this.take(incoming, this.parts.bytes.subarray(0, this.parts.length));
    }
  }

  pump(): void {
    if (this.credit + this.unanswered > creditMax / 2 || !this.isLive) return;
    this.credit = creditMax - this.unanswered;
    this.sendFlow();
  }

  protected answer({ id, isSettled }: Incoming, state: DeliveryState): void {
    if (!isSettled) this.session.settle(true, id, state);
    if (--this.unanswered === 0) this.onIdle?.();
    this.pump();
  }

  protected refuse(incoming: Incoming, cause: RelaisError): void {
    const { line, outbox } = this.connection;
    const { transaction, isSettled } = incoming;
    // AMQP has no outcome for "perhaps". A client sends again what a lost connection has left unanswered.
    if (cause.outcome === "unknown") line.fail(cause);
    else if (isSettled) this.fail(cause);
    transaction?.doom(cause);
    const outcome: Outcome = { type: "rejected", error: outbox.errorOf(cause) };
    this.answer(incoming, transaction?.stateOf(outcome) ?? outcome);
  }

  protected onStop(): void {
    this.unfinished?.transaction?.doom(lostSend());
    this.finish();
  }

  protected async close(): Promise<void> {
    if (this.unanswered === 0) return;
    await new Promise<void>((resolve) => {
      this.onIdle = resolve;
    });
  }

  private start({ deliveryId: id, messageFormat: format = 0 }: Transfer): Incoming {
    if (id === undefined) throw new AmqpError("amqp:invalid-field", "A delivery's first transfer needs a delivery-id.");
    this.credit--;
    this.deliveryCount = (this.deliveryCount + 1) >>> 0;
    return { id, format, isSettled: false, txnId: undefined, transaction: undefined };
  }

  private enlist(incoming: Incoming, txnId: Uint8Array): void {
    incoming.txnId = txnId;
    incoming.transaction = this.connection.transactions.find(txnId);
    if (incoming.transaction !== undefined) incoming.transaction.unfinishedSends++;
  }

  private finish(): void {
    if (this.unfinished?.transaction !== undefined) this.unfinished.transaction.unfinishedSends--;
    this.unfinished = undefined;
    if (this.parts.length > 0) this.connection.countPartial(-this.parts.take().length);
  }

  private take(incoming: Incoming, payload: Buffer): void {
    this.finish();
    this.unanswered++;
    try {
      if (incoming.txnId !== undefined && incoming.transaction?.isOpen !== true) throw unknownTransaction();
      if (incoming.format !== 0)
        throw new RelaisError("UNSUPPORTED", `The message format ${incoming.format} is not the standard one.`);
      this.onMessage(incoming, payload);
    } catch (error) {
      this.refuse(incoming, asRelaisError(error));
    }
  }
}

function lostSend(): RelaisError {
  return illegalState("Its link ended before the message had arrived.");
}
