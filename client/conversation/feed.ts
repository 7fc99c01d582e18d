import type { QueueRef, Settle } from "../../gen/relais/v1/broker.js";
import type { RelaisError } from "../../lib/errors/relais-error.js";
import type { Timer } from "../../lib/host/clock.js";
import { KiB, MiB, prefetchMax, windowBytesDefault } from "../../lib/message/limits.js";
import { runsOf } from "../../lib/message/runs.js";
import { promised } from "../../lib/wire/request-table.js";
import { Attachment } from "../attachment.js";
import { type ConsumeOptions, toConsume } from "../consume-options.js";
import type { Receiver } from "../hub.js";
import type { ReceivedMessage, Verdict } from "../message.js";
import { isSameQueue, settlesOf } from "../seen.js";
import type { Conversation } from "./conversation.js";
import { adoptCopy, latestCopy } from "./copies.js";
import { Lookahead } from "./lookahead.js";

/** How long messages that the peer has no credit for are kept from other consumers. */
const surplusMs = 1000;
/** A connection manager may narrow the window of a feed in its own process to 64 KiB, and then waits to be paid. */
const owedBytesMax = 16 * KiB;

/** Each feed's window fills up while the peer does not read, so a connection with many gets smaller ones. */
function windowBytesBeside(others: number): number {
  return others < 4 ? windowBytesDefault : others < 32 ? MiB : 64 * KiB;
}

export interface FeedOptions extends Omit<ConsumeOptions, "onMessage" | "concurrency" | "onError"> {
  /** It gives messages as `pull` allows, however many are unsettled, instead of keeping to `prefetch`. */
  readonly pulling?: boolean;
  /** With `pulling`: while this gives true, it fetches as many again as `pull` allows for a peer in a hurry. */
  readonly mayFetchAhead?: () => boolean;
  /** The subscription's name does not belong to the client id. */
  readonly global?: boolean;
  /** A new selector keeps the subscription's messages. */
  readonly amend?: boolean;
}

export interface Sink {
  /** If it is false, call `pump` once it is true again. */
  readonly hasRoom?: boolean;
  /** Its peer settles messages by another way, so each delivery must reach it. */
  readonly takesRepeats?: boolean;
  /** The content can be read only during this call. Keep the message to settle it. */
  onMessage(message: ReceivedMessage): void;
  /** The broker has closed the consumer, as when its destination is deleted. */
  onEnded(cause: RelaisError): void;
}

interface Draining {
  isFlushed: boolean;
  readonly done: () => void;
}

/** A conversation's consumer. A message that the peer holds is not given to it again after a shard's failover. */
export class Feed implements Receiver {
  readonly attachment: Attachment;
  /** How many more messages the peer will take. */
  credit: number;
  private readonly id: number;
  private readonly lookahead: Lookahead | undefined;
  private isPumping = true;
  private isSyncDue = false;
  private isRestartDue = false;
  /** The peer wants nothing to wait for it. */
  private isDrained = false;
  private draining: Draining | undefined;
  private restarted = Promise.resolve();
  private surplusTimer: Timer | undefined;
  private closing: Promise<void> | undefined;

  private constructor(
    private readonly conversation: Conversation,
    address: string,
    { pulling = false, mayFetchAhead, global = false, amend, ...options }: FeedOptions,
    private readonly sink: Sink,
  ) {
    const { channel, scope } = conversation;
    this.id = scope.hub.nextConsumerId++;
    const consume = toConsume(this.id, address, options, pulling);
    const subscription = consume.subscription && { ...consume.subscription, global, amend };
    const terms = { ...consume, pulling, subscription, windowBytes: windowBytesBeside(scope.consumers.size) };
    this.attachment = new Attachment(channel, scope, terms, () => this.pump(), owedBytesMax);
    this.credit = pulling ? 0 : Infinity;
    this.lookahead = mayFetchAhead && new Lookahead(channel.settings.clock, mayFetchAhead);
  }

