import { illegalState, quote, type RelaisError } from "../lib/errors/relais-error.js";
import { aKey, checkValue } from "../lib/errors/settings.js";
import type { Receipt } from "./batch.js";
import type { ConsumeOptions } from "./consume-options.js";
import type { ReceivedMessage } from "./message.js";
import type { SendOptions } from "./producer.js";
import { optional } from "./scope.js";
import { SessionScope } from "./session-scopes.js";
import { Transaction } from "./transaction.js";

/** Sends and receives belong to the current transaction. */
abstract class TransactionScope extends SessionScope {
  override readonly batching = true;
  protected abstract current: Transaction | undefined;

  override onTake(message: ReceivedMessage, toHandler: boolean): void {
    this.current?.received.push(message);
    super.onTake(message, toHandler);
  }

  override async ack(): Promise<void> {}

  override nack(): Promise<void> {
    return optional(Promise.reject(illegalState("In a transaction a message cannot be given back alone. Roll back.")));
  }

  override async recover(): Promise<void> {
    throw illegalState("A session with transactions cannot recover. Roll back.");
  }

  override send(address: string, body: unknown, options: SendOptions | undefined): Promise<Receipt> {
    if (this.current === undefined) return Promise.reject(noBranch());
    // The commit reports a failure too, so a send need not be awaited.
    return optional(this.hub.producer.send(address, body, options, this.current));
  }

  protected override onConsumed(): void {}
}

export class LocalScope extends TransactionScope {
  protected current = new Transaction(this);
  /** Commits take effect in the order in which they were made. */
  private lastEnd: Promise<unknown> | undefined;

  commit(): Promise<void> {
    const transaction = this.next();
    const ended = this.lastEnd === undefined ? transaction.commit() : this.lastEnd.then(() => transaction.commit());
    const lastEnd: Promise<unknown> = Promise.allSettled([ended]).then(() => {
      if (this.lastEnd === lastEnd) this.lastEnd = undefined;
    });
    this.lastEnd = lastEnd;
    // Only the caller's own promise may count as handled by the caller.
    return ended.then();
  }

  rollback(): Promise<void> {
    return this.next().rollback();
  }

  override async abandon(): Promise<void> {
    await this.lastEnd;
    await this.rollback();
  }

  /** A later commit would otherwise acknowledge a message that was not dealt with. */
  protected override onFailed(message: ReceivedMessage): void {
    if (this.current.received.includes(message)) void optional(this.rollback());
  }

  private next(): Transaction {
    const transaction = this.current;
    this.current = new Transaction(this);
    return transaction;
  }
}

/** Works for one XA branch at a time. The connection's `xa` ends them. */
export class XaScope extends TransactionScope {
  protected current: Transaction | undefined;
  private xid = "";

  override checkConsumer(options: ConsumeOptions): void {
    if (options.onMessage !== undefined)
      throw illegalState("An XA session receives within a branch, so it cannot have onMessage.");
  }

  override checkReceive(): void {
    if (this.current === undefined) throw noBranch();
  }

  override mayGive(): boolean {
    return this.current !== undefined && this.hub.started;
  }

  start(xid: string): void {
    checkValue("An xid", xid, aKey);
    if (this.current !== undefined)
      throw illegalState(`The session is working for the branch ${quote(this.xid)}. End that first.`);
    const branch = this.hub.branches.get(xid) ?? { transaction: new Transaction(this), scope: this, active: false };
    if (branch.scope !== this) throw illegalState(`The branch ${quote(xid)} belongs to another session.`);
    this.hub.branches.set(xid, Object.assign(branch, { active: true }));
    [this.current, this.xid] = [branch.transaction, xid];
    this.wake();
  }

  end(): void {
    const branch = this.hub.branches.get(this.xid);
    if (this.current === undefined || branch === undefined) throw noBranch();
    branch.active = false;
    this.current = undefined;
  }

  /** A branch that was ended outlives its session, as transaction managers expect. */
  override async abandon(): Promise<void> {
    const { current } = this;
    if (current === undefined) return;
    this.end();
    this.hub.branches.delete(this.xid);
    await current.rollback();
  }
}

function noBranch(): RelaisError {
  return illegalState("The XA session has no branch. Call start with an xid first.");
}
