import type { Conversation } from "../../../client/conversation/conversation.js";
import type { Feed, FeedOptions, Sink } from "../../../client/conversation/feed.js";
import type { OpenTransaction } from "../../../client/conversation/open-transaction.js";
import type { ReceivedMessage } from "../../../client/message.js";
import type { Value } from "../../../gen/relais/v1/message.js";
import type { RelaisError } from "../../../lib/errors/relais-error.js";
import { describe } from "../../../lib/errors/relais-error.js";
import { subscriptionAddress } from "../../../lib/message/address.js";
import { MiB } from "../../../lib/message/limits.js";
import { loopFault, notesAsProperties, putAside } from "../failures.js";
import type { Job } from "../job.js";
import { hasLooped, Letter, placeOf, Stamp } from "../letter.js";
import { awaitPredecessor } from "../source.js";

const windowMax = { messages: 16_384, bytes: 32 * MiB };

export interface Crossing {
  readonly source: Conversation;
  readonly target: Conversation;
  readonly from: string;
  readonly options: FeedOptions;
  readonly to: readonly string[];
  readonly properties?: Map<string, Value> | undefined;
  /** Makes both take effect, or neither. Within one cluster they are the same. */
  commit(taking: OpenTransaction, giving: OpenTransaction): Promise<void>;
}

interface Load {
  readonly taking: OpenTransaction;
  readonly giving: OpenTransaction;
  readonly counts: { delivered: number; fault: number; looped: number };
  messages: number;
  bytes: number;
}

/** Moves messages exactly once and in order, in transactions. One is filled while the one before it commits. */
export class Ferry implements Sink {
  private readonly stamp: Stamp;
  private readonly places: string[];
  private feed!: Feed;
  private filling: Load | undefined;
  private committing: Promise<void> | undefined;
  /** It starts small, or a target with little room would refuse every transaction. */
  private window = 1;
  private bytes = 0;

  private constructor(
    private readonly job: Job,
    private readonly crossing: Crossing,
  ) {
    const { source, target, to, properties } = crossing;
    this.stamp = new Stamp(source.channel.clusterId as string, properties);
    this.places = to.map((address) => placeOf(target.channel.clusterId as string, address));
  }

  static async run(job: Job, crossing: Crossing): Promise<void> {
    const ferry = new Ferry(job, crossing);
    const { subscription } = crossing.options;
    await awaitPredecessor(job, crossing.source, subscription ? subscriptionAddress("", subscription) : crossing.from);
    ferry.feed = await crossing.source.consume(crossing.from, { ...crossing.options, pulling: true }, ferry);
    ferry.feed.pull(ferry.window);
    job.connected();
    await job.whenStopping;
    await ferry.committing;
  }

  get hasRoom(): boolean {
    return this.bytes < windowMax.bytes && !this.job.stopping.aborted;
  }

  onMessage(message: ReceivedMessage): void {
    const { job, crossing, places } = this;
    const [load, letter] = [this.filling ?? this.startLoad(), new Letter(message)];
    const bytes = letter.bytes * places.length;
    load.taking.settle(message, "ack");
    load.messages++;
    load.bytes += bytes;
    this.bytes += bytes;
    job.inProgress++;
    const open = crossing.to.filter((_, index) => !hasLooped(letter.trail, places[index] as string));
    try {
      // A topic's message is only a copy, but a queue's would be lost.
      if (open.length === 0 && message.origin.run.topic === "") throw loopFault(places.join(" and "));
      const element = letter.encode(this.stamp.for(letter), job.clock.nowMs());
      for (const address of open) crossing.target.send(address, element, load.giving, this.onSent);
      load.counts[open.length > 0 ? "delivered" : "looped"]++;
    } catch (error) {
      const { name, queues } = job.definition;
      const aside = putAside(letter, notesAsProperties(name, "fault", describe(error)));
      job.conversation.send(
        queues.fault,
        aside,
        job.conversation === crossing.source ? load.taking : load.giving,
        this.onSent,
      );
      load.counts.fault++;
    }
  }

  onEnded(cause: RelaisError): void {
    this.job.fail(cause);
  }

  private readonly onSent = (error: RelaisError | undefined): void => error && this.job.fail(error);

  private startLoad(): Load {
    const { source, target } = this.crossing;
    const taking = source.begin();
    const counts = { delivered: 0, fault: 0, looped: 0 };
    this.filling = { taking, giving: source === target ? taking : target.begin(), counts, messages: 0, bytes: 0 };
    this.committing ??= this.commitAll().catch((error) => this.job.fail(error));
    return this.filling;
  }

  /** After a failure no later load may commit, since it would overtake that one's messages. */
  private async commitAll(): Promise<void> {
    const { job } = this;
    await new Promise<void>((resolve) => job.clock.soon(resolve));
    for (let load = this.filling; load !== undefined && job.failure === undefined; load = this.filling) {
      this.filling = undefined;
      await this.crossing.commit(load.taking, load.giving);
      for (const outcome of ["delivered", "fault", "looped"] as const) job.count(outcome, load.counts[outcome]);
      job.inProgress -= load.messages;
      this.bytes -= load.bytes;
      this.window = Math.min(this.window + load.messages, windowMax.messages);
      this.feed.pull(this.window - job.inProgress);
    }
    this.committing = undefined;
  }
}
