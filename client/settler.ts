import type { QueueRef } from "../gen/relais/v1/broker.js";
import { runsOf } from "../lib/message/runs.js";
import { type Done, promised } from "../lib/wire/request-table.js";
import type { Channel } from "./channel.js";
import type { ReceivedMessage, Verdict } from "./message.js";
import { isSameQueue, Seen } from "./seen.js";

const batchMessagesMax = 8192;

interface SettleBatch {
  readonly verdict: Verdict;
  readonly queue: QueueRef;
  readonly messages: ReceivedMessage[];
  readonly promise: Promise<void>;
  readonly done: Done<void>;
}

/** A consumer's acks and nacks. Those of one turn of the event loop travel as ranges, and share one promise. */
export class Settler {
  readonly seen = new Seen();
  private readonly filling: Partial<Record<Verdict, SettleBatch>> = {};
  private readonly unanswered = new Set<Promise<void>>();
  /** While the consumer is open, a lost ack would take up a place of its prefetch for good. */
  persisting = true;
  onEmpty: (() => void) | undefined;

  constructor(private readonly channel: Channel) {}

  settle(message: ReceivedMessage, verdict: Verdict): Promise<void> {
    if (!isSameQueue(message.origin.queue, this.filling[verdict]?.queue)) this.send(verdict);
    const batch = this.filling[verdict] ?? this.startBatch(verdict, message.origin.queue);
    if (batch.messages.push(message) === batchMessagesMax) this.send(verdict);
    return batch.promise;
  }

  flush(): void {
    this.send("ack");
    this.send("nack");
    this.send("reject");
  }

  async idle(): Promise<void> {
    await Promise.allSettled(this.unanswered);
  }

  private startBatch(verdict: Verdict, queue: QueueRef): SettleBatch {
    let done!: Done<void>;
    const promise = promised<void>((settle) => {
      done = settle;
    });
    const forget = (): boolean => this.unanswered.delete(promise);
    this.unanswered.add(promise);
    // This also keeps a failure that nobody awaits from being an unhandled rejection.
    promise.then(forget, forget);
    const batch = { verdict, queue, messages: [], promise, done };
    this.filling[verdict] = batch;
    this.channel.defer(() => this.send(verdict));
    return batch;
  }

  private send(verdict: Verdict): void {
    const batch = this.filling[verdict];
    this.filling[verdict] = undefined;
    if (batch !== undefined) this.submit(batch);
  }

  private submit(batch: SettleBatch): void {
    const { verdict, queue, messages, done } = batch;
    const value = { queue, runs: runsOf(messages), rollback: false, rejected: verdict === "reject" || undefined };
    const kind = { $case: verdict === "ack" ? verdict : "nack", value } as const;
    this.channel.insist(
      kind,
      () => this.persisting,
      done,
      (error) => {
        for (const message of messages) this.forget(message);
        done(error);
      },
    );
  }

  /** The broker has the message's verdict, or has taken the message back. */
  forget(message: ReceivedMessage): void {
    this.seen.delete(message);
    if (this.seen.size === 0) this.onEmpty?.();
  }
}
