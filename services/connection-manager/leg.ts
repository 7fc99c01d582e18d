import { isSameQueue } from "../../client/seen.js";
import type { Attach, Guard, Parting, ShardDelivery } from "../../gen/relais/internal/v1/requests.js";
import type { QueueRef, Seen, Settle } from "../../gen/relais/v1/broker.js";
import { Fifo } from "../../lib/collections/fifo.js";
import type { RelaisError } from "../../lib/errors/relais-error.js";
import type { Attachment, ShardLink } from "../../lib/routing/shard-link.js";
import type { Done } from "../../lib/wire/request-table.js";
import type { WindowPool, WindowUser } from "./window-pool.js";

export interface LegOwner {
  readonly windowBytes: number;
  readonly windows: WindowPool;
  /** What its client has not paid back waits in this process. */
  readonly isLocal: boolean;
  readonly closed: boolean;
  onDelivery(leg: Leg, delivery: ShardDelivery, batch: Buffer): void;
  onReset(leg: Leg): void;
  onEnded(leg: Leg, cause: RelaisError): void;
  holding(queue: QueueRef | undefined): Settle | undefined;
}

/** A consumer's attachment to one shard. That gets credit only for bytes that have left this process and are paid back. */
export class Leg implements Attachment, WindowUser {
  unflushedBytes = 0;
  unpaidBytes = 0;
  /** The part of the client's window that the shard has no credit for. */
  ungrantedBytes: number;
  /** For each release that its shard has answered and other shards have not: the events since. */
  private readonly heldBack: (() => void)[][] = [];

  constructor(
    private readonly owner: LegOwner,
    readonly link: ShardLink,
    readonly terms: Attach,
    readonly guard: Guard | undefined,
  ) {
    this.ungrantedBytes = owner.windowBytes - terms.creditBytes;
  }

  get heldBytes(): number {
    if (this.owner.closed) return 0;
    return this.owner.isLocal ? this.unpaidBytes : this.unflushedBytes;
  }

  get queue(): QueueRef {
    return { shard: this.link.shard, id: this.terms.queueId };
  }

  onDelivery(delivery: ShardDelivery, batch: Buffer): void {
    this.inTurn(() => this.owner.onDelivery(this, delivery, batch));
  }

  onReset(): void {
    this.inTurn(() => this.owner.onReset(this));
  }

  onEnded(cause: RelaisError): void {
    this.inTurn(() => this.owner.onEnded(this, cause));
  }

  onReattach(): void {
    this.terms.holding = this.owner.holding(this.queue);
  }

  grant(messages: number, wanting = false): void {
    const { windowBytes, windows } = this.owner;
    const ownBytes = Math.min(windows.bytesOf(this), windowBytes);
    const change = this.ungrantedBytes - Math.max(this.heldBytes + windowBytes - ownBytes, this.unpaidBytes);
    if (Math.abs(change) < ownBytes / 8 && messages === 0 && !wanting) return;
    this.ungrantedBytes -= change;
    const [bytes, revokedBytes] = [Math.max(change, 0), Math.max(-change, 0)];
    this.link.grant({ handle: this.terms.handle, bytes, revokedBytes, messages, wanting });
  }

  onNarrowed(): void {
    if (!this.owner.closed) this.grant(0);
  }

  /** Sets its credit in messages, whatever that has been. */
  allow(room: number): void {
    this.grant(room - this.terms.prefetch);
  }

  flush(timeoutMs: number): Promise<void> {
    return this.link.tell({ $case: "flush", value: this.terms.handle }, timeoutMs);
  }

  /** A client drops what comes before the reply to a restart, so what follows the answer waits for `proceed`. */
  release(parting: Parting, { seen, kept }: Holdings, timeoutMs: number, done: Done<void>): void {
    const { queue, terms, link } = this;
    const own = (named: Seen | undefined): Settle | undefined =>
      named && {
        queue,
        runs: named.messages.flatMap((each) => (isSameQueue(queue, each.queue) ? each.runs : [])),
        rollback: false,
      };
    link.release({ handle: terms.handle, parting, seen: own(seen), kept: own(kept) }, timeoutMs, (error) => {
      this.heldBack.push([]);
      done(error);
    });
  }

  proceed(): void {
    for (const action of this.heldBack.shift() ?? []) action();
  }

  private inTurn(action: () => void): void {
    if (this.heldBack.at(-1)?.push(action) === undefined) action();
  }
}

export interface Holdings {
  readonly seen?: Seen;
  readonly kept?: Seen;
}

/** What a client owes, in the order of the deliveries, which is the order in which it pays. */
export class Debts {
  private readonly all = new Fifo<{ leg: Leg; amount: number }>();

  add(leg: Leg, amount: number): void {
    this.all.push({ leg, amount });
  }

  pay(amount: number): Map<Leg, number> {
    const paid = new Map<Leg, number>();
    for (let [left, debt] = [amount, this.all.first]; left > 0 && debt !== undefined; debt = this.all.first) {
      const part = Math.min(left, debt.amount);
      paid.set(debt.leg, (paid.get(debt.leg) ?? 0) + part);
      left -= part;
      debt.amount -= part;
      if (debt.amount === 0) this.all.shift();
    }
    return paid;
  }
}