  static async open(conversation: Conversation, address: string, options: FeedOptions, sink: Sink): Promise<Feed> {
    const { channel, scope } = conversation;
    const feed = new Feed(conversation, address, options, sink);
    scope.hub.consumers.set(feed.id, feed);
    scope.consumers.add(feed);
    await promised<void>((done) => feed.attachment.attach(done)).catch((error) => {
      feed.unregister();
      throw error;
    });
    channel.settings.clock.soon(() => {
      feed.isPumping = false;
      feed.pump();
    });
    return feed;
  }

  /** Sets the credit. With `onDrained`, what there are no messages for just now is given up, unless another call comes first. */
  pull(credit: number, onDrained?: () => void): void {
    const draining = onDrained && { isFlushed: credit === 0, done: onDrained };
    this.lookahead?.onCredit(draining ? 0 : credit);
    [this.credit, this.draining, this.isDrained] = [credit, draining, false];
    this.attachment.onAsked();
    this.pump();
    if (draining?.isFlushed === false) void this.flush(draining);
  }

  /** Resolves once that is durable, and need not be awaited. A "reject" makes the message a dead letter at once. */
  settle(message: ReceivedMessage, verdict: Verdict): Promise<void> {
    if (this.attachment.wasReset) this.attachment.onAsked();
    return latestCopy(message).settle(verdict);
  }

  /** A failed attempt, after which the message comes again in this time. */
  async retry(message: ReceivedMessage, retryAfterMs: number): Promise<void> {
    const latest = latestCopy(message);
    latest.verdict = "nack";
    const nack = { $case: "nack", value: { ...(settlesOf([latest])[0] as Settle), retryAfterMs } } as const;
    await this.conversation
      .track(this.conversation.channel.tell(nack))
      .finally(() => this.attachment.settler.forget(latest));
  }

  /** Records that work begins which must not be repeated. Gives false if the message is no longer this feed's. */
  async begin(message: ReceivedMessage): Promise<boolean> {
    const latest = latestCopy(message);
    // Another consumer may have had it, and begun, before it came back here.
    if (latest.origin.run.inDoubt) {
      this.release(latest);
      return false;
    }
    try {
      await this.conversation.channel.tell({ $case: "begin", value: settlesOf([latest])[0] as Settle });
      return true;
    } catch (error) {
      if ((error as RelaisError).code !== "ILLEGAL_STATE") throw error;
      if (latestCopy(message) !== latest) return this.begin(message);
      latest.verdict = "nack";
      this.attachment.settler.forget(latest);
      return false;
    }
  }

  /** Gives a message back that never reached the app, so its delivery does not count. */
  release(message: ReceivedMessage): void {
    const latest = latestCopy(message);
    if (latest.verdict !== undefined) return;
    latest.verdict = "nack";
    this.attachment.settler.forget(latest);
    this.restartSoon();
  }

  /** What the peer has of this queue, and has given no verdict on. */
  holding(queue: QueueRef | undefined): Settle | undefined {
    if (this.sink.takesRepeats) return undefined;
    const open = this.attachment.settler.seen
      .all()
      .filter(({ verdict, origin }) => verdict === undefined && isSameQueue(origin.queue, queue));
    return { queue, runs: runsOf(open.sort((left, right) => left.sequence - right.sequence)), rollback: false };
  }

  pump(): void {
    if (this.isPumping) return;
    const { attachment, sink, conversation } = this;
    this.isPumping = true;
    while (this.credit > 0 && conversation.peer.isWritable && sink.hasRoom !== false) {
      const message = attachment.inbox.take();
      if (message === undefined) break;
      if (sink.takesRepeats) message.earlier = undefined;
      if (!adoptCopy(message)) {
        this.credit--;
        this.lookahead?.onTaken();
        sink.onMessage(message);
      }
      message.discard();
    }
    this.isPumping = false;
    if (attachment.ended) this.report();
    else if (this.credit !== Infinity) this.keepInStep();
  }

