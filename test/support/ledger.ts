import { expect } from "vitest";
import type { ReceivedMessage } from "../../client/index.js";

/** Holds the promises against what producers and the one consumer of a queue saw. A body is "producer/number/padding". */
export class Ledger {
  readonly confirmed = new Set<string>();
  /** Sends that the broker refused. None may be delivered. */
  readonly refused = new Set<string>();
  readonly acked = new Set<string>();
  readonly faults: string[] = [];
  redeliveries = 0;
  private readonly sequences = new Map<string, number>();
  private readonly lastNumbers = new Map<string, number>();

  private readonly skipped: string[] = [];

  /** A refusal may reach its producer after the next message has come, so then gaps are judged only at the end. */
  constructor(private readonly bearsRefusals = false) {}

  /** Call it as soon as the consumer gives the message. Returns the message's name. */
  received(message: ReceivedMessage) {
    const [producer = "", number] = String(message.body).split("/");
    const name = `${producer}/${number}`;
    const earlier = this.sequences.get(name);
    this.sequences.set(name, message.sequence);
    if (this.acked.has(name)) this.faults.push(`${name} came after its ack was confirmed`);
    if (earlier === undefined) {
      let last = this.lastNumbers.get(producer) ?? 0;
      while (this.bearsRefusals && last + 1 < Number(number)) this.skipped.push(`${producer}/${++last}`);
      if (Number(number) !== last + 1) this.faults.push(`${name} first came after number ${last}`);
      this.lastNumbers.set(producer, Number(number));
    } else {
      this.redeliveries++;
      if (earlier !== message.sequence) this.faults.push(`${name} was stored twice`);
      if (!message.redelivered) this.faults.push(`${name} came again, and was not flagged`);
    }
    return name;
  }

  async ack(message: ReceivedMessage, name: string) {
    await message.ack().then(
      () => this.acked.add(name),
      (error) => this.faults.push(`the ack of ${name} failed: ${error}`),
    );
  }

  get settled() {
    return this.faults.length > 0 || this.acked.size >= this.confirmed.size;
  }

  verify() {
    expect(this.faults.slice(0, 5)).toEqual([]);
    expect(Array.from(this.confirmed).filter((name) => !this.acked.has(name))).toEqual([]);
    expect(this.skipped.filter((name) => !this.refused.has(name))).toEqual([]);
    expect(Array.from(this.refused).filter((name) => this.sequences.has(name))).toEqual([]);
    expect(this.acked.size).toBe(this.confirmed.size);
  }
}
