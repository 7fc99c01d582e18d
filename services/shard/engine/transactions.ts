import type { Transaction } from "../../../gen/relais/internal/v1/checkpoint.js";
import type { Messages, Prepared, Span, TransactionId } from "../../../gen/relais/internal/v1/journal.js";
import {
  type Branches,
  type Conclude,
  Phase,
  type Prepare,
  type Verdict,
} from "../../../gen/relais/internal/v1/requests.js";
import { quote, RelaisError } from "../../../lib/errors/relais-error.js";
import { transactionMessagesMax } from "../../../lib/message/limits.js";
import { locked } from "../state/chunk.js";
import type { Destination } from "../state/destination.js";
import type { Queue } from "../state/queue.js";
import { fail } from "./failures.js";
import { sequencesOf } from "./queues.js";
import type { Step } from "./step.js";
import { addToSpansOf } from "./step.js";

/** A connection manager usually finishes a transaction long before this. After it, the shards do so themselves. */
const inDoubtMs = 5000;

/** Throws unless the transaction can take this many more sends. */
export function checkOpen(step: Step, id: TransactionId, sends: number): void {
  if (phaseOf(step, id) !== undefined) {
    throw new RelaisError(
      "TRANSACTION_ROLLED_BACK",
      "The transaction has ended, as it does when its connection is away for long.",
    );
  }
  if ((step.state.transactions.find(id)?.sends ?? 0) + sends > transactionMessagesMax) {
    throw new RelaisError("LIMIT_REACHED", `A transaction may send ${transactionMessagesMax} messages to a shard.`);
  }
}

/** Whether the transaction has sent to this shard's part of the destination. */
export function hasSentTo({ state }: Step, transaction: Transaction | undefined, destination: Destination): boolean {
  return transaction?.staged.some(({ queueId }) => state.queues.get(queueId)?.destination === destination) ?? false;
}

/** Undefined while it is open or has not begun. */
function phaseOf({ state }: Step, id: TransactionId): Phase | undefined {
  const transaction = state.transactions.find(id);
  if (transaction !== undefined)
    return transaction.committed ? Phase.COMMITTED : transaction.prepared && Phase.PREPARED;
  const last = state.transactions.lastOutcome(id);
  if (last === undefined || last.number < id.number) return undefined;
  return last.number > id.number ? Phase.UNSPECIFIED : last.committed ? Phase.COMMITTED : Phase.ROLLED_BACK;
}

/**
 * A shard's side of two-phase commit. One shard of a transaction, the decider, prepares last, and its commit is the
 * decision. It rolls back whatever it is asked about before that.
 */
export class Transactions {
  /** When each unfinished transaction is next looked after. */
  private readonly reviews = new WeakMap<Transaction, number>();

  constructor(private readonly onRevealed: (step: Step, queue: Queue, spans: Span[]) => void) {}

  prepare(step: Step, request: Prepare): Verdict {
    const { part, decider, participants, xid } = request;
    const id = request.id as TransactionId;
    const known = phaseOf(step, id);
    if (known !== undefined) return { phase: known, reason: "it was rolled back earlier" };
    if (request.early && (step.state.transactions.find(id)?.sends ?? 0) < (part?.sends ?? 0))
      return { phase: Phase.OPEN, reason: "" };
    const reason = this.obstacle(step, request);
    if (reason !== undefined) return { ...this.end(step, id, false), reason };
    const acks = (part?.acks ?? []).map(({ queue, runs }) => ({ queueId: queue?.id ?? 0, spans: runs }));
    step.record({ $case: "prepared", value: { id, acks, decider, participants, xid, atMs: step.nowMs } });
    return decider === undefined && xid === "" ? this.end(step, id, true) : { phase: Phase.PREPARED, reason: "" };
  }

  conclude(step: Step, { id: given, phase: wanted, blame }: Conclude): Verdict {
    const id = given as TransactionId;
    const phase = phaseOf(step, id);
    if (phase === undefined) return this.end(step, id, false);
    if (phase !== Phase.PREPARED || wanted === Phase.UNSPECIFIED) return { phase, reason: "" };
    const acks = step.state.transactions.find(id)?.prepared?.acks ?? [];
    const verdict = this.end(step, id, wanted === Phase.COMMITTED);
    for (const { queue, spans } of blame ? existing(step, acks) : []) fail(step, queue, spans, "rollback");
    return verdict;
  }

