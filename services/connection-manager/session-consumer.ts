import type { Attach, ShardDelivery } from "../../gen/relais/internal/v1/requests.js";
import { Parting } from "../../gen/relais/internal/v1/requests.js";
import type { Consume, Credit, QueueRef, Settle } from "../../gen/relais/v1/broker.js";
import type { RelaisError } from "../../lib/errors/relais-error.js";
import { asRelaisError, toFailure } from "../../lib/errors/relais-error.js";
import { anInteger, checkValue } from "../../lib/errors/settings.js";
import { sleep } from "../../lib/host/clock.js";
import type { Address } from "../../lib/message/address.js";
import { formatAddress, parseAddress, rootOf } from "../../lib/message/address.js";
import { MiB, prefetchDefault, prefetchMax, windowBytesDefault } from "../../lib/message/limits.js";
import { holdersOf } from "../../lib/routing/layout.js";
import type { ShardLink } from "../../lib/routing/shard-link.js";
import { compileSelector } from "../../lib/selector/selector.js";
import { isTracing } from "../../lib/telemetry/trace-api.js";
import type { Done } from "../../lib/wire/request-table.js";
import { promised } from "../../lib/wire/request-table.js";
import { attachTo, blankAttach } from "./attach.js";
import type { Gateway } from "./gateway.js";
import type { Holdings, LegOwner } from "./leg.js";
import { Debts, Leg } from "./leg.js";
import type { Outlet } from "./outlet.js";
import { nearOf } from "./placements.js";
import { subscriptionOf } from "./subscription-of.js";
import { traceDelivery } from "./tracing.js";
import type { Visitor } from "./visitor.js";
import { type WindowPool, windowBytesMin } from "./window-pool.js";

const windowBytesMax = 64 * MiB;
const retryMs = 100;

/** One consumer of a session. It is attached to every member of a queue, and follows a subscription that moves. */
export class SessionConsumer implements LegOwner {
  readonly windowBytes: number;
  readonly windows: WindowPool;
  readonly isLocal: boolean;
  closed = false;
  /** What each new leg starts with. */
  readonly terms: Attach;
  private readonly address: Address;
  private readonly legs = new Map<number, Leg>();
  private readonly debts = { bytes: new Debts(), messages: new Debts() };
  /** What waits until it has found its place, in order. */
  private afterSearch: (() => void)[] | undefined = [];
  private readonly giveBackQuota: () => void;
  private generation: number | undefined;
  private stopWatching = (): void => {};
  private releases = 0;
  private latestLeg: Leg | undefined;

  constructor(
    private readonly gateway: Gateway,
    private readonly outlet: Outlet,
    private readonly visitor: Visitor,
    private readonly consume: Consume,
    private readonly onGone: () => void,
  ) {
    const { consumerId, prefetch, windowBytes, selector, exclusive, ackDeadlineMs, pulling, suspended } = consume;
    const batching = consume.batching || pulling;
    checkValue("prefetch", prefetch, anInteger(0, prefetchMax));
    checkValue("window_bytes", windowBytes, anInteger(0, windowBytesMax));
    compileSelector(selector);
    this.address = parseAddress(consume.address, true);
    visitor.pass.require("consume", this.address);
    this.windowBytes = windowBytes || windowBytesDefault;
    this.windows = gateway.deliveryWindows;
    this.isLocal = outlet.peer.isLocal === true;
    const { connectionId, generation, zone } = visitor;
    const key = `${connectionId}/${consumerId}`;
    const subscribe = subscriptionOf(this.address, consume, visitor, key);
    this.terms = {
      ...blankAttach,
      ...{ exclusive, ackDeadlineMs, batching, suspended, key, generation, connectionId, subscribe },
      prefetch: pulling ? 0 : prefetch || prefetchDefault,
      creditBytes: Math.min(this.windowBytes, windowBytesMin),
      selector: subscribe ? "" : selector,
      near: nearOf(gateway, zone),
      holding: this.holding(undefined),
    };
    this.giveBackQuota = visitor.pass.take("consumers");
  }

  get heldBytes(): number {
    let bytes = 0;
    for (const { heldBytes } of this.legs.values()) bytes += heldBytes;
    return bytes;
  }

