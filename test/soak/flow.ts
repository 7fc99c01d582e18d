import { expect } from "vitest";
import { eventually } from "../../scripts/launch.js";

/** Numbered messages, of which each that is confirmed must arrive. Unlike a Ledger, it keeps two numbers for each. */
export class Flow {
  sent = 0;
  confirmed = 0;
  arrived = 0;
  repeats = 0;
  private readonly isConfirmed: boolean[] = [];
  private readonly hasArrived: boolean[] = [];
  private readonly padding: string;

  constructor(bodyBytes = 0) {
    this.padding = "x".repeat(bodyBytes);
  }

  /** The next body counts as confirmed if `transmit` resolves. */
  async send(transmit: (body: string, number: number) => unknown) {
    const number = this.sent++;
    this.isConfirmed.push(false);
    this.hasArrived.push(false);
    await transmit(`${number}/${this.padding}`, number);
    this.isConfirmed[number] = true;
    this.confirmed++;
  }

  receive(body: unknown) {
    const number = Number.parseInt(String(body), 10);
    if (this.hasArrived[number]) this.repeats++;
    else this.arrived++;
    this.hasArrived[number] = true;
  }

  /** For `consume`. */
  readonly onMessage = ({ body }) => this.receive(body);

  /** Waits until all have come. None that was refused may be among them. */
  async verify(timeoutMs = 180_000) {
    await eventually(() => this.arrived >= this.confirmed, timeoutMs).catch(() => {});
    const wrong = this.isConfirmed.flatMap((isConfirmed, number) =>
      isConfirmed === this.hasArrived[number] ? [] : number,
    );
    expect(wrong.slice(0, 5), `${this.confirmed} were confirmed, and ${this.arrived} arrived`).toEqual([]);
  }
}
