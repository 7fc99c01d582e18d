import { Fifo } from "../collections/fifo.js";

/**
 * Lets a few calls run at once. A burst of a thousand would else run into their deadlines together, and make a sound
 * server look dead.
 */
export class Turnstile {
  private readonly waiting = new Fifo<{ resolve(): void; reject(error: unknown): void }>();

  constructor(private room: number) {}

  /** If a call fails, so do those that wait, which would else take a deadline for each few to find that out. */
  async pass<Result>(call: () => Promise<Result>): Promise<Result> {
    if (this.room > 0) this.room--;
    else await new Promise<void>((resolve, reject) => this.waiting.push({ resolve, reject }));
    try {
      return await call();
    } catch (error) {
      for (const { reject } of this.waiting.takeAll()) reject(error);
      throw error;
    } finally {
      const next = this.waiting.shift();
      if (next === undefined) this.room++;
      else next.resolve();
    }
  }
}
