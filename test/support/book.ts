import { expect } from "vitest";

/** What is known of the messages of one queue or subscription, by their names. */
export abstract class Book {
  readonly confirmed = new Set<string>();
  /** Sends whose outcome was named as unknown. They may be delivered, once. */
  readonly unknown = new Set<string>();
  readonly acked = new Set<string>();
  readonly faults: string[] = [];
  redeliveries = 0;
  /** By name: the stored copy that was last delivered. */
  protected readonly copies = new Map<string, unknown>();
  private readonly doubled = new Set<string>();

  get settled() {
    return this.faults.length > 0 || this.acked.size >= this.confirmed.size;
  }

  get counts() {
    const { confirmed, doubled, redeliveries: redelivered } = this;
    return { confirmed: confirmed.size, lost: this.undelivered().length, storedTwice: doubled.size, redelivered };
  }

  /** Among the first `count` that were confirmed. */
  undelivered(count = Infinity) {
    return Array.from(this.confirmed).filter((name, index) => index < count && !this.copies.has(name));
  }

  verify() {
    expect(this.faults.slice(0, 5)).toEqual([]);
    const unacked = Array.from(this.confirmed).filter((name) => !this.acked.has(name));
    expect(unacked.slice(0, 5)).toEqual([]);
    expect(Array.from(this.acked).filter((name) => !this.confirmed.has(name) && !this.unknown.has(name))).toEqual([]);
  }

  protected noteDouble(name: string, evidence: string) {
    this.doubled.add(name);
    this.faults.push(`${name} ${evidence}`);
  }
}
