import type { Feed, Sink } from "../../client/conversation/feed.js";
import type { QueuedMessage, ReceivedMessage } from "../../client/message.js";
import type { Message } from "../../gen/relais/v1/message.js";
import { Fifo } from "../../lib/collections/fifo.js";
import type { Misfortune } from "../../lib/connectors/definition.js";
import type { RelaisError } from "../../lib/errors/relais-error.js";
import { describe } from "../../lib/errors/relais-error.js";
import { timerMsMax } from "../../lib/errors/settings.js";
import type { Timer } from "../../lib/host/clock.js";
import { durationMsMax, MiB } from "../../lib/message/limits.js";
import { Fault, loopFault, type Notes, notesAsProperties, putAside, Setback } from "./failures.js";
import { Handover } from "./handover.js";
import type { Job } from "./job.js";
import { hasLooped, Letter, Stamp } from "./letter.js";
import { awaitPredecessor, sourceOf } from "./source.js";

const prefetchMin = 256;
const heldBytesMax = 64 * MiB;

/** Where a message is in its queue. */
export type Position = Pick<ReceivedMessage, "origin" | "sequence">;

export interface Round {
  /** Calls begin in the order of the messages, and a group's wait for each other. */
  readonly concurrency: number;
  /** Calls a second. */
  readonly rate?: number | undefined;
  /** For `Setback`s. Without it they are retried for ever. */
  readonly retry?: { retries?: number; interval?: number; factor?: number; maxInterval?: number } | undefined;
  readonly ttl?: number | undefined;
  /** If false, a call whose outcome is unknown is never repeated. */
  readonly idempotent?: boolean | undefined;
  /** Where a bridge takes the message. It is then given a trail, and is not taken back to where it has been. */
  placeFor?(address: string): string;
  /** Resolves once the message is safe there, with a reply if that is wanted. It throws a `Fault`, a `Setback` or any other error. */
  deliver(message: QueuedMessage, position: Position): Promise<Message | undefined> | Promise<void>;
}

interface Item {
  readonly held: ReceivedMessage;
  readonly letter: Letter;
}

/** Takes a connector's messages to a far side, one call for each, and acknowledges them once they are safe. */
export class Courier implements Sink {
  private readonly waiting = new Fifo<Item>();
  private readonly stamp: Stamp;
  private feed!: Feed;
  private handover!: Handover;
  private heldBytes = 0;
  private nextCallMs = 0;
  private pacer: Timer | undefined;
  private onIdle = (): void => {};

  private constructor(
    private readonly job: Job,
    private readonly round: Round,
  ) {
    this.stamp = new Stamp(job.conversation.channel.clusterId as string);
  }

  static async run(job: Job<{ selector?: string }>, round: Round): Promise<void> {
    const [courier, { from, options }] = [new Courier(job, round), sourceOf(job)];
    const prefetch = Math.max(2 * round.concurrency, prefetchMin);
    await awaitPredecessor(job, job.conversation, from);
    courier.feed = await job.conversation.consume(from, { ...options, prefetch }, courier);
    courier.handover = new Handover(job, courier.feed);
    job.connected();
    await job.whenStopping;
    courier.pacer?.cancel();
    for (const { held } of courier.waiting.takeAll()) courier.feed.release(held);
    if (job.inProgress === 0) return;
    await new Promise<void>((resolve) => {
      courier.onIdle = resolve;
    });
  }

  get hasRoom(): boolean {
    return this.heldBytes < heldBytesMax && !this.job.stopping.aborted;
  }

  onMessage(held: ReceivedMessage): void {
    const letter = new Letter(held);
    this.heldBytes += letter.bytes;
    this.waiting.push({ held, letter });
    this.startCalls();
  }

  onEnded(cause: RelaisError): void {
    this.job.fail(cause);
  }

  private startCalls(): void {
    const { job, waiting } = this;
    while (
      waiting.first !== undefined &&
      job.inProgress < this.round.concurrency &&
      !job.stopping.aborted &&
      this.isDue()
    ) {
      job.inProgress++;
      void this.work(waiting.shift() as Item);
    }
  }

