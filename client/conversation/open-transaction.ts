import type { RelaisError } from "../../lib/errors/relais-error.js";
import type { ReceivedMessage, Verdict } from "../message.js";
import { Transaction } from "../transaction.js";
import type { Conversation } from "./conversation.js";
import { latestCopy, pinCopy } from "./copies.js";

/** A conversation's transaction. It is ended once, and not used after that. */
export class OpenTransaction {
  readonly inner: Transaction;
  private readonly verdicts = new Map<ReceivedMessage, Verdict>();

  constructor(
    private readonly conversation: Conversation,
    private readonly onEnd: () => void,
  ) {
    this.inner = new Transaction(conversation.scope, conversation.commitsEarly);
  }

  /** An ack is a part of the commit, and any other verdict follows it. */
  settle(message: ReceivedMessage, verdict: Verdict): void {
    this.verdicts.set(message, verdict);
  }

  /** A message was meant for it and cannot be sent, so the commit must fail. */
  doom(cause: RelaisError): void {
    this.inner.doom(cause);
  }

  /** If it fails, the messages are delivered again. Look at the error's `outcome`. */
  commit(): Promise<void> {
    this.conversation.commitsEarly = this.inner.hasUnansweredSends;
    this.include((verdict) => verdict === "ack");
    const committed = this.inner.commit().finally(() => {
      for (const [message, verdict] of this.verdicts) if (verdict !== "ack") void latestCopy(message).settle(verdict);
    });
    return this.end(committed);
  }

  /** As an XA branch, which is then resolved by its xid. All its verdicts must be acks. */
  prepare(xid: string): Promise<void> {
    this.include(() => true);
    return this.end(this.inner.commit(xid));
  }

  /** With `giveBack` its messages have a failed attempt, and are delivered again. Without, the peer still holds them. */
  rollback(giveBack: boolean): Promise<void> {
    this.include(() => giveBack);
    return this.end(this.inner.rollback());
  }

  private include(isWanted: (verdict: Verdict) => boolean): void {
    for (const [message, verdict] of this.verdicts)
      if (isWanted(verdict) && latestCopy(message).verdict === undefined) this.inner.received.push(pinCopy(message));
  }

  private end(ending: Promise<void>): Promise<void> {
    return this.conversation.track(ending).finally(this.onEnd);
  }
}
