import { RelaisError } from "../../../lib/errors/relais-error.js";

/** The broker's own channels or handles. The peer may use its number again before the broker has let go of this one. */
export class NumberPool {
  private readonly free: number[] = [];
  private next = 0;

  constructor(
    private readonly what: string,
    private readonly max: number,
  ) {}

  take(): number {
    if (this.free.length === 0 && this.next > this.max)
      throw new RelaisError("LIMIT_REACHED", `All ${this.max + 1} ${this.what} are in use.`);
    return this.free.pop() ?? this.next++;
  }

  giveBack(number: number): void {
    this.free.push(number);
  }
}
