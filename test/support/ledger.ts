import { expect } from "vitest";
import type { ReceivedMessage } from "../../client/index.js";
import { Book } from "./book.js";

type Delivered = Pick<ReceivedMessage, "body" | "sequence" | "redelivered">;

interface Circumstances {
  /** A refusal may reach its producer after the next message has come, so gaps are judged only at the end. */
  readonly bearsRefusals?: boolean;
  /** Deliveries and the answers to acks get lost with a connection, as in protocols that do not resume. */
  readonly losesConnections?: boolean;
  /** A receive that was given up may take messages beside its successor, and give them back unseen. */
  readonly isUnordered?: boolean;
}

/** Holds the promises against what producers and the one consumer of a queue saw. A body is "producer/number/padding". */
export class Ledger extends Book {
  /** Sends that the broker refused. None may be delivered. */
  readonly refused = new Set<string>();
  private readonly lastNumbers = new Map<string, number>();
  private readonly skipped: string[] = [];
  /** By name: when its ack was first confirmed. */
  private readonly goneAtMs = new Map<string, number>();

  constructor(private readonly circumstances: Circumstances = {}) {
    super();
  }

  /**
   * Call it as soon as the consumer gives the message. Returns the message's name. `askedAtMs` is for a consumer whose
   * acks travel apart from its deliveries, so that an ack's answer may overtake one.
   */
  received({ body, sequence, redelivered }: Delivered, askedAtMs = Infinity) {
    const [producer = "", number] = String(body).split("/");
    const name = `${producer}/${number}`;
    const earlier = this.copies.get(name);
    this.copies.set(name, sequence);
    if ((this.goneAtMs.get(name) ?? Infinity) < askedAtMs) this.faults.push(`${name} came after its ack was confirmed`);
    if (earlier === undefined) this.checkOrder(producer, Number(number), redelivered);
    else {
      this.redeliveries++;
      if (earlier !== sequence) this.noteDouble(name, "was stored twice");
      if (!redelivered) this.faults.push(`${name} came again, and was not flagged`);
    }
    return name;
  }

  async ack(message: { ack(): Promise<unknown> }, name: string) {
    const { losesConnections } = this.circumstances;
    if (losesConnections) this.acked.add(name);
    await message.ack().then(
      () => this.acked.add(name) && this.goneAtMs.set(name, this.goneAtMs.get(name) ?? performance.now()),
      (error) => losesConnections || this.faults.push(`the ack of ${name} failed: ${error}`),
    );
  }

  override verify() {
    super.verify();
    expect(this.skipped.filter((name) => !this.refused.has(name) && !this.unknown.has(name))).toEqual([]);
    expect(Array.from(this.refused).filter((name) => this.copies.has(name))).toEqual([]);
  }

  private checkOrder(producer: string, number: number, redelivered: boolean) {
    const { bearsRefusals, losesConnections, isUnordered } = this.circumstances;
    const wasFirstDeliveryLost = losesConnections && redelivered;
    if (isUnordered || wasFirstDeliveryLost) return;
    let last = this.lastNumbers.get(producer) ?? 0;
    while (bearsRefusals && last + 1 < number) this.skipped.push(`${producer}/${++last}`);
    if (losesConnections ? number <= last : number !== last + 1)
      this.faults.push(`${producer}/${number} first came after number ${last}`);
    this.lastNumbers.set(producer, number);
  }
}