  /** The peer is leaving, and may have crashed. What was fetched ahead for it must not share the blame. */
  async stop(): Promise<void> {
    const { attachment, lookahead } = this;
    const isAhead = lookahead !== undefined && !attachment.ended && (lookahead.count > 0 || !attachment.inbox.isEmpty);
    attachment.end();
    if (isAhead) await attachment.restart("retire").catch(() => {});
  }

  /** What the peer has not settled is given back, as seen. A durable subscription stays. */
  closed(): Promise<void> {
    this.closing ??= this.conversation.track(this.close());
    return this.closing;
  }

  private async close(): Promise<void> {
    const { attachment } = this;
    this.isPumping = true;
    this.surplusTimer?.cancel();
    attachment.end();
    attachment.settler.persisting = false;
    await attachment.detach();
    await attachment.settler.idle();
    this.unregister();
  }

  private report(): void {
    const { failure } = this.attachment;
    this.isPumping = true;
    this.surplusTimer?.cancel();
    if (failure === undefined || this.conversation.channel.closed) return;
    this.unregister();
    this.sink.onEnded(failure);
  }

  private keepInStep(): void {
    const { attachment, draining } = this;
    const { channel } = this.conversation;
    if (draining?.isFlushed && (attachment.inbox.isEmpty || this.credit === 0)) {
      [this.credit, this.draining, this.isDrained] = [0, undefined, true];
      draining.done();
    }
    // Each member of a clustered queue may have given as many as the peer had credit for.
    const hasSurplus = this.credit === 0 && !attachment.inbox.isEmpty;
    if (!hasSurplus) {
      this.surplusTimer?.cancel();
      this.surplusTimer = undefined;
    } else if (this.isDrained) this.restartSoon();
    else this.surplusTimer ??= channel.settings.clock.after(surplusMs, () => this.restartSoon());
    if (this.isSyncDue) return;
    this.isSyncDue = true;
    channel.defer(() => this.sync());
  }

  private sync(): void {
    const { attachment, credit } = this;
    this.isSyncDue = false;
    if (attachment.ended || (credit > 0 && !attachment.inbox.isEmpty)) return;
    if (credit > 0 && !attachment.wasReset) attachment.onAsked();
    const room = Math.min(Math.max(credit + (this.lookahead?.count ?? 0) - attachment.inbox.count, 0), prefetchMax);
    const value = { consumerId: this.id, bytes: 0, messages: 0, wanting: false, room };
    this.conversation.channel.notify({ $case: "credit", value });
  }

  private restartSoon(): void {
    const { attachment, conversation } = this;
    this.lookahead?.onCredit(0);
    // What waits here must not overtake what is given back.
    attachment.inbox.drop();
    if (this.isRestartDue) return;
    this.isRestartDue = true;
    const restarted = new Promise<void>((resolve) => {
      conversation.channel.defer(() => {
        this.isRestartDue = false;
        if (this.credit !== Infinity) this.sync();
        resolve(attachment.ended ? undefined : conversation.track(attachment.restart()).catch(() => {}));
      });
    });
    this.restarted = restarted;
  }

  /** What has just been given back is among the messages that there are now. */
  private async flush(draining: Draining): Promise<void> {
    const { attachment, conversation } = this;
    for (let awaited: Promise<void> | undefined; awaited !== this.restarted && this.draining === draining; ) {
      awaited = this.restarted;
      await awaited;
      attachment.settler.flush();
      this.sync();
      const flushing = conversation.channel.tell({ $case: "flushConsumer", value: { consumerId: this.id } });
      await conversation.track(flushing).catch(() => {});
    }
    draining.isFlushed = true;
    this.pump();
  }

  private unregister(): void {
    const { scope } = this.conversation;
    scope.hub.consumers.delete(this.id);
    scope.consumers.delete(this);
  }
}
