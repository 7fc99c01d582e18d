import type { Placement, TransactionPart, TransactionRef } from "../gen/relais/v1/broker.js";
import { RelaisError } from "../lib/errors/relais-error.js";
import { promised } from "../lib/wire/request-table.js";
import type { ReceivedMessage } from "./message.js";
import { optional } from "./scope.js";
import { settlesOf } from "./seen.js";
import type { SessionScope } from "./session-scopes.js";

/** Names for a connection's transactions. A shard remembers each slot's last outcome, so slots are used again. */
export class Slots {
  private readonly free: TransactionRef[] = [];
  private count = 0;

  take(): TransactionRef {
    const { slot, number } = this.free.pop() ?? { slot: this.count++, number: 0 };
    return { slot, number: number + 1 };
  }

  giveBack(ref: TransactionRef): void {
    this.free.push(ref);
  }
}

/** What one transaction has sent and received, and how it ends. */
export class Transaction {
  readonly received: ReceivedMessage[] = [];
  readonly pins = new Map<string, Placement>();
  /** It is being rolled back. */
  isOver = false;
  private ownRef: TransactionRef | undefined;
  private readonly sends = new Map<number, number>();
  private waitingBatches = 0;
  private unansweredBatches = 0;
  private onBatchChange: (() => void) | undefined;
  private failure: RelaisError | undefined;

  constructor(
    private readonly scope: SessionScope,
    /** Nobody is likely to wait for its sends, so they wait a moment for the commit, and share its sync. */
    readonly isPatient = false,
  ) {}

  get hasUnansweredSends(): boolean {
    return this.unansweredBatches > 0;
  }

  get ref(): TransactionRef {
    this.ownRef ??= this.scope.hub.slots.take();
    return this.ownRef;
  }

  expectBatch(): void {
    this.waitingBatches++;
    this.unansweredBatches++;
  }

  /** The shard is undefined for a batch that failed before it could leave. */
  onBatchLeft(shard: number | undefined, count: number): void {
    if (shard !== undefined) this.sends.set(shard, (this.sends.get(shard) ?? 0) + count);
    this.waitingBatches--;
    this.onBatchChange?.();
  }

  /** Its destination has moved, so it will leave again. */
  onBatchBack(shard: number, count: number): void {
    this.sends.set(shard, (this.sends.get(shard) as number) - count);
    this.waitingBatches++;
  }

  onBatchDone(): void {
    this.unansweredBatches--;
    this.onBatchChange?.();
  }

  /** A send has failed, so a commit would be of a part only. */
  doom(cause: RelaisError): void {
    this.failure ??= cause;
  }

  /** With an xid it only prepares. The commit follows the sends without waiting for them, since the shards count them. */
  async commit(xid = ""): Promise<void> {
    await this.until(() => this.waitingBatches === 0);
    let parts: TransactionPart[] = [];
    try {
      for (;;) {
        parts = this.parts();
        if (parts.length === 0 && xid !== "") parts.push({ shard: 0, sends: 0, acks: [] });
        if (this.failure !== undefined) throw new RelaisError("TRANSACTION_ROLLED_BACK", "");
        if (parts.length === 0) return;
        const commit = { $case: "commit", value: { transaction: this.ref, parts, xid } } as const;
        const error = await this.scope.hub.channel.tell(commit).catch((failure: RelaisError) => failure);
        if (error === undefined) break;
        if (error.code !== "MOVED") throw error;
        await this.until(() => this.unansweredBatches === 0);
      }
    } catch (thrown) {
      const error = thrown as RelaisError;
      // A failover is not the messages' fault, but a send that is refused each time would go round for ever.
      const undone = this.undo(this.failure !== undefined, parts, error.outcome === "refused").catch(() => {});
      if (error.code === "TRANSACTION_ROLLED_BACK") await undone;
      if (error.code !== "TRANSACTION_ROLLED_BACK" || this.failure === undefined) throw error;
      throw new RelaisError(
        error.code,
        `The transaction was rolled back, because one of its sends failed: ${this.failure.message}`,
      );
    }
    // What was prefetched of a group must not be taken before the branch has ended.
    const grouped = new Set(
      xid === "" ? [] : this.received.filter(({ group }) => group).map(({ origin }) => origin.source),
    );
    for (const { attachment } of this.scope.consumers) if (grouped.has(attachment)) void optional(attachment.restart());
    for (const message of this.received) {
      // A branch that is only prepared may yet be rolled back, and its messages must then be given out again.
      message.verdict = xid === "" ? "ack" : "nack";
      message.origin.source.settler.forget(message);
    }
    this.scope.hub.slots.giveBack(this.ref);
  }

  async rollback(): Promise<void> {
    // Its messages go back at once, before the app can take those that were prefetched behind them.
    const takenBack = this.takeBack(true);
    await Promise.all([takenBack, this.discard([], true)]);
  }

  private async undo(blame: boolean, parts: readonly TransactionPart[], hasEnded: boolean): Promise<void> {
    await Promise.all([
      this.discard(
        parts.map(({ shard }) => shard),
        hasEnded,
      ),
      this.takeBack(blame),
    ]);
  }

  private async takeBack(blame: boolean): Promise<void> {
    const { channel } = this.scope.hub;
    const nacks =
      blame && !channel.settings.blameless
        ? settlesOf(this.received).map((value) => channel.tell({ $case: "nack", value: { ...value, rollback: true } }))
        : [];
    await Promise.all([...nacks, this.scope.takeBack(this.received)]);
  }

  /** Staged messages take up room until the broker has heard of this. */
  private async discard(prepared: number[], hasEnded: boolean): Promise<void> {
    const { channel, slots } = this.scope.hub;
    this.isOver = true;
    await this.until(() => this.waitingBatches === 0);
    const shards = Array.from(new Set([...prepared, ...this.sends.keys()]));
    if (shards.length === 0) return;
    return promised((done) => {
      channel.insist(
        { $case: "rollback", value: { transaction: this.ref, shards } },
        () => true,
        done,
        (error) => {
          if (error === undefined && hasEnded) slots.giveBack(this.ref);
          done(error);
        },
      );
    });
  }

  private async until(condition: () => boolean): Promise<void> {
    if (condition()) return;
    const reached = new Promise<void>((resolve) => {
      this.onBatchChange = () => condition() && resolve();
    });
    this.scope.hub.producer.flush();
    await reached;
  }

  private parts(): TransactionPart[] {
    const parts = new Map<number, TransactionPart>();
    for (const [shard, sends] of this.sends) if (sends > 0) parts.set(shard, { shard, sends, acks: [] });
    for (const settle of settlesOf(this.received)) {
      const shard = settle.queue?.shard as number;
      const part = parts.get(shard) ?? { shard, sends: 0, acks: [] };
      part.acks.push(settle);
      parts.set(shard, part);
    }
    return Array.from(parts.values());
  }
}
