import { Schedule } from "../../../../lib/collections/schedule.js";
import type { Destination } from "../../state/destination.js";
import type { Dispatcher } from "../dispatcher.js";
import { queueAt } from "../queues.js";
import type { Step } from "../step.js";
import { isClustered, notExclusive } from "../subscriptions.js";
import { LoadExchange } from "./load-exchange.js";
import type { Peers } from "./peers.js";
import type { ShareOwner } from "./share.js";
import { Share } from "./share.js";

const sweepMs = 1000;

/** The clustered queues of a shard. */
export class Sharing implements ShareOwner {
  readonly exchange = new LoadExchange((_, address) => this.shares.get(address)?.readLoads());
  readonly touched = new Set<Share>();
  readonly schedule = new Schedule<Share>();
  private readonly shares = new Map<string, Share>();
  /** Touched since the last tick. Changes that can wait are told then, so that a busy queue tells few. */
  private readonly recent = new Set<Share>();
  private sweptAtMs = 0;

  constructor(
    readonly peers: Peers,
    private readonly dispatcher: Dispatcher,
  ) {}

  of({ definition }: Destination): Share | undefined {
    return this.shares.get(definition.address);
  }

  refresh(step: Step, destination: Destination): void {
    const { spread, definition } = destination;
    const before = this.of(destination);
    const queue = spread === undefined || destination.isTopic ? undefined : queueAt(step, definition.address);
    if (before !== undefined) {
      before.close();
      this.recent.delete(before);
      this.schedule.set(before, Infinity);
      this.shares.delete(definition.address);
      if (before.queue !== queue || before.layout.switchedAt !== spread?.switchedAt)
        this.exchange.forget(definition.address, queue !== undefined);
      if (before.queue !== queue) before.audience.setSharer(undefined);
    }
    if (queue === undefined || spread === undefined) return;
    const audience = this.dispatcher.audienceOf(queue);
    if (isClustered(queue))
      this.dispatcher.endConsumers(step, queue, notExclusive(queue), ({ terms }) => terms.exclusive);
    const share = new Share(step, this, audience, spread);
    this.shares.set(definition.address, share);
    audience.setSharer(share);
    share.readLoads();
  }

  /** After the step's deliveries. */
  report(step: Step): void {
    for (let share = this.schedule.due(step.steadyMs); share; share = this.schedule.due(step.steadyMs)) {
      this.schedule.set(share, Infinity);
      share.touch();
    }
    for (const share of this.touched) {
      this.schedule.set(share, share.report(step, false));
      this.recent.add(share);
    }
    this.touched.clear();
    this.exchange.flush(step);
  }

  tick(step: Step): void {
    for (const share of this.recent) this.schedule.set(share, share.report(step, true));
    this.recent.clear();
    if (step.steadyMs - this.sweptAtMs < sweepMs) return;
    this.sweptAtMs = step.steadyMs;
    for (const share of this.shares.values()) if (share.reviewedSize !== share.queue.size) share.touch();
  }

  /** Messages that were kept back from a shard can go now. */
  stirAll(): void {
    for (const share of this.shares.values()) share.stir();
  }
}