  /** Calls `done` before it passes any delivery on. */
  async start(done: Done<QueueRef>): Promise<void> {
    const { resume, subscription } = this.consume;
    try {
      if (subscription !== undefined) await this.visitor.claimed;
      if (resume !== undefined) checkValue("The id in resume", resume.id, anInteger(1, Number.MAX_SAFE_INTEGER));
      const leg = await (resume === undefined ? this.search(false) : this.resume(resume));
      done(undefined, leg.queue);
      if (this.address.kind === "queue")
        this.stopWatching = this.gateway.catalog.watch(rootOf(this.address), () => this.spread());
    } catch (error) {
      this.close();
      this.onGone();
      done(error as RelaisError);
    }
    this.endSearch();
  }

  payBack(credit: Credit): void {
    if (this.putOff(() => this.payBack(credit)) || this.closed) return;
    const { bytes, messages, wanting } = credit;
    const paidMessages = this.debts.messages.pay(messages);
    for (const [leg, paid] of this.debts.bytes.pay(bytes)) leg.unpaidBytes -= paid;
    for (const leg of this.legs.values()) leg.grant(paidMessages.get(leg) ?? 0, wanting);
    this.terms.suspended &&= !wanting;
    if (!this.consume.pulling || credit.room === undefined) return;
    this.terms.prefetch = Math.min(credit.room, prefetchMax);
    for (const leg of this.legs.values()) leg.allow(this.terms.prefetch);
  }

  /** A member that is away has nothing to give just now. */
  flush(done: () => void): void {
    if (this.putOff(() => this.flush(done))) return;
    const serving = Array.from(this.legs.values()).filter(({ link }) => link.hindrance === "");
    void Promise.allSettled(serving.map((leg) => leg.flush(this.visitor.timeoutMs))).then(done);
  }

  release(parting: Parting, holdings: Holdings, timeoutMs: number, done: Done<void>): void {
    if (parting !== Parting.RESTART && parting !== Parting.SUSPEND) this.close();
    // Nothing has reached the client from a leg that is still being sought.
    const unseen = { seen: holdings.seen ?? { messages: [] }, kept: holdings.kept };
    if (this.putOff(() => this.release(parting, unseen, timeoutMs, done))) return;
    this.terms.suspended ||= parting === Parting.SUSPEND;
    const legs = Array.from(this.legs.values());
    let [left, failure]: [number, RelaisError | undefined] = [legs.length + 1, undefined];
    const onAnswer: Done<void> = (error) => {
      failure ??= error;
      if (--left > 0) return;
      done(failure);
      for (const leg of legs) leg.proceed();
      if (--this.releases === 0) this.spread();
    };
    this.releases++;
    for (const leg of legs) leg.release(parting, holdings, timeoutMs, onAnswer);
    onAnswer(undefined);
  }

  onDelivery(leg: Leg, given: ShardDelivery, batch: Buffer): void {
    if (this.afterSearch !== undefined) {
      this.afterSearch.push(() => this.onDelivery(leg, given, batch), this.outlet.withhold());
      return;
    }
    if (this.closed) return;
    const { consumerId, windowBytes, batching, pulling } = this.consume;
    const { runs, nowMs, queueId } = given;
    const { length } = batch;
    leg.unflushedBytes += length;
    leg.ungrantedBytes += length;
    if (windowBytes > 0) {
      leg.unpaidBytes += length;
      this.debts.bytes.add(leg, length);
    }
    this.windows.onUse(leg, length, this.windowBytes);
    if (batching && !pulling)
      this.debts.messages.add(
        leg,
        runs.reduce((sum, { count }) => sum + count, 0),
      );
    const delivery = { consumerId, queue: { shard: leg.link.shard, id: queueId }, runs, batch: [batch], nowMs };
    const endSpans = isTracing() ? traceDelivery(batch, formatAddress(this.address), leg.link.shard, runs) : undefined;
    this.outlet.emit({ $case: "delivery", value: delivery }, length, () => {
      endSpans?.();
      leg.unflushedBytes -= length;
      if (!this.closed) leg.grant(0);
    });
  }

  holding(queue: QueueRef | undefined): Settle | undefined {
    return this.outlet.peer.holding?.(this.consume.consumerId, queue);
  }

  onReset(leg: Leg): void {
    if (this.putOff(() => this.onReset(leg)) || this.closed) return;
    this.outlet.emit({ $case: "consumerReset", value: { consumerId: this.consume.consumerId, queue: leg.queue } });
  }

