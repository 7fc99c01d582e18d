import { RelaisError } from "../lib/errors/relais-error.js";
import type { Attachment } from "./attachment.js";
import type { Channel } from "./channel.js";
import type { Handlers } from "./handlers.js";
import { Producer } from "./producer.js";
import { Slots, type Transaction } from "./transaction.js";

/** An app that works on prefetched messages without a pause would hold up its own acks and heartbeats. */
const turnMsMax = 20;

/** A consumer, as its connection and its session see it. */
export interface Receiver {
  readonly attachment: Attachment;
  readonly handlers?: Handlers | undefined;
  /** Gives out the messages that it may. */
  pump(): void;
  closed(): Promise<void>;
}

/** What the sessions and consumers of one connection share. */
export class Hub {
  readonly producer: Producer;
  readonly consumers = new Map<number, Receiver>();
  readonly slots = new Slots();
  /** By xid: XA branches that have begun here, and are not prepared yet. */
  readonly branches = new Map<string, { transaction: Transaction; scope: object; active: boolean }>();
  nextConsumerId = 1;
  /** Whether consumers give out messages. */
  started = true;
  closing = false;
  private turn: { startMs: number; isOver: boolean } | undefined;

  constructor(readonly channel: Channel) {
    this.producer = new Producer(channel);
    const each = (action: (consumer: Receiver) => void): void => this.consumers.forEach(action);
    channel.onEvent = (event) => {
      if (event.$case !== "reply" && event.$case !== "goAway")
        this.consumers.get(event.value.consumerId)?.attachment.onEvent(event);
    };
    channel.onStreamLost = () => each(({ attachment }) => attachment.inbox.forget());
    channel.onStreamReady = () => each(({ attachment }) => attachment.reattach());
    channel.onClosed = (reason) => {
      this.producer.refusal = reason;
      each(({ attachment }) => attachment.end(reason));
    };
  }

  checkOpen(): void {
    if (this.closing || this.channel.closed) throw this.channel.closed ?? closedError();
  }

  wake(): void {
    for (const consumer of this.consumers.values()) consumer.pump();
  }

  /** False once this turn of the event loop has lasted long. Consumers are woken in the next. */
  hasTime(): boolean {
    const { clock } = this.channel.settings;
    if (this.turn === undefined) {
      this.turn = { startMs: clock.steadyMs(), isOver: false };
      clock.soon(this.endTurn);
    } else this.turn.isOver ||= clock.steadyMs() - this.turn.startMs > turnMsMax;
    return !this.turn.isOver;
  }

  private readonly endTurn = (): void => {
    const wasCut = this.turn?.isOver;
    this.turn = undefined;
    if (wasCut) this.wake();
  };
}

export function closedError(what = "connection"): RelaisError {
  return new RelaisError("CLOSED", `The ${what} is closed.`);
}
