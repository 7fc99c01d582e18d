import type { LaneTicket, Placement, Sent } from "../gen/relais/v1/broker.js";
import { fromFailure, type RelaisError } from "../lib/errors/relais-error.js";
import type { MessageEncoder } from "../lib/message/encode-message.js";
import type { MessageBatch } from "../lib/message/opaque.js";
import { byteLength, joined } from "../lib/message/opaque.js";
import type { Slab } from "../lib/message/slab.js";
import { WireCursor, wireSized } from "../lib/message/wire-cursor.js";
import type { Done } from "../lib/wire/request-table.js";
import { abortError, onAbort } from "./abort.js";
import type { Channel } from "./channel.js";
import type { Consignment } from "./router.js";
import type { Transaction } from "./transaction.js";

export interface Receipt {
  /** JMSMessageID, as the consumer will see it. */
  readonly id: string;
}

interface Sender {
  readonly serial: number;
  readonly resolve: (receipt: Receipt) => void;
  readonly reject: (error: RelaisError) => void;
  withdrawn: boolean;
}

/** Messages for one address that travel together, and the promises of their sends. */
export class Batch implements Consignment {
  bytes = 0;
  private senders: Sender[] = [];
  private pieces: Uint8Array[] = [];
  /** The piece that is still growing. */
  private tail: { slab: Slab; start: number; end: number } | undefined;
  private readonly slabs: Slab[] = [];
  private transmitted = false;
  private cleanUps: (() => void)[] | undefined;

  constructor(
    private readonly channel: Channel,
    private readonly address: string,
    private readonly encoder: MessageEncoder,
    readonly transaction: Transaction | undefined,
    private readonly onDone: () => void,
  ) {
    transaction?.expectBatch();
  }

  get pins(): Map<string, Placement> | undefined {
    return this.transaction?.pins;
  }

  get count(): number {
    return this.senders.length;
  }

  /** Takes the encoder's last message. */
  add(signal: AbortSignal | undefined): Promise<Receipt> {
    const { start, end, serial } = this.encoder;
    const slab = this.encoder.slab as Slab;
    if (this.tail?.slab === slab && this.tail.end === start) this.tail.end = end;
    else this.cutTail({ slab, start, end });
    this.bytes += end - start;
    return new Promise((resolve, reject) => {
      const sender = { serial, resolve, reject, withdrawn: false };
      this.senders.push(sender);
      if (signal !== undefined) this.abortOn(signal, sender);
    });
  }

  /** Takes a message that is encoded already, as an element of a batch. */
  addEncoded(element: MessageBatch, done: Done<void>): void {
    this.cutTail(undefined);
    this.pieces.push(...element);
    this.bytes += byteLength(element);
    this.senders.push({ serial: 0, resolve: () => done(undefined), reject: done, withdrawn: false });
  }

  transmit(placement: Placement, ticket: LaneTicket, done: Done<Sent>): void {
    this.cutTail(undefined);
    if (this.cleanUps !== undefined && !this.transmitted) this.dropWithdrawn();
    const { address, pieces: batch, transaction } = this;
    const isFirst = !this.transmitted;
    this.transmitted = true;
    this.channel.ask(
      { $case: "send", value: { address, batch, ticket, placement, transaction: transaction?.ref } },
      "sent",
      done,
    );
    if (isFirst) transaction?.onBatchLeft(placement.shard, this.count);
  }

  onMoved({ shard }: Placement): boolean {
    // It is as discarded as the rest of its transaction.
    if (this.transaction?.isOver) {
      this.done(undefined, { stored: this.count, refusal: undefined });
      return false;
    }
    this.transmitted = false;
    this.transaction?.onBatchBack(shard, this.count);
    return true;
  }

  readonly done: Done<Sent> = (error, sent) => {
    const refusal = error ?? (sent?.refusal && fromFailure(sent.refusal));
    const stored = sent?.stored ?? 0;
    if (refusal !== undefined) this.transaction?.doom(refusal);
    if (!this.transmitted) this.transaction?.onBatchLeft(undefined, 0);
    this.transaction?.onBatchDone();
    const { idPrefix } = this.encoder;
    for (let index = 0; index < this.senders.length; index++) {
      const sender = this.senders[index] as Sender;
      if (index < stored || refusal === undefined) sender.resolve({ id: idPrefix + sender.serial });
      else sender.reject(refusal);
    }
    for (const cleanUp of this.cleanUps ?? []) cleanUp();
    if (sent !== undefined) for (const slab of this.slabs) slab.release();
    this.onDone();
  };

  private cutTail(next: Batch["tail"]): void {
    if (this.tail !== undefined) this.pieces.push(this.tail.slab.bytes.subarray(this.tail.start, this.tail.end));
    if (next !== undefined) this.slabs.push(next.slab.retain());
    this.tail = next;
  }

  private abortOn(signal: AbortSignal, sender: Sender): void {
    this.cleanUps ??= [];
    this.cleanUps.push(
      onAbort(signal, () => {
        sender.withdrawn = !this.transmitted;
        const error = abortError("The send", sender.withdrawn ? "refused" : "unknown");
        this.transaction?.doom(error);
        sender.reject(error);
      }),
    );
  }

  private dropWithdrawn(): void {
    if (!this.senders.some(({ withdrawn }) => withdrawn)) return;
    const cursor = new WireCursor(joined(this.pieces));
    this.pieces = this.senders.flatMap(({ withdrawn }) => {
      const start = cursor.at++;
      cursor.at = cursor.enter(wireSized, cursor.bytes.length);
      return withdrawn ? [] : [cursor.bytes.subarray(start, cursor.at)];
    });
    this.senders = this.senders.filter(({ withdrawn }) => !withdrawn);
  }
}
