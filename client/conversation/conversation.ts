import type { Message } from "../../gen/relais/v1/message.js";
import { asRelaisError, RelaisError } from "../../lib/errors/relais-error.js";
import { checkedElement } from "../../lib/message/checked-element.js";
import { KiB, MiB } from "../../lib/message/limits.js";
import type { MessageBatch } from "../../lib/message/opaque.js";
import { byteLength } from "../../lib/message/opaque.js";
import type { Done } from "../../lib/wire/request-table.js";
import { browse } from "../browse.js";
import type { Channel } from "../channel.js";
import { Hub } from "../hub.js";
import type { QueuedMessage } from "../message.js";
import { SessionScope } from "../session-scopes.js";
import { Feed, type FeedOptions, type Sink } from "./feed.js";
import { OpenTransaction } from "./open-transaction.js";

const pendingBytesMax = 16 * MiB;
const workCostBytes = KiB;
const transactionsMax = 4096;
/** Each keeps a page of messages. */
const browsersMax = 256;

export interface ConversationPeer {
  /** While it is false, feeds give nothing. Call `wake` when it is true again. */
  readonly isWritable: boolean;
  /** `isBusy` may have changed. */
  regulate(): void;
  /** The broker has ended the conversation. No callback of a send or a feed follows. */
  onEnded(cause: RelaisError): void;
}

/** A connection for those who pass messages on whole: the adapters of other protocols, and connectors. */
export class Conversation {
  readonly scope: SessionScope;
  /** The peer's last commit did not wait for the answers to its sends. */
  commitsEarly = false;
  protected pendingBytes = 0;
  private readonly transactions = new Set<OpenTransaction>();
  private onIdle: (() => void) | undefined;
  private temporaries = 0;
  private browsers = 0;
  private leaving: Promise<void> | undefined;

  /** Await `opened` before anything else. */
  constructor(
    readonly channel: Channel,
    readonly peer: ConversationPeer,
  ) {
    this.scope = new SessionScope(new Hub(channel));
  }

  /** It rejects if the client id is taken. */
  get opened(): Promise<void> {
    return this.channel.opened;
  }

  /** So much waits for the shards that the peer should not be read. */
  get isBusy(): boolean {
    return this.pendingBytes >= pendingBytesMax;
  }

  /**
   * `done` is called once the message is durable or refused, perhaps at once. Sends to one address keep their order.
   * A message that is encoded already must be a valid batch of one.
   */
  send(
    address: string,
    message: Message | MessageBatch,
    transaction: OpenTransaction | undefined,
    done: Done<void>,
  ): void {
    try {
      const element = Array.isArray(message) ? message : [checkedElement(message)];
      const bytes = byteLength(element) + workCostBytes;
      this.scope.hub.producer.forward(address, element, transaction?.inner, (error) => {
        if (!this.channel.closed) done(error);
        this.count(-bytes);
      });
      this.count(bytes);
    } catch (error) {
      transaction?.doom(asRelaisError(error));
      if (!this.channel.closed) done(asRelaisError(error));
    }
  }

  /** The sink gets nothing before the next turn of the event loop. */
  consume(address: string, options: FeedOptions, sink: Sink): Promise<Feed> {
    return this.track(Feed.open(this, address, options, sink));
  }

  /** Read it to its end, or call `return`. */
  async *browse(address: string, selector: string): AsyncGenerator<QueuedMessage> {
    if (this.browsers >= browsersMax)
      throw new RelaisError("LIMIT_REACHED", `A connection may have at most ${browsersMax} unfinished browsers.`);
    this.browsers++;
    try {
      yield* browse(this.channel, address, { selector });
    } finally {
      this.browsers--;
    }
  }

  begin(): OpenTransaction {
    if (this.transactions.size >= transactionsMax)
      throw new RelaisError("LIMIT_REACHED", `A connection may have at most ${transactionsMax} open transactions.`);
    const transaction: OpenTransaction = new OpenTransaction(this, () => this.transactions.delete(transaction));
    this.transactions.add(transaction);
    return transaction;
  }

  /** Gives the address. */
  createTemporary(topic: boolean): Promise<string> {
    const value = { topic, serial: ++this.temporaries };
    return this.track(this.channel.call({ $case: "createTemporary", value }, "address"));
  }

  deleteTemporary(address: string): Promise<void> {
    return this.track(this.channel.tell({ $case: "delete", value: { address } }));
  }

  /** Checks the right to send, and creates the destination if need be. */
  prepareToSend(address: string): Promise<void> {
    return this.track(this.channel.tell({ $case: "route", value: { address, previous: undefined } }));
  }

  /** Gives what the durable subscription with this address takes its messages from. */
  async topicOf(address: string): Promise<string> {
    const { subscriptions } = await this.track(this.channel.call({ $case: "show", value: { address } }, "show"));
    const topic = subscriptions.find((each) => each.address === address)?.topic;
    if (topic === undefined) throw new RelaisError("NOT_FOUND", `There is no ${address}.`);
    return topic;
  }

  unsubscribe(name: string, global: boolean): Promise<void> {
    return this.track(this.channel.tell({ $case: "unsubscribe", value: { name, global } }));
  }

  /** Counts work that the peer has asked for, so that it cannot pile up, and is finished even if the peer leaves. */
  track<Result>(work: Promise<Result>): Promise<Result> {
    this.count(workCostBytes);
    return work.finally(() => this.count(-workCostBytes));
  }

  wake(): void {
    this.scope.hub.wake();
  }

  /**
   * Finishes what the peer has asked for, and gives up the rest. Unless the peer has said goodbye, the messages that it
   * held are suspected of having crashed it. Resolves once the client id is free.
   */
  leave(saidGoodbye: boolean): Promise<void> {
    this.leaving ??= this.depart(saidGoodbye);
    return this.leaving;
  }

  private async depart(saidGoodbye: boolean): Promise<void> {
    const { channel, scope } = this;
    const stopped = Array.from(scope.consumers, (feed) => (feed as Feed).stop());
    if (this.pendingBytes > 0) {
      await new Promise<void>((resolve) => {
        this.onIdle = resolve;
      });
    }
    const settlers = Array.from(scope.consumers, ({ attachment }) => attachment.settler);
    await Promise.all([scope.hub.producer.close(), ...stopped, ...settlers.map((settler) => settler.idle())]);
    if (saidGoodbye) {
      await Promise.all(Array.from(scope.consumers, (feed) => feed.closed()));
      await channel.tell({ $case: "goodbye", value: {} }).catch(() => {});
    }
    channel.close(new RelaisError("CLOSED", "The connection has ended."));
  }

  protected count(bytes: number): void {
    this.pendingBytes += bytes;
    this.peer.regulate();
    if (this.pendingBytes === 0) this.onIdle?.();
  }
}
