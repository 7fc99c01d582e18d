import type { Delivery, QueueRef } from "../gen/relais/v1/broker.js";
import type { Run } from "../gen/relais/v1/run.js";
import { Fifo } from "../lib/collections/fifo.js";
import type { Clock } from "../lib/host/clock.js";
import { joined } from "../lib/message/opaque.js";
import { WireCursor, wireSized } from "../lib/message/wire-cursor.js";
import { type Origin, ReceivedMessage, type Source } from "./message.js";
import { findCopy, isSameQueue } from "./seen.js";

interface Buffered {
  readonly cursor: WireCursor;
  readonly origins: Origin[];
  /** The next message: its run, its place in that, and its offset. */
  runIndex: number;
  inRun: number;
  offset: number;
  /** What turns this process's steady time into the broker's time of day, erring towards earlier. */
  readonly clockOffsetMs: number;
  /** By sequence: earlier copies of its messages, which the app had when it came. */
  readonly earlier: Map<number, ReceivedMessage> | undefined;
}

/** A consumer's prefetched messages. They stay encoded until the app takes them. */
export class Inbox {
  /** Of messages. */
  count = 0;
  private readonly deliveries = new Fifo<Buffered>();
  private owedBytes = 0;
  private owedMessages = 0;

  constructor(
    private readonly source: Source,
    private readonly clock: Clock,
    /** Credit in bytes is paid back in steps, which may be smaller when nothing more waits here. */
    private readonly bytesStep: { readonly usual: number; readonly whenEmpty: number },
    /** Credit in messages is paid back in steps of this many. Infinity for a consumer that has no such credit. */
    private readonly messagesStep: number,
    private readonly payBack: (bytes: number, messages: number) => void,
  ) {}

  get isEmpty(): boolean {
    return this.deliveries.first === undefined;
  }

  add({ queue, runs, batch = [], nowMs }: Delivery): void {
    const { source } = this;
    const origins = runs.map((run) => ({ source, address: source.address, queue: queue as QueueRef, run }));
    const cursor = new WireCursor(joined(batch));
    for (const { count } of runs) this.count += count;
    this.deliveries.push({
      cursor,
      origins,
      runIndex: 0,
      inRun: 0,
      offset: 0,
      clockOffsetMs: nowMs - this.clock.steadyMs(),
      earlier: this.earlierCopies(queue as QueueRef, runs),
    });
  }

  take(): ReceivedMessage | undefined {
    for (let delivery = this.deliveries.first; delivery !== undefined; delivery = this.deliveries.first) {
      const message = this.cut(delivery);
      // The app acknowledged its earlier copy after the broker had sent this one.
      const earlier = delivery.earlier?.get(message.sequence);
      if (findCopy(earlier, "ack") !== undefined) continue;
      message.earlier = findCopy(earlier, undefined);
      this.source.settler.seen.add(message);
      const { expiresAtMs } = message.origin.run;
      if (expiresAtMs === 0 || this.clock.steadyMs() + delivery.clockOffsetMs <= expiresAtMs) return message;
      // It expired while it waited here. The broker sees that too, and counts no attempt.
      void message.settle("nack");
    }
    return undefined;
  }

  /** The consumer no longer holds these messages, or those of one queue. */
  drop(queue?: QueueRef): void {
    for (const delivery of this.deliveries.takeAll()) {
      const { cursor, offset, origins, runIndex, inRun } = delivery;
      if (queue !== undefined && !isSameQueue(queue, origins[0]?.queue)) {
        this.deliveries.push(delivery);
        continue;
      }
      this.owe(
        cursor.bytes.length - offset,
        origins.slice(runIndex).reduce((sum, { run }) => sum + run.count, -inRun),
      );
    }
  }

  /** A new stream starts with a new window. */
  forget(): void {
    this.deliveries.takeAll();
    this.count = this.owedBytes = this.owedMessages = 0;
  }

  private cut(delivery: Buffered): ReceivedMessage {
    const { cursor, offset } = delivery;
    const origin = delivery.origins[delivery.runIndex] as Origin;
    cursor.at = offset + 1;
    const end = cursor.enter(wireSized, cursor.bytes.length);
    const message = new ReceivedMessage(cursor, cursor.at, end, origin, origin.run.firstSequence + delivery.inRun);
    delivery.offset = end;
    if (++delivery.inRun === origin.run.count) {
      delivery.inRun = 0;
      if (++delivery.runIndex === delivery.origins.length) this.deliveries.shift();
    }
    this.owe(end - offset, 1);
    return message;
  }

  private owe(bytes: number, messages: number): void {
    this.count -= messages;
    this.owedBytes += bytes;
    this.owedMessages += messages;
    const bytesStep = this.isEmpty ? this.bytesStep.whenEmpty : this.bytesStep.usual;
    if (this.owedBytes < bytesStep && this.owedMessages < this.messagesStep) return;
    this.payBack(this.owedBytes, this.owedMessages);
    this.owedBytes = this.owedMessages = 0;
  }

  private earlierCopies(queue: QueueRef, runs: readonly Run[]): Map<number, ReceivedMessage> | undefined {
    let copies: Map<number, ReceivedMessage> | undefined;
    for (const { firstSequence, count, deliveryCount } of runs) {
      for (let sequence = firstSequence; deliveryCount > 1 && sequence < firstSequence + count; sequence++) {
        const copy = this.source.settler.seen.get(queue, sequence);
        if (copy !== undefined) copies = (copies ?? new Map()).set(sequence, copy);
      }
    }
    return copies;
  }
}
