import { AmqpError, undecodable } from "../../../lib/amqp/errors.js";
import { type Attach, accepted, type Outcome, transactionCommand } from "../../../lib/amqp/performatives.js";
import { readSectionCode, section } from "../../../lib/amqp/sections.js";
import { TypeReader } from "../../../lib/amqp/type-reader.js";
import { asRelaisError, RelaisError } from "../../../lib/errors/relais-error.js";
import { InboundLink, type Incoming } from "./inbound-link.js";
import { type Declared, unknownTransaction } from "./transactions.js";

const capabilities = ["amqp:local-transactions", "amqp:multi-txns-per-ssn", "amqp:multi-ssns-per-txn"];

/** Declares and discharges transactions, in order. Those that are open when it ends are rolled back. */
export class CoordinatorLink extends InboundLink {
  private readonly own = new Set<Declared>();
  private turn: Promise<void> = Promise.resolve();

  protected async open(): Promise<Partial<Attach>> {
    return { target: { type: "coordinator", capabilities } };
  }

  protected onMessage(incoming: Incoming, payload: Buffer): void {
    const { transactions } = this.connection;
    const command = transactionCommand.read(atBody(payload));
    if (command.type === "declare") {
      if (command.globalId !== undefined) throw new RelaisError("UNSUPPORTED", "Only local transactions are offered.");
      const declared = transactions.declare();
      this.own.add(declared);
      this.answerInTurn(incoming, async () => ({ type: "declared", txnId: declared.id }));
      return;
    }
    const declared = transactions.find(command.txnId);
    if (declared === undefined || !this.own.delete(declared)) throw unknownTransaction();
    transactions.seal(declared);
    this.answerInTurn(incoming, () => declared.end(command.fail !== true).then(() => accepted));
  }

  protected override async close(): Promise<void> {
    await super.close();
    for (const declared of this.own) this.connection.transactions.seal(declared);
    await Promise.allSettled(Array.from(this.own, (declared) => declared.end(false)));
  }

  private answerInTurn(incoming: Incoming, work: () => Promise<Outcome>): void {
    const answered = this.turn.then(work).then(
      (outcome) => this.answer(incoming, outcome),
      (error) => this.refuse(incoming, this.forPeer(asRelaisError(error))),
    );
    this.turn = this.connection.conversation.track(answered);
  }

  /** Qpid JMS takes the condition for a rollback to mean "in doubt", and any other to mean "rolled back". */
  private forPeer(cause: RelaisError): RelaisError {
    if (cause.outcome === "unknown") return cause;
    const condition = this.connection.isJms ? "amqp:precondition-failed" : "amqp:transaction:rollback";
    return new AmqpError(condition, cause.message, cause.code);
  }
}

function atBody(payload: Buffer): TypeReader {
  const reader = new TypeReader(payload);
  while (reader.at < reader.end) {
    if (readSectionCode(reader) === section.value) return reader;
    reader.value();
  }
  throw undecodable("a message to a coordinator has no value for a body");
}