  onEnded(leg: Leg, cause: RelaisError): void {
    if (this.putOff(() => this.onEnded(leg, cause)) || this.legs.get(leg.link.shard) !== leg) return;
    this.legs.delete(leg.link.shard);
    if (this.closed) return;
    if (!this.mayHaveMoved(cause)) this.end(cause);
    else if (this.legs.size > 0) this.gateway.host.clock.after(retryMs, () => this.spread());
    else void this.follow(leg.link.shard, cause);
  }

  /** Holds the action back while it is looking for its place. Returns whether it did. */
  private putOff(action: () => void): boolean {
    return this.afterSearch?.push(action) !== undefined;
  }

  private endSearch(): void {
    const actions = this.afterSearch ?? [];
    this.afterSearch = undefined;
    for (const action of actions) action();
    if (this.closed) this.stopWatching();
    else this.spread();
  }

  private search(isResuming: boolean): Promise<Leg> {
    const { address, terms, visitor } = this;
    return attachTo(this.gateway, { address, terms, isResuming, asker: visitor }, (shard, own) =>
      this.attachAt(this.gateway.linkTo(shard), own),
    );
  }

  private async resume({ shard, id }: QueueRef): Promise<Leg> {
    const { address } = this;
    const root = address.kind === "subscription" ? "" : rootOf(address);
    const target = { address: formatAddress(address), root, version: 0, definition: new Uint8Array(0) };
    return this.attachAt(this.gateway.knownLink(shard), { queueId: id, target }).catch((error: RelaisError) => {
      if (!this.mayHaveMoved(error)) throw error;
      return this.searchElsewhere(shard, error);
    });
  }

  /** A shard that a subscription has left has no memory of its address. */
  private mayHaveMoved({ code }: RelaisError): boolean {
    return code === "MOVED" || (code === "NOT_FOUND" && this.address.kind === "subscription");
  }

  private async searchElsewhere(shard: number, cause: RelaisError): Promise<Leg> {
    if (cause.code === "MOVED") return this.search(true);
    const { layout } = await this.gateway.locate(this.address, this.visitor.timeoutMs);
    if (layout.members.includes(shard)) throw cause;
    return this.search(true);
  }

  private async follow(shard: number, cause: RelaisError): Promise<void> {
    this.afterSearch = [];
    while (!this.closed) {
      const error = await this.searchElsewhere(shard, cause).then(() => undefined, asRelaisError);
      if (error?.code !== "UNAVAILABLE") {
        if (error !== undefined) this.end(error);
        break;
      }
      await sleep(this.gateway.host.clock, retryMs);
    }
    this.endSearch();
  }

  private async attachAt(link: ShardLink, own: Partial<Attach>): Promise<Leg> {
    const leg = new Leg(this, link, { ...this.terms, ...own }, this.visitor.pass.guard);
    this.latestLeg = leg;
    await promised<number>((done) => link.attach(leg, this.visitor.timeoutMs, done));
    this.legs.set(link.shard, leg);
    return leg;
  }

  /** Attaches to the members of a queue that it is not attached to. */
  private spread(): void {
    const { gateway, address, legs } = this;
    const route = address.kind === "queue" ? gateway.catalog.known(address) : undefined;
    if (route === undefined || this.closed || this.afterSearch !== undefined || this.releases > 0) return;
    // A successor of the same name is another queue, and the legs on this one are about to end.
    const generation = gateway.catalog.live(route.target.root)?.generation;
    this.generation ??= generation;
    for (const shard of generation === this.generation ? holdersOf(route.layout) : []) {
      if (legs.has(shard)) continue;
      const leg = new Leg(
        this,
        gateway.linkTo(shard),
        { ...this.terms, target: route.target },
        this.visitor.pass.guard,
      );
      legs.set(shard, leg);
      leg.link.attachWhenReachable(leg);
    }
  }

  private end(cause: RelaisError): void {
    if (this.closed) return;
    this.onGone();
    this.release(Parting.UNSPECIFIED, {}, Infinity, () => {});
    const ended = { consumerId: this.consume.consumerId, failure: toFailure(cause) };
    this.outlet.emit({ $case: "consumerEnded", value: ended });
  }

  private close(): void {
    this.closed = true;
    // An attach may still be waiting for its shard. What it took would come back behind later messages.
    this.terms.suspended = true;
    for (const leg of [this.latestLeg, ...this.legs.values()]) if (leg !== undefined) leg.terms.suspended = true;
    this.giveBackQuota();
    this.stopWatching();
  }
}
