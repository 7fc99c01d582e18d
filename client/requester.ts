import { TransitMap } from "../lib/collections/transit-map.js";
import { RelaisError } from "../lib/errors/relais-error.js";
import { anInteger, checkSettings, type Rules, timerMsMax } from "../lib/errors/settings.js";
import { isTracing } from "../lib/telemetry/trace-api.js";
import { type Done, promised } from "../lib/wire/request-table.js";
import { abortError, onAbort } from "./abort.js";
import { Consumer } from "./consumer.js";
import type { Hub } from "./hub.js";
import type { QueuedMessage } from "./message.js";
import { type SendOptions, sendRules } from "./producer.js";
import { Scope } from "./scope.js";
import { outsideTraces } from "./tracing.js";

export interface RequestOptions extends Omit<SendOptions, "replyTo" | "correlationId" | "ttlMs"> {
  /** How long to wait for the reply, 30,000 by default. The request expires then too. */
  timeoutMs?: number;
}

const { replyTo: _replyTo, correlationId: _correlationId, ttlMs: _ttlMs, ...inherited } = sendRules;
const rules: Rules<RequestOptions> = { ...inherited, timeoutMs: anInteger(1, timerMsMax) };

/** Replies come even while the connection is stopped, or a handler that waits for one would never end. */
class ReplyScope extends Scope {
  override get isStopped(): boolean {
    return false;
  }
}

/** Sends requests, and matches their replies on one temporary queue. */
export class Requester {
  private readonly pending = new TransitMap<string, Done<QueuedMessage>>();
  private opening: Promise<Consumer> | undefined;
  private replies: Consumer | undefined;

  constructor(
    private readonly hub: Hub,
    private readonly createQueue: () => Promise<string>,
  ) {}

  request(address: string, body: unknown, options: RequestOptions): Promise<QueuedMessage> {
    return promised((settle) => {
      checkSettings("request", options, rules);
      const { producer, channel } = this.hub;
      const { timeoutMs = channel.settings.timeoutMs, ...headers } = options;
      if (producer.refusal !== undefined) throw producer.refusal;
      if (headers.signal?.aborted) throw abortError("The request");
      let id: string | undefined;
      let isOver = false;
      const done: Done<QueuedMessage> = (error, reply) => {
        isOver = true;
        // A request that could not be encoded has not used its id up, so the next may have it.
        if (id !== undefined && this.pending.get(id) === done) this.pending.take(id);
        timer.cancel();
        stopListening?.();
        settle(error, reply);
      };
      const outcome = (): RelaisError["outcome"] => (id === undefined ? "refused" : "unknown");
      const timer = channel.settings.clock.after(timeoutMs, () => {
        done(new RelaisError("TIMEOUT", `No reply came from ${address} in ${timeoutMs} ms.`, outcome()));
      });
      const stopListening = headers.signal && onAbort(headers.signal, () => done(abortError("The request", outcome())));
      const send = ({ address: replyTo }: Consumer): void => {
        if (isOver) return;
        // Some responders answer with a request's id and others with its correlation id, so the two are the same.
        id = producer.nextId;
        this.pending.set(id, done);
        producer.send(address, body, { ...headers, replyTo, correlationId: id, ttlMs: timeoutMs }).catch(done);
      };
      if (this.replies !== undefined) send(this.replies);
      else {
        this.opening ??= this.open().finally(() => {
          this.opening = undefined;
        });
        this.opening.then(send, (error: RelaisError) => done(new RelaisError(error.code, error.message)));
      }
    });
  }

  async close(): Promise<void> {
    await (this.replies ?? (await this.opening?.catch(() => undefined)))?.closed();
  }

  private async open(): Promise<Consumer> {
    const replies = await Consumer.open(new ReplyScope(this.hub), await this.createQueue(), {});
    this.replies = replies;
    // Later replies do not belong to the trace of the first request.
    void (isTracing() ? outsideTraces(() => this.collect(replies)) : this.collect(replies));
    return replies;
  }

  private async collect(replies: Consumer): Promise<void> {
    let cause = new RelaisError("CLOSED", "The connection was closed before the reply came.");
    try {
      for await (const reply of replies) {
        void reply.ack();
        this.pending.get(String(reply.correlationId))?.(undefined, reply);
      }
    } catch (error) {
      cause = error as RelaisError;
    }
    // The next request makes a new queue.
    this.replies = undefined;
    this.pending.visit((done) => done(new RelaisError(cause.code, cause.message, "unknown")));
    await replies.closed();
  }
}
