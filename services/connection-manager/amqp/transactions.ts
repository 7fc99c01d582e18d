import type { Conversation } from "../../../client/conversation/conversation.js";
import type { OpenTransaction } from "../../../client/conversation/open-transaction.js";
import { AmqpError } from "../../../lib/amqp/errors.js";
import { accepted, type DeliveryState, type Outcome } from "../../../lib/amqp/performatives.js";
import { illegalState, type RelaisError } from "../../../lib/errors/relais-error.js";

export function unknownTransaction(): AmqpError {
  return new AmqpError("amqp:transaction:unknown-id", "This connection has no such open transaction.", "ILLEGAL_STATE");
}

/** A transaction, from its declare to its discharge. */
export class Declared {
  readonly id: Buffer;
  readonly accepted: DeliveryState;
  isOpen = true;
  unfinishedSends = 0;
  /** Each is told whether it has committed. */
  readonly onEnd: ((hasCommitted: boolean) => void)[] = [];

  constructor(
    readonly key: string,
    readonly open: OpenTransaction,
  ) {
    this.id = Buffer.from(key);
    this.accepted = this.stateOf(accepted);
  }

  stateOf(outcome: Outcome): DeliveryState {
    return { type: "transactional-state", txnId: this.id, outcome };
  }

  doom(cause: RelaisError): void {
    if (this.isOpen) this.open.doom(cause);
  }

  async end(isCommit: boolean): Promise<void> {
    let hasCommitted = false;
    try {
      await (isCommit ? this.open.commit() : this.open.rollback(true));
      hasCommitted = isCommit;
    } finally {
      for (const tell of this.onEnd) tell(hasCommitted);
    }
  }
}

/** A connection's open transactions. Any of its sessions can work in each. */
export class Transactions {
  private readonly all = new Map<string, Declared>();
  private count = 0;

  constructor(private readonly conversation: Conversation) {}

  declare(): Declared {
    const declared = new Declared(String(++this.count), this.conversation.begin());
    this.all.set(declared.key, declared);
    return declared;
  }

  find(id: Uint8Array): Declared | undefined {
    return this.all.get(Buffer.from(id.buffer, id.byteOffset, id.length).toString("latin1"));
  }

  /** No more work can join it. */
  seal(declared: Declared): void {
    if (declared.unfinishedSends > 0) declared.doom(illegalState("It was discharged in the middle of a message."));
    declared.isOpen = false;
    this.all.delete(declared.key);
  }
}
