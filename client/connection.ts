import type { ConnectionSettings, ShowResponse, StatusResponse } from "../gen/relais/v1/admin.js";
import { aKey, aText, checkValue } from "../lib/errors/settings.js";
import { formatAddress, parseAddress } from "../lib/message/address.js";
import { Admin } from "./admin.js";
import type { Receipt } from "./batch.js";
import { type BrowseOptions, browse } from "./browse.js";
import { Channel, type ChannelSettings } from "./channel.js";
import type { ConsumeOptions } from "./consume-options.js";
import { Consumer } from "./consumer.js";
import { closedError, Hub } from "./hub.js";
import type { QueuedMessage } from "./message.js";
import type { SendOptions } from "./producer.js";
import { Requester, type RequestOptions } from "./requester.js";
import { Scope } from "./scope.js";
import { Session, type SessionOptions } from "./session.js";
import { Xa } from "./xa.js";

/** A connection to a broker. It reconnects and resends by itself, so the app sees a failover only as a pause. */
export class Connection {
  readonly admin: Admin;
  readonly xa: Xa;
  readonly #hub: Hub;
  readonly #channel: Channel;
  readonly #scope: Scope;
  readonly #requester: Requester;
  readonly #sessions = new Set<Session>();
  #temporaries = 0;
  #closing: Promise<void> | undefined;

  private constructor(channel: Channel) {
    this.#channel = channel;
    this.#hub = new Hub(channel);
    this.#scope = new Scope(this.#hub);
    this.#requester = new Requester(this.#hub, () => this.#createTemporary(false));
    this.admin = new Admin(channel);
    this.xa = new Xa(this.#hub);
  }

  /** @internal */
  static async open(settings: ChannelSettings): Promise<Connection> {
    const channel = new Channel(settings);
    await channel.opened;
    return new Connection(channel);
  }

  /**
   * Resolves once the message is durable, and rejects with a `RelaisError` otherwise. Sends to one address are stored
   * in the order of the calls, so there is no need to await one before the next.
   */
  send(address: string, body: unknown, options?: SendOptions): Promise<Receipt> {
    return this.#hub.producer.send(address, body, options);
  }

  /** The app acknowledges each message by itself. */
  async consume(address: string, options: ConsumeOptions = {}): Promise<Consumer> {
    this.#hub.checkOpen();
    return Consumer.open(this.#scope, address, options);
  }

  async session(options: SessionOptions = {}): Promise<Session> {
    this.#hub.checkOpen();
    const session: Session = new Session(this.#hub, options, () => this.#sessions.delete(session));
    this.#sessions.add(session);
    return session;
  }

  /** Sends a message and waits for its reply, which the other side gives with `message.reply`. */
  request(address: string, body: unknown, options: RequestOptions = {}): Promise<QueuedMessage> {
    return this.#requester.request(address, body, options);
  }

  /** Shows the messages of a queue or durable subscription without taking them, a page at a time. */
  browse(address: string, options: BrowseOptions = {}): AsyncGenerator<QueuedMessage> {
    return browse(this.#channel, address, options);
  }

  /** Gives the address of a queue that only this connection can consume from, and that goes with it. */
  temporaryQueue(): Promise<string> {
    return this.#createTemporary(false);
  }

  temporaryTopic(): Promise<string> {
    return this.#createTemporary(true);
  }

  /** Removes a durable subscription of this connection's client id, with its messages and dead letters. */
  async unsubscribe(name: string): Promise<void> {
    checkValue("A subscription's name", name, aKey);
    await this.#channel.tell({ $case: "unsubscribe", value: { name, global: false } });
  }

  /** Finds a name in the directory: an address, or settings for `connect`. */
  async lookup(name: string): Promise<string | ConnectionSettings> {
    checkValue("A name", name, aText);
    return (await this.#channel.call({ $case: "lookup", value: { name } }, "lookup")).entry?.value ?? "";
  }

  /** Counts a destination's messages and consumers. It does not create the destination. */
  async show(address: string): Promise<ShowResponse> {
    return this.#channel.call({ $case: "show", value: { address: formatAddress(parseAddress(address)) } }, "show");
  }

  /** Lists the cluster's pods and shards. */
  status(): Promise<StatusResponse> {
    return this.#channel.call({ $case: "status", value: {} }, "status");
  }

  /** Consumers give back what they have prefetched, and get nothing until `start`. It waits for running handlers, unless it is called from one. */
  async stop(): Promise<void> {
    this.#hub.started = false;
    const consumers = Array.from(this.#hub.consumers.values());
    const handlers = this.#isInHandler ? [] : consumers.map((consumer) => consumer.handlers?.idle());
    await Promise.all([...handlers, ...consumers.map(({ attachment }) => attachment.followConnection())]);
  }

  /** A new connection is started already. */
  start(): void {
    this.#hub.started = true;
    for (const { attachment } of this.#hub.consumers.values()) void attachment.followConnection();
    this.#hub.wake();
  }

  /**
   * Closes the sessions and consumers, and waits for the sends and acks that were made. From within an `onMessage` it
   * returns at once, and the close follows the handler.
   */
  async close(): Promise<void> {
    const isInHandler = this.#isInHandler;
    this.#closing ??= this.#close();
    if (!isInHandler) await this.#closing;
  }

  get #isInHandler(): boolean {
    return Array.from(this.#hub.consumers.values()).some(({ handlers }) => handlers?.isCaller);
  }

  #createTemporary(topic: boolean): Promise<string> {
    return this.#channel.call({ $case: "createTemporary", value: { topic, serial: ++this.#temporaries } }, "address");
  }

  async #close(): Promise<void> {
    const { producer, branches } = this.#hub;
    this.#hub.closing = true;
    const parts = [...this.#sessions, ...this.#scope.consumers];
    if (parts.length > 0) await Promise.all(parts.map((part) => part.closed()));
    producer.refusal ??= closedError();
    await Promise.allSettled([this.#requester.close(), ...Array.from(branches.keys(), (xid) => this.xa.rollback(xid))]);
    // A consumer that waited for its session's last acks is closing only now.
    await Promise.all(Array.from(this.#hub.consumers.values(), ({ attachment }) => attachment.detach()));
    await producer.close();
    if (this.#ownsThings) await this.#channel.tell({ $case: "goodbye", value: {} }).catch(() => {});
    this.#channel.close(producer.refusal);
  }

  get #ownsThings(): boolean {
    return this.#temporaries > 0 || this.#channel.settings.clientId !== "";
  }
}
