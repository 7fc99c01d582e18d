import type { Consume, Event, QueueRef, Seen } from "../gen/relais/v1/broker.js";
import type { Failure } from "../gen/relais/v1/errors.js";
import { fromFailure, type RelaisError } from "../lib/errors/relais-error.js";
import type { Timer } from "../lib/host/clock.js";
import { type Done, promised } from "../lib/wire/request-table.js";
import { type Channel, retryMs } from "./channel.js";
import { Inbox } from "./inbox.js";
import type { Source } from "./message.js";
import type { Scope } from "./scope.js";
import { settlesOf } from "./seen.js";
import { Settler } from "./settler.js";

/** A pulling consumer always asks, even while its app is still working on the last message. */
const hungerMs = { asking: 1000, pulling: 10_000 };

/** The broker's side of a consumer, kept up through reconnections. */
export class Attachment implements Source {
  readonly address: string;
  readonly settler: Settler;
  readonly inbox: Inbox;
  /** No more messages will come. */
  ended = false;
  failure: RelaisError | undefined;
  /** The broker has taken its messages back, and the app has not asked for one since. */
  wasReset = false;
  private queue: QueueRef | undefined;
  private attaching = false;
  private restarts = 0;
  /** Whether the broker holds deliveries back. */
  private suspended = false;
  /** Set from when the app finds nothing to take until the next delivery. */
  private hunger: Timer | undefined;

  constructor(
    private readonly channel: Channel,
    readonly scope: Scope,
    private readonly consume: Consume,
    /** A message has come, or the consumer has ended. */
    private readonly onChange: () => void,
    /** An empty inbox owes less than this. */
    owedBytesMax = Infinity,
  ) {
    const { consumerId, address, batching, pulling, prefetch, windowBytes } = consume;
    this.address = address;
    this.settler = new Settler(channel);
    this.inbox = new Inbox(
      this,
      channel.settings.clock,
      { usual: windowBytes / 8, whenEmpty: Math.min(windowBytes / 8, owedBytesMax) },
      batching && !pulling ? Math.ceil(prefetch / 4) : Infinity,
      (bytes, messages) => {
        channel.notify({ $case: "credit", value: { consumerId, bytes, messages, wanting: false } });
      },
    );
  }

  attach(done: Done<void>): void {
    this.attaching = true;
    this.suspended = this.scope.isStopped;
    this.channel.ask(
      { $case: "consume", value: { ...this.consume, resume: this.queue, suspended: this.suspended } },
      "queue",
      (error, queue) => {
        this.attaching = false;
        this.queue = queue ?? this.queue;
        if (error === undefined) void this.followConnection();
        // The broker may have it after all. If that ends a subscription of its own, the next attempt says so.
        if (error?.code === "UNAVAILABLE" && error.outcome === "unknown") void this.detach();
        done(error);
        if (this.consume.pulling) this.onChange();
      },
    );
  }

  reattach(): void {
    if (this.attaching || this.ended) return;
    // Acks go first, or their messages would come again.
    this.settler.flush();
    this.attach((error) => {
      if (error?.code === "UNAVAILABLE") this.channel.settings.clock.after(retryMs, () => this.reattach());
      else if (error !== undefined) this.end(error);
    });
  }

  onEvent(event: NonNullable<Event["kind"]>): void {
    if (this.ended) return;
    if (event.$case === "consumerEnded") this.end(fromFailure(event.value.failure as Failure));
    if (event.$case === "delivery") this.inbox.add(event.value);
    this.wasReset ||= event.$case === "consumerReset";
    this.hunger?.cancel();
    this.hunger = undefined;
    if (this.restarts > 0) this.inbox.drop();
    else if (event.$case === "consumerReset") this.inbox.drop(event.value.queue);
    else this.onChange();
  }

  /** The app is asking for a message. */
  onAsked(): void {
    if (this.wasReset) {
      this.wasReset = false;
      if (!this.suspended) this.want();
      return;
    }
    // It may be gathering a batch, while the broker waits for it to settle a message that is being tried alone.
    if (!this.consume.batching || this.hunger || this.ended || this.settler.seen.size === 0) return;
    const waitMs = this.consume.pulling ? hungerMs.pulling : hungerMs.asking;
    this.hunger = this.channel.settings.clock.after(waitMs, () => this.suspended || this.want());
  }

  /** A stopped connection keeps no prefetched messages, which others could have and deadlines would run for. */
  async followConnection(): Promise<void> {
    while (!this.attaching && !this.ended && this.restarts === 0 && this.suspended !== this.scope.isStopped) {
      this.suspended = this.scope.isStopped;
      if (this.suspended) await this.restart("suspend").catch(() => {});
      else this.want();
    }
  }

  /** With an error, those who wait for a message get that. */
  end(failure?: RelaisError): void {
    if (this.ended) return;
    this.ended = true;
    this.failure = failure;
    this.hunger?.cancel();
    this.inbox.forget();
    this.onChange();
  }

  /** Gives back all that it holds, except messages that the app has and has not given a verdict on. */
  restart(then?: "retire" | "suspend"): Promise<void> {
    const kept = {
      messages: settlesOf(this.settler.seen.all().filter(({ verdict }) => verdict === undefined)),
    };
    const value = {
      consumerId: this.consume.consumerId,
      seen: this.seen(),
      kept,
      retire: then === "retire",
      suspend: then === "suspend",
    };
    this.restarts++;
    this.inbox.drop();
    return promised((done) => {
      // What was dropped here stays held until the broker has heard of it.
      this.channel.insist(
        { $case: "restartConsumer", value },
        () => !this.ended,
        done,
        (error) => {
          this.restarts--;
          void this.followConnection();
          done(error);
          if (this.consume.pulling) this.onChange();
        },
      );
    });
  }

  /** If this fails, the broker lets go of the consumer when it loses the stream or the shard. */
  async detach(): Promise<void> {
    const value = { consumerId: this.consume.consumerId, seen: this.seen() };
    await this.channel.tell({ $case: "closeConsumer", value }).catch(() => {});
  }

  private want(): void {
    this.channel.notify({
      $case: "credit",
      value: { consumerId: this.consume.consumerId, bytes: 0, messages: 0, wanting: true },
    });
  }

  private seen(): Seen {
    this.settler.flush();
    return { messages: settlesOf(this.settler.seen.all()) };
  }
}
