import { Fifo } from "../../../lib/collections/fifo.js";
import type { RelaisError } from "../../../lib/errors/relais-error.js";
import type { Done } from "../../../lib/wire/request-table.js";

/** Frames that are done pile up behind one that waits for its shard. */
const awaitedMax = 20_000;

interface Awaited {
  readonly receipt: string | undefined;
  isDone: boolean;
  failure: RelaisError | undefined;
}

/** Gives receipts in the order of their frames, and none after a failure, so that each one speaks for all frames before it. */
export class Receipts {
  private readonly awaited = new Fifo<Awaited>();
  private count = 0;
  private onRoom: (() => void) | undefined;

  constructor(
    private readonly give: (receipt: string) => void,
    private readonly onFailure: (cause: RelaisError) => void,
    /** No frame should be taken until there is room. */
    private readonly onFull: (room: Promise<void>) => void,
  ) {}

  /** The frame that holds the others up, if that has failed. */
  get failed(): Awaited | undefined {
    return this.awaited.first?.failure && this.awaited.first;
  }

  expect(receipt: string | undefined): Done<void> {
    const own: Awaited = { receipt, isDone: false, failure: undefined };
    this.awaited.push(own);
    if (++this.count === awaitedMax) this.onFull(this.room());
    return (failure) => {
      own.failure = failure;
      own.isDone = failure === undefined;
      while (this.awaited.first?.isDone) {
        const due = this.awaited.shift()?.receipt;
        if (due !== undefined) this.give(due);
        if (this.count-- === awaitedMax) this.onRoom?.();
      }
      if (failure !== undefined) this.onFailure(failure);
    };
  }

  private room(): Promise<void> {
    return new Promise((resolve) => {
      this.onRoom = resolve;
    });
  }
}
