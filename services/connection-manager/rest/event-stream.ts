import type { ServerResponse } from "node:http";
import type { Conversation, ConversationPeer } from "../../../client/conversation/conversation.js";
import type { Feed, Sink } from "../../../client/conversation/feed.js";
import type { ReceivedMessage } from "../../../client/message.js";
import { Fifo } from "../../../lib/collections/fifo.js";
import type { RelaisError } from "../../../lib/errors/relais-error.js";
import { destroyAfterLinger } from "../conversation/linger.js";
import { LocalConversation } from "../conversation/local-conversation.js";
import { stopping } from "../gateway.js";
import type { Call } from "../http/messaging.js";
import { errorReply, HttpError, type Reply } from "../http/route.js";
import { tokenOf } from "../timed-hold.js";
import { spellMessage } from "./json-message.js";
import type { Query } from "./parameters.js";

export const eventStreamType = "text/event-stream";
export const streamPrefetchDefault = 100;
const quietMsMax = 10_000;
const rememberedBeyondPrefetch = 1000;

/** Server-sent events. The stream goes one way, so its client settles messages by their tokens, on any connection manager. */
export class EventStream implements ConversationPeer, Sink {
  readonly takesRepeats = true;
  private readonly conversation: Conversation;
  private readonly response: ServerResponse;
  private feed: Feed | undefined;
  /** The last that were written. Their acks are not heard here, and any that are given back must count as delivered. */
  private readonly recent = new Fifo<ReceivedMessage>();
  private writtenCount = 0;
  private isStarted = false;
  private cause: RelaisError | undefined;
  private quietMs = 0;

  private constructor(
    private readonly call: Call,
    private readonly acksItself: boolean,
    private readonly prefetch: number,
  ) {
    this.response = call.exchange.response;
    this.conversation = new LocalConversation(call.gateway, call.asker.pass, { protocol: "sse" }, this);
  }

  static async open(call: Call, address: string, query: Query): Promise<Reply> {
    const isTopic = address.startsWith("topic:");
    const { selector = "", prefetch = streamPrefetchDefault, ack = isTopic ? "auto" : "client" } = query;
    const { accept = "" } = call.exchange.request.headers;
    // Link checkers and prefetchers accept anything, but do not name this type.
    if (ack === "auto" && !isTopic && !accept.includes(eventStreamType))
      throw new HttpError(
        406,
        "INVALID_ARGUMENT",
        `ack=auto removes messages, so it needs "Accept: ${eventStreamType}".`,
      );
    const stream = new EventStream(call, ack === "auto", prefetch);
    try {
      await stream.conversation.opened;
      stream.feed = await stream.conversation.consume(address, { selector, prefetch }, stream);
    } catch (error) {
      await stream.conversation.leave(true);
      throw error;
    }
    // The second header keeps nginx from gathering events.
    const headers = { connection: "close", "x-accel-buffering": "no" };
    return { status: 200, contentType: eventStreamType, headers, stream: () => stream.start() };
  }

  get isWritable(): boolean {
    return this.isStarted && this.cause === undefined && !this.response.writableNeedDrain;
  }

  regulate(): void {}

  onMessage(message: ReceivedMessage): void {
    const { origin, sequence, deliveryCount } = message;
    const token = this.acksItself
      ? undefined
      : tokenOf(this.call.gateway.clusterId, origin.queue, sequence, deliveryCount);
    // In JSON a line break can only be white space.
    this.write(`data: ${spellMessage(message, token).replace(/[\r\n]/g, " ")}\n\n`);
    if (this.acksItself) {
      void this.feed?.settle(message, "ack");
      return;
    }
    this.recent.push(message);
    if (++this.writtenCount > this.prefetch + rememberedBeyondPrefetch)
      origin.source.settler.forget(this.recent.shift() as ReceivedMessage);
  }

  onEnded(cause: RelaisError): void {
    if (this.cause !== undefined) return;
    this.cause = cause;
    if (this.isStarted) void this.finish(cause);
  }

  private start(): void {
    const { gateway, exchange } = this.call;
    const { signal, request } = exchange;
    if (signal.aborted) this.onEnded(stopping());
    this.isStarted = true;
    if (this.cause !== undefined) {
      void this.finish(this.cause);
      return;
    }
    signal.addEventListener("abort", () => this.onEnded(stopping()));
    request.socket.setKeepAlive(true, quietMsMax);
    gateway.tickers.add(this.tick);
    this.response.on("drain", () => this.conversation.wake());
    this.write("retry: 1000\n\n");
    this.conversation.wake();
  }

  private write(text: string): void {
    this.quietMs = 0;
    this.response.write(text);
  }

  private readonly tick = (elapsedMs: number): void => {
    this.quietMs += elapsedMs;
    if (this.quietMs >= quietMsMax && this.isWritable) this.write(": keep-alive\n\n");
  };

  /** Hanging up is the only way for a client to leave, so it is never taken for a crash. */
  private async finish(cause: RelaisError): Promise<void> {
    const { gateway, exchange } = this.call;
    gateway.tickers.delete(this.tick);
    await this.conversation.leave(true);
    this.response.end(`event: failure\ndata: ${errorReply(cause).body}\n\n`);
    destroyAfterLinger(exchange.request.socket);
  }
}