  forget(step: Step, id: TransactionId): void {
    if (step.state.transactions.find(id)?.committed) step.record({ $case: "forgotten", value: id });
  }

  findBranches({ state: { transactions } }: Step, xid: string): Branches {
    const found =
      xid === "" ? Array.from(transactions.branches.values()) : [transactions.branches.get(xid) ?? []].flat();
    const earlier = transactions.branchOutcome(xid);
    const outcome = earlier === undefined ? Phase.UNSPECIFIED : earlier.committed ? Phase.COMMITTED : Phase.ROLLED_BACK;
    return { prepared: found.map((prepared) => ({ ...prepared, acks: [] })), outcome };
  }

  abandon(step: Step, isGone: (owner: string) => boolean): void {
    for (const { id, prepared } of step.state.transactions.live.values()) {
      if (id !== undefined && prepared === undefined && isGone(id.owner)) this.end(step, id, false);
    }
  }

  /** Finishes transactions whose connection manager has not. */
  sweep(step: Step): void {
    for (const transaction of step.state.transactions.live.values()) {
      const { prepared, committed } = transaction;
      if (prepared === undefined) continue;
      const dueAtMs = this.reviews.get(transaction);
      if (dueAtMs !== undefined && step.steadyMs < dueAtMs) continue;
      this.reviews.set(transaction, step.steadyMs + inDoubtMs);
      if (dueAtMs === undefined) continue;
      if (committed) this.tellParticipants(step, prepared);
      else if (prepared.decider !== undefined) this.askDecider(step, prepared.id as TransactionId, prepared.decider);
    }
  }

  private askDecider(step: Step, id: TransactionId, shard: number): void {
    step.call({
      shard,
      request: { $case: "conclude", value: { id, phase: Phase.UNSPECIFIED, blame: false } },
      onAnswer: (later, _, result) => {
        if (result?.$case !== "verdict" || result.value.phase === Phase.PREPARED) return;
        const phase = result.value.phase === Phase.COMMITTED ? Phase.COMMITTED : Phase.ROLLED_BACK;
        this.conclude(later, { id, phase, blame: false });
      },
    });
  }

  private tellParticipants(step: Step, { id, participants }: Prepared): void {
    let left = participants.length;
    for (const shard of participants) {
      step.call({
        shard,
        request: { $case: "conclude", value: { id, phase: Phase.COMMITTED, blame: false } },
        onAnswer: (later, error) => error === undefined && --left === 0 && this.forget(later, id as TransactionId),
      });
    }
  }

  private obstacle(step: Step, { id, part, xid }: Prepare): string | undefined {
    const { transactions, queues } = step.state;
    if ((transactions.find(id as TransactionId)?.sends ?? 0) !== (part?.sends ?? 0))
      return "one of its sends was not stored";
    if (transactions.branches.has(xid)) return `another branch with the xid ${quote(xid)} is prepared`;
    for (const { queue: ref, runs } of part?.acks ?? []) {
      const queue = queues.get(ref?.id ?? 0);
      const found =
        queue === undefined || queue.outbox ? 0 : sequencesOf(queue, runs, (state) => state !== locked).size;
      if (found < runs.reduce((sum, { count }) => sum + count, 0)) {
        return "a message that it had received was taken back or is gone, as after a failover";
      }
    }
    return undefined;
  }

  private end(step: Step, id: TransactionId, committed: boolean): Verdict {
    const staged = step.state.transactions.find(id)?.staged ?? [];
    step.record({ $case: "concluded", value: { id, committed, atMs: step.nowMs } });
    const revealed = new Map<Queue, Span[]>();
    for (const { queue, spans } of committed ? existing(step, staged) : [])
      for (const { firstSequence, count } of spans) addToSpansOf(revealed, queue, firstSequence, count);
    for (const [queue, spans] of revealed) this.onRevealed(step, queue, spans);
    return { phase: committed ? Phase.COMMITTED : Phase.ROLLED_BACK, reason: "" };
  }
}

function existing({ state }: Step, all: readonly Messages[]): { queue: Queue; spans: Messages["spans"] }[] {
  return all.flatMap(({ queueId, spans }) => (state.queues.has(queueId) ? { queue: state.queue(queueId), spans } : []));
}
