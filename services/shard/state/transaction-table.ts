import type { Outcome, Transaction } from "../../../gen/relais/internal/v1/checkpoint.js";
import type { Concluded, Messages, Prepared, TransactionId } from "../../../gen/relais/internal/v1/journal.js";
import type { SlotVisitor } from "./queue.js";
import type { ShardState } from "./shard-state.js";

export const outcomeKeptMs = 24 * 3_600_000;
const outcomesMax = 200_000;

const slotKey = ({ owner, slot }: TransactionId): string => `${slot} ${owner}`;
const keyOf = (id: TransactionId): string => `${id.number} ${slotKey(id)}`;
const branchKey = (xid: string): string => `xid ${xid}`;

/** A shard's parts of transactions, and how earlier ones ended. */
export class TransactionTable {
  readonly live = new Map<string, Transaction>();
  /** Oldest first. */
  readonly outcomes = new Map<string, Outcome>();
  /** By xid: the prepared branches that this shard decides. */
  readonly branches = new Map<string, Prepared>();

  constructor(private readonly state: ShardState) {}

  find(id: TransactionId): Transaction | undefined {
    return this.live.get(keyOf(id));
  }

  lastOutcome(id: TransactionId): Outcome | undefined {
    return this.outcomes.get(slotKey(id));
  }

  branchOutcome(xid: string): Outcome | undefined {
    return this.outcomes.get(branchKey(xid));
  }

  open(id: TransactionId): Transaction {
    return this.find(id) ?? this.add({ id, sends: 0, staged: [], dedups: [], prepared: undefined, committed: false });
  }

  add(transaction: Transaction): Transaction {
    const { id, prepared, committed } = transaction;
    this.live.set(keyOf(id as TransactionId), transaction);
    if (prepared?.xid && prepared.decider === undefined && !committed) this.branches.set(prepared.xid, prepared);
    return transaction;
  }

  prepare(prepared: Prepared): void {
    this.add(Object.assign(this.open(prepared.id as TransactionId), { prepared }));
    this.visit(prepared.acks, (chunk, slot) => chunk.queue.lock(chunk, slot, prepared.xid !== ""));
  }

  conclude({ id: given, committed, atMs }: Concluded): void {
    const id = given as TransactionId;
    const transaction = this.open(id);
    const { staged, dedups, prepared } = transaction;
    const remove: SlotVisitor = (chunk, slot) => chunk.queue.remove(chunk, slot);
    for (const { destination: address, id: dedupId, copies } of committed ? dedups : []) {
      const destination = this.state.destinations.get(address);
      if (destination?.isDuplicate(dedupId, atMs)) this.visit(copies, remove);
      else destination?.remember(dedupId, atMs);
    }
    this.visit(staged, committed ? (chunk, slot) => chunk.queue.reveal(chunk, slot) : remove);
    this.visit(prepared?.acks ?? [], committed ? remove : (chunk, slot) => chunk.queue.release(chunk, slot));

    const { number } = id;
    if (number >= (this.lastOutcome(id)?.number ?? 0)) this.note({ key: slotKey(id), number, committed, atMs });
    if (prepared?.xid && prepared.decider === undefined) {
      this.branches.delete(prepared.xid);
      this.note({ key: branchKey(prepared.xid), number, committed, atMs });
    }
    // A participant that finds no decision takes it for a rollback, so only a commit must be kept for it.
    if (committed && prepared?.participants.length) {
      Object.assign(transaction, { committed, staged: [], dedups: [], prepared: { ...prepared, acks: [] } });
    } else this.forget(id);
  }

  forget(id: TransactionId): void {
    this.live.delete(keyOf(id));
  }

  age(nowMs: number): void {
    for (const [key, { atMs }] of this.outcomes) {
      if (atMs > nowMs - outcomeKeptMs && this.outcomes.size <= outcomesMax) break;
      this.outcomes.delete(key);
    }
  }

  private note(outcome: Outcome): void {
    this.outcomes.delete(outcome.key);
    this.outcomes.set(outcome.key, outcome);
    // Only by number, since the clock that dated this one may be wrong.
    if (this.outcomes.size > 1.1 * outcomesMax) this.age(-Infinity);
  }

  /** A queue may have been deleted meanwhile. */
  private visit(all: readonly Messages[], visitor: SlotVisitor): void {
    for (const { queueId, spans } of all) this.state.queues.get(queueId)?.visit(spans, visitor);
  }
}
