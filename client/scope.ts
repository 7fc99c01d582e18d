import type { Receipt } from "./batch.js";
import type { ConsumeOptions } from "./consume-options.js";
import type { Hub, Receiver } from "./hub.js";
import type { ReceivedMessage } from "./message.js";
import type { SendOptions } from "./producer.js";

/** A handler, a receive that waits, or one that cannot. */
export type Taker = "handler" | "receive" | "now";

/** Decides how some consumers' messages are acknowledged. This one, the connection's own, leaves each to the app. */
export class Scope {
  readonly consumers = new Set<Receiver>();
  /** Whether messages are settled many at once, so that prefetch must not count those that the app has. */
  readonly batching: boolean = false;

  constructor(readonly hub: Hub) {}

  get isStopped(): boolean {
    return !this.hub.started;
  }

  checkConsumer(_options: ConsumeOptions): void {}

  checkReceive(): void {}

  mayGive(_taker: Taker): boolean {
    return !this.isStopped;
  }

  onTake(_message: ReceivedMessage, _toHandler: boolean): void {}

  onHandled(message: ReceivedMessage, failed: boolean): void {
    void message.settle(failed ? "nack" : "ack");
  }

  ack(message: ReceivedMessage): Promise<void> {
    return message.settle("ack");
  }

  nack(message: ReceivedMessage): Promise<void> {
    return message.settle("nack");
  }

  send(address: string, body: unknown, options: SendOptions | undefined): Promise<Receipt> {
    return this.hub.producer.send(address, body, options);
  }
}

/** Keeps a failure that nobody awaits from being an unhandled rejection. */
export function optional<Result>(promise: Promise<Result>): Promise<Result> {
  promise.catch(() => {});
  return promise;
}
