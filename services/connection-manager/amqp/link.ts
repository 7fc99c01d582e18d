import { hasTopicCapability, nameOf, portableNameOf } from "../../../lib/amqp/addresses.js";
import { type Attach, type Flow, settleMode, type Transfer } from "../../../lib/amqp/performatives.js";
import { asRelaisError, illegalState, type RelaisError } from "../../../lib/errors/relais-error.js";
import type { AmqpConnection } from "./amqp-connection.js";
import type { AmqpSession } from "./amqp-session.js";

/** The life of a link. Each attach and each detach is answered, whatever fails. */
export abstract class Link {
  protected readonly connection: AmqpConnection;
  protected isAttached = false;
  /** It takes and gives no more messages. */
  protected isStopped = false;
  protected deliveryCount = 0;
  protected credit = 0;
  protected isDraining = false;
  private isFlowDue = false;
  private failure: RelaisError | undefined;
  private temporary: string | undefined;
  private closing: Promise<void> | undefined;

  constructor(
    protected readonly session: AmqpSession,
    /** The broker's. */
    readonly handle: number,
  ) {
    this.connection = session.connection;
  }

  /** Gives the fields of the answer that are its own. */
  protected abstract open(attach: Attach): Promise<Partial<Attach>>;
  protected abstract onStop(isOrderly: boolean): void;
  /** `isDeleting` if the peer has closed the link, and not only detached it. */
  protected abstract close(isDeleting: boolean): Promise<void>;
  /** Moves what its credit allows. */
  abstract pump(): void;

  protected get isLive(): boolean {
    return this.isAttached && !this.isStopped;
  }

  async attach(attach: Attach): Promise<void> {
    const { name, isReceiver, sndSettleMode, source, target } = attach;
    const own = await this.open(attach).catch((error): Partial<Attach> => {
      this.fail(asRelaisError(error));
      return isReceiver ? { source: undefined } : { target: undefined };
    });
    this.session.send({
      ...{ type: "attach", name, handle: this.handle, isReceiver: !isReceiver, sndSettleMode, source, target },
      rcvSettleMode: isReceiver ? attach.rcvSettleMode : settleMode.first,
      initialDeliveryCount: isReceiver ? 0 : undefined,
      ...own,
    });
    this.isAttached = true;
    if (this.isLive) this.onAttached();
    if (this.isFlowDue) this.sendFlow();
  }

  onFlow({ echo }: Flow): void {
    if (echo) this.sendFlow();
  }

  onTransfer(_transfer: Transfer, _payload: Buffer): void {
    throw illegalState("The receiver of a link cannot transfer messages on it.");
  }

  onDetach(closed: boolean): void {
    if (this.stop(true)) this.detach(closed, closed);
  }

  /** Ends this link alone. */
  fail(cause: RelaisError): void {
    this.failure ??= cause;
    if (this.stop(false)) this.detach(true, false);
  }

  /** Returns whether it had not stopped before. */
  stop(isOrderly: boolean): boolean {
    if (this.isStopped) return false;
    this.isStopped = true;
    this.onStop(isOrderly);
    return true;
  }

  closed(isDeleting: boolean): Promise<void> {
    this.closing ??= this.close(isDeleting).then(() => this.deleteTemporary());
    return this.closing;
  }

  sendFlow(): void {
    const { handle, deliveryCount, credit: linkCredit, isDraining: drain } = this;
    this.isFlowDue = !this.isAttached;
    if (this.isLive && !this.session.transmitter.putsOffFlow(this))
      this.session.sendFlow({ handle, deliveryCount, linkCredit, drain });
  }

  protected onAttached(): void {
    this.pump();
  }

  /** Makes a destination that ends with this link, and gives its address and its name for the peer. */
  protected async createTemporary(capabilities: readonly string[] | undefined): Promise<[string, string]> {
    const { conversation, isJms } = this.connection;
    this.temporary = await conversation.createTemporary(hasTopicCapability(capabilities));
    return [this.temporary, isJms ? nameOf(this.temporary) : portableNameOf(this.temporary)];
  }

  private async deleteTemporary(): Promise<void> {
    if (this.temporary !== undefined) await this.connection.conversation.deleteTemporary(this.temporary);
  }

  private detach(closed: boolean, isDeleting: boolean): void {
    this.session.inTurn(async () => {
      const late = await this.closed(isDeleting && this.failure === undefined).then(() => undefined, asRelaisError);
      const cause = this.failure ?? late;
      const error = cause && this.connection.outbox.errorOf(cause);
      this.session.send({ type: "detach", handle: this.handle, closed: closed || cause !== undefined, error });
    });
  }
}