  /** Timers are coarse, so it may make up for a few milliseconds. */
  private isDue(): boolean {
    const { rate } = this.round;
    if (rate === undefined) return true;
    const nowMs = performance.now();
    if (nowMs >= this.nextCallMs) {
      this.nextCallMs = Math.max(this.nextCallMs, nowMs - 5) + 1000 / rate;
      return true;
    }
    this.pacer ??= this.job.clock.after(Math.min(this.nextCallMs - nowMs, timerMsMax), () => {
      this.pacer = undefined;
      this.startCalls();
    });
    return false;
  }

  private async work(item: Item): Promise<void> {
    const { job } = this;
    await this.attempt(item).catch((error) => job.fail(error));
    this.heldBytes -= item.letter.bytes;
    if (--job.inProgress === 0) this.onIdle();
    this.feed.pump();
    this.startCalls();
  }

  private async attempt(item: Item): Promise<void> {
    const { job, round, feed } = this;
    const { held, letter } = item;
    if (round.idempotent === false && held.origin.run.inDoubt)
      return this.putAside(item, "timeout", "A call was begun, and its outcome is unknown.");
    try {
      const place = round.placeFor?.(letter.address);
      if (place !== undefined && hasLooped(letter.trail, place)) {
        // A topic's message is only a copy, but a queue's would be lost.
        if (held.origin.run.topic === "") throw loopFault(place);
        return this.finish(held, "looped");
      }
      const message = this.read(letter, place !== undefined);
      if (this.lifeLeftMs(message) <= 0) return await this.putAside(item, "expired", "Its time to live is over.");
      if (round.idempotent === false && !(await feed.begin(held))) return;
      const reply = await round.deliver(message, held);
      if (!reply || message.replyTo === undefined) this.finish(held, "delivered");
      else if (await this.handover.reply(held, message.replyTo, reply)) job.count("delivered");
    } catch (error) {
      if (error instanceof Fault) await this.putAside(item, "fault", error.message, error.notes);
      else if (error instanceof Setback && !job.aborted.aborted) await this.retry(item, error);
      else throw error;
    }
  }

  private read(letter: Letter, isStamped: boolean): QueuedMessage {
    try {
      return letter.read(isStamped ? this.stamp.for(letter) : new Uint8Array(0), this.job.clock.nowMs());
    } catch (error) {
      throw new Fault(describe(error));
    }
  }

  private lifeLeftMs(message: QueuedMessage): number {
    const { ttl } = this.round;
    const ownEndMs = ttl === undefined || message.timestampMs === 0 ? Infinity : message.timestampMs + ttl;
    return Math.min(message.expiresAtMs ?? Infinity, ownEndMs) - this.job.clock.nowMs();
  }

  private finish(held: ReceivedMessage, outcome: "delivered" | "looped"): void {
    void this.feed.settle(held, "ack");
    this.job.count(outcome);
  }

  private async retry(item: Item, { kind, message, details }: Setback): Promise<void> {
    const {
      retries = Infinity,
      interval = 10_000,
      factor = 3,
      maxInterval = Math.max(3_600_000, interval),
    } = this.round.retry ?? {};
    const { attempts = 0 } = item.held.origin.run;
    const notes = { ...details.notes, attempts: attempts + 1 };
    if (details.isOutcomeUnknown && this.round.idempotent === false)
      return this.putAside(item, "timeout", message, notes);
    if (attempts >= retries) return this.putAside(item, kind, message, notes);
    const waitMs = Math.max(
      interval && Math.min(interval * factor ** attempts, maxInterval),
      details.retryAfterMs ?? 0,
    );
    // It comes back when its life ends, to go to the expired queue on time.
    const lifeMs = Math.max(this.lifeLeftMs(this.read(item.letter, false)), 0);
    await this.feed.retry(item.held, Math.ceil(Math.min(waitMs, lifeMs, durationMsMax)));
    this.job.count("retried");
  }

  private async putAside({ held, letter }: Item, misfortune: Misfortune, cause: string, notes?: Notes): Promise<void> {
    const { name, queues } = this.job.definition;
    const element = putAside(letter, notesAsProperties(name, misfortune, cause, notes));
    if (await this.handover.replace(held, queues[misfortune], element)) this.job.count(misfortune);
  }
}
