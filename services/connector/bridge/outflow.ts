import type { QueuedMessage } from "../../../client/message.js";
import { Fifo } from "../../../lib/collections/fifo.js";
import type { BridgeSettings } from "../../../lib/connectors/bridge-settings.js";
import { describe } from "../../../lib/errors/relais-error.js";
import { Courier, type Position } from "../courier.js";
import { Fault } from "../failures.js";
import type { Job } from "../job.js";
import { timeoutOf, Unwilling } from "./far-side.js";

const concurrencyDefault = 256;
const trials = 3;
const trialPauseMs = 100;
const stalled = "The far side is there, but confirms nothing. It may be full.";

export type Confirm = (error?: Error) => void;

/** One connection that messages are sent on. */
export interface Line<Payload> {
  readonly broken: Promise<Error>;
  /** It confirms with a `Fault`, with `Unwilling`, or with another error if it cannot tell who is to blame. */
  send(payload: Payload, confirm: Confirm): void;
  /** Rejects unless the far side would take a sound message. */
  probe?(): Promise<void>;
  close(): void;
}

export interface Way<Payload> {
  readonly place: string;
  dial(): Promise<Line<Payload>>;
  encode(message: QueuedMessage, position: Position): Payload;
}

interface Item<Payload> {
  readonly payload: Payload;
  readonly confirm: Confirm;
}

export function checkSize(bytes: number, bytesMax: number | undefined, whose: string): void {
  if (bytesMax && bytes > bytesMax) throw new Fault(`It takes ${bytes} bytes, over ${whose} of ${bytesMax}.`);
}

/** Pipelines a bridge's sends. If some fail for no clear reason, each is tried alone to find out whether it is to blame. */
export class Outflow<Payload extends { readonly length: number }> {
  private readonly waiting = new Fifo<Item<Payload>>();
  /** In the order in which they were sent. Those that have failed stay. */
  private readonly unconfirmed = new Set<Item<Payload>>();
  private readonly inFlight = new Set<Confirm>();
  private line!: Line<Payload>;
  private breakage: Error | undefined;
  private isTroubled = false;
  private hasMoved = true;
  /** It starts small, so that little can overtake a message that a full far side refuses again. */
  private window = 1;

  private constructor(
    private readonly job: Job<BridgeSettings>,
    private readonly way: Way<Payload>,
  ) {}

  static async run<Payload extends { readonly length: number }>(
    job: Job<BridgeSettings>,
    way: Way<Payload>,
  ): Promise<void> {
    const outflow = new Outflow(job, way);
    await outflow.dial();
    const watch = job.clock.every(timeoutOf(job), () => outflow.noteStall());
    job.atEnd(() => watch.cancel());
    void job.whenStopping.then(() => outflow.pump());
    await Courier.run(job, {
      concurrency: job.settings.concurrency ?? concurrencyDefault,
      placeFor: () => way.place,
      deliver: (message, position) => outflow.deliver(message, position),
    });
  }

  private deliver(message: QueuedMessage, position: Position): Promise<void> {
    return new Promise((resolve, reject) => {
      let payload: Payload;
      try {
        payload = this.way.encode(message, position);
      } catch (error) {
        throw new Fault(describe(error));
      }
      checkSize(payload.length, this.job.settings.maxMessageSize, "the connector's maxMessageSize");
      this.waiting.push({ payload, confirm: (error) => (error ? reject(error) : resolve()) });
      this.pump();
    });
  }

  private pump(): void {
    const { waiting, unconfirmed, job } = this;
    if (job.stopping.aborted) for (const { confirm } of waiting.takeAll()) confirm(job.stopping.reason);
    while (!this.isTroubled && waiting.first !== undefined && unconfirmed.size < this.window) {
      const item = waiting.shift() as Item<Payload>;
      unconfirmed.add(item);
      this.send(item, (error) => {
        if (error === undefined || error instanceof Fault) this.finish(item, error);
        else this.isTroubled = true;
        if (error instanceof Unwilling) job.fail(error);
        if (!this.isTroubled) this.pump();
        else if (this.inFlight.size === 0) void this.recover();
      });
    }
  }

  private send({ payload }: Item<Payload>, then: Confirm): void {
    const confirm: Confirm = (error) => {
      if (this.inFlight.delete(confirm)) then(error);
    };
    this.inFlight.add(confirm);
    try {
      if (this.breakage) throw this.breakage;
      this.line.send(payload, confirm);
    } catch (error) {
      queueMicrotask(() => confirm(error as Error));
    }
  }

  private finish(item: Item<Payload>, fault: Fault | undefined): void {
    this.unconfirmed.delete(item);
    this.window++;
    this.hasMoved = true;
    if (this.job.hindrance === stalled) this.job.hindrance = "";
    item.confirm(fault);
  }

  private async recover(): Promise<void> {
    try {
      await this.dial();
      for (const item of this.unconfirmed) this.finish(item, await this.tryAlone(item));
      [this.isTroubled, this.window] = [false, 1];
    } catch (error) {
      this.job.fail(error);
      for (const { confirm } of this.unconfirmed) confirm(error as Error);
    }
    this.pump();
  }

  /** A message is to blame if it fails again and again, while the far side is there and willing in between. */
  private async tryAlone(item: Item<Payload>): Promise<Fault | undefined> {
    for (let trial = 1; ; trial++) {
      this.job.stopping.throwIfAborted();
      const error = await new Promise<Error | undefined>((resolve) => this.send(item, resolve));
      if (error === undefined || error instanceof Fault) return error;
      if (error instanceof Unwilling) throw error;
      await this.job.sleep(trialPauseMs);
      await this.dial();
      await this.line.probe?.();
      if (trial === trials) return new Fault(`It has failed ${trials} times alone. ${error.message}`);
    }
  }

  private async dial(): Promise<void> {
    this.job.stopping.throwIfAborted();
    this.line?.close();
    const line = await this.way.dial();
    [this.line, this.breakage] = [line, undefined];
    void line.broken.then((cause) => {
      if (line !== this.line) return;
      this.breakage = cause;
      if (this.unconfirmed.size === 0) this.job.fail(cause);
      for (const confirm of [...this.inFlight]) confirm(cause);
    });
  }

  private noteStall(): void {
    if (!this.hasMoved && this.inFlight.size > 0) this.job.hindrance ||= stalled;
    this.hasMoved = this.inFlight.size === 0;
  }
}
