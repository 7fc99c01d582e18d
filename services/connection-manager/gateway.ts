import { Router } from "../../client/router.js";
import type { TransactionId } from "../../gen/relais/internal/v1/journal.js";
import type { ShardReply, Unsubscribe } from "../../gen/relais/internal/v1/requests.js";
import type { LaneTicket, Placement, Sent, Settle } from "../../gen/relais/v1/broker.js";
import { ErrorCode } from "../../gen/relais/v1/errors.js";
import type { ConnectorStatus } from "../../gen/relais/v1/operations.js";
import type { Run } from "../../gen/relais/v1/run.js";
import type { ClusterView } from "../../lib/coordination/cluster-view.js";
import { asRelaisError, RelaisError, toFailure } from "../../lib/errors/relais-error.js";
import type { Timer } from "../../lib/host/clock.js";
import { type Host, randomId } from "../../lib/host/host.js";
import { type Address, formatAddress, parseAddress } from "../../lib/message/address.js";
import { KiB, MiB, prefetchMax, timeoutMsDefault } from "../../lib/message/limits.js";
import { byteLength, joined } from "../../lib/message/opaque.js";
import { settledOn } from "../../lib/routing/layout.js";
import { ShardLink } from "../../lib/routing/shard-link.js";
import { isTracing } from "../../lib/telemetry/trace-api.js";
import { stopTraceSdk } from "../../lib/telemetry/trace-sdk.js";
import type { Done } from "../../lib/wire/request-table.js";
import type { AccessSettings } from "./access/gatekeeper.js";
import { Gatekeeper } from "./access/gatekeeper.js";
import { Pass } from "./access/pass.js";
import { Backlogs } from "./backlogs.js";
import type { Asker } from "./catalog.js";
import { Catalog, type Route } from "./catalog.js";
import { type CheckedBatch, checkBatch, countMessages, type Stamper, tooMany } from "./check-batch.js";
import { Guests } from "./guests.js";
import { Lookout } from "./lookout.js";
import { place } from "./placements.js";
import { traceStore } from "./tracing.js";
import { Uploads } from "./uploads.js";
import { WindowPool } from "./window-pool.js";

const tickMs = 100;
/** How long clients are given to leave when it stops. */
export const drainMsMax = 2000;
const intakeBytesMax = 256 * MiB;
/** More on its way to a shard makes it no faster, and every other request waits behind it. */
const storingBytesMax = 32 * MiB;
const lightClientBytesMax = 64 * KiB;

export interface Outgoing {
  readonly batch: CheckedBatch;
  readonly sender?: { readonly connectionId: string; readonly clientId: string };
  readonly transaction?: TransactionId;
}

export interface GatewaySettings extends AccessSettings {
  readonly name?: string;
  readonly zone?: string;
}

/** The cluster, as every protocol of a connection manager uses it. It keeps nothing that must survive. */
export class Gateway {
  readonly catalog: Catalog;
  readonly gatekeeper: Gatekeeper;
  readonly name: string;
  readonly zone: string;
  readonly guests = new Guests();
  readonly deliveryWindows = new WindowPool();
  readonly receiveWindows = new WindowPool();
  readonly uploads = new Uploads(() => this.intakeFull);
  readonly backlogs = new Backlogs(
    (isCongested) => {
      for (const link of this.links.values()) link.setCongested(isCongested);
    },
    (count) => this.host.log.warn({ count }, "connections that had stopped reading were dropped, to free memory"),
  );
  /** Messages, by their answer. One that its client sends again counts again. */
  readonly sendCounts = { confirmed: 0, refused: 0, unknown: 0 };
  /** Set in a process that runs connectors. */
  reportConnectors: () => ConnectorStatus[] = () => [];
  /** Set once metrics are asked for. */
  onConfirm: ((elapsedMs: number) => void) | undefined;
  /** What has been read from all clients and not yet answered. */
  intakeBytes = 0;
  /** Called on each tick, with the time since the last. */
  readonly tickers = new Set<(elapsedMs: number) => void>();
  private readonly links = new Map<number, ShardLink>();
  /** Of the messages that each shard has not answered for. */
  private readonly storingBytes = new Map<ShardLink, number>();
  /** For producers that hold no lane of their own. */
  private readonly router: Router;
  private readonly stamper: Stamper;
  private readonly ticker: Timer;

  constructor(
    readonly host: Host,
    readonly view: ClusterView,
    { name = "", zone = "", ...access }: GatewaySettings = {},
  ) {
    this.name = name;
    this.zone = zone;
    this.gatekeeper = new Gatekeeper(host, view, access);
    this.catalog = new Catalog(host, view);
    const idPrefix = `ID:${randomId(host)}-`;
    const caller = { connectionId: idPrefix, zone, timeoutMs: timeoutMsDefault, pass: Pass.trusted() };
    this.router = new Router({
      route: (root, previous, done) =>
        void place(this, parseAddress(root), previous, caller).then(
          (found) => done(undefined, found),
          (error) => done(asRelaisError(error)),
        ),
      openLane: (shard, done) => this.openLane(shard, caller, done),
      closeLane: (shard, id, done) =>
        this.linkTo(shard).request({ $case: "closeLane", value: id }, timeoutMsDefault, () => done()),
    });
    let serial = 0;
    this.stamper = { nextId: () => idPrefix + ++serial, nowMs: () => host.clock.nowMs() };
    for (const shard of view.shardIds()) this.linkTo(shard);
    view.onChange((table, name) => table === "shards" && this.linkTo(Number(name)).onRecordChange());
    const lookout = new Lookout(view, this.links, () => this.sendGuestsAway());
    this.ticker = host.clock.every(tickMs, () => {
      lookout.tick(tickMs);
      for (const link of this.links.values()) link.tick(tickMs);
      this.deliveryWindows.tick(tickMs);
      this.receiveWindows.tick(tickMs);
      this.backlogs.tick(tickMs);
      this.uploads.tick(tickMs);
      for (const ticker of this.tickers) ticker(tickMs);
    });
  }

  /** Whether it has the cluster's records. It can then serve without etcd. */
  get ready(): boolean {
    return this.view.clusterId !== undefined && this.links.size > 0;
  }

  get intakeFull(): boolean {
    return this.intakeBytes >= intakeBytesMax;
  }

  get allShardsServe(): boolean {
    return this.ready && Array.from(this.links.values()).every(({ hindrance }) => hindrance === "");
  }

  get clusterId(): string {
    this.checkReady();
    return this.view.clusterId as string;
  }

  /** Whether a client with so much unanswered must wait. One with nothing is always read, so only those who crowd wait. */
  isCrowdedBy(pendingBytes: number): boolean {
    if (pendingBytes > 0 && this.intakeFull) return true;
    if (pendingBytes <= lightClientBytesMax) return false;
    // What waits for a shard that is away is in nobody's way.
    for (const [{ hindrance }, bytes] of this.storingBytes)
      if (bytes >= storingBytesMax && hindrance === "") return true;
    return false;
  }

  linkTo(shard: number): ShardLink {
    const known = this.links.get(shard);
    if (known !== undefined) return known;
    const link = new ShardLink(this.host, this.view, shard);
    link.onSurvey = (survey) =>
      survey.connectors
        ? { connections: [], total: 0, connectors: this.reportConnectors() }
        : { ...this.guests.answer(survey), connectors: [] };
    this.links.set(shard, link);
    return link;
  }

  /** For a shard that a client names. */
  knownLink(shard: number): ShardLink {
    const link = this.links.get(shard);
    if (link === undefined) throw new RelaisError("NOT_FOUND", `Cluster ${this.clusterId} has no shard ${shard}.`);
    return link;
  }

  /** With `isAllOrNone`, a batch that has a refusal does not count against the send rate. */
  check(bytes: Buffer, { usages }: Pass, isAllOrNone = false): CheckedBatch {
    let allowance = tooMany;
    for (const usage of usages) {
      const count = usage.sendAllowance(this.host.clock.steadyMs());
      if (count < allowance.count) allowance = { count, refusal: () => usage.sendRefusal() };
    }
    const batch = checkBatch(bytes, this.stamper, allowance);
    if (!isAllOrNone || batch.refusal === undefined) for (const usage of usages) usage.spend(batch.sizes.length);
    return batch;
  }

  /** For a producer without a lane. Unless it names a placement, it does not notice when the destination moves. */
  send(route: Route, outgoing: Outgoing, placement: Placement | undefined, timeoutMs: number, done: Done<Sent>): void {
    const bytes = byteLength(outgoing.batch.bodies);
    const transmit = (taken: Placement, ticket: LaneTicket, sent: Done<Sent>): void => {
      const latest = this.catalog.known(route.address);
      // Without a definition that is as new as the placement, the shard must judge by its own, which deleted it.
      this.store(
        latest ?? route,
        outgoing,
        latest ? taken : { ...taken, version: 0 },
        ticket,
        { timeoutMs, user: undefined },
        sent,
      );
    };
    if (placement === undefined) this.router.push(route.target.root, { bytes, transmit, done });
    else
      this.router
        .laneTo(placement.shard)
        .push({ bytes, transmit: (ticket, sent) => transmit(placement, ticket, sent), done });
  }

  /** The route must be at least as new as the placement. */
  store(
    route: Route,
    outgoing: Outgoing,
    placement: Placement,
    ticket: LaneTicket,
    { timeoutMs, user }: { timeoutMs: number; user: string | undefined },
    done: Done<Sent>,
  ): void {
    const { bodies, sizes, terms, refusal, rest } = outgoing.batch;
    const { connectionId = "", clientId = "" } = route.address.kind === "topic" ? (outgoing.sender ?? {}) : {};
    const store = {
      target: route.target,
      ticket,
      sizes,
      terms,
      refusal: refusal && toFailure(refusal),
      transaction: outgoing.transaction,
      connectionId,
      clientId,
      routeVersion: placement.version,
    };
    const guard = user ? { user, consume: [], administer: [] } : undefined;
    const { onConfirm, sendCounts } = this;
    const startMs = onConfirm && performance.now();
    const endSpans = isTracing()
      ? traceStore(joined(bodies), formatAddress(route.address), placement.shard, outgoing.transaction !== undefined)
      : undefined;
    const [link, bytes] = [this.linkTo(placement.shard), byteLength(bodies)];
    this.countStoring(link, bytes);
    const onAnswer: Done<ShardReply["result"]> = (error, result) => {
      this.countStoring(link, -bytes);
      const sent = result?.value as Sent | undefined;
      // A repeat that the send rate has cut short had been stored whole.
      if (rest !== undefined && sent !== undefined && sent.refusal === undefined) sent.stored += countMessages(rest);
      const stored = sent?.stored ?? 0;
      sendCounts.confirmed += stored;
      // After a move the client sends them elsewhere, and its app sees nothing.
      if (error?.code !== "MOVED" && sent?.refusal?.code !== ErrorCode.MOVED)
        sendCounts[error?.outcome ?? "refused"] += Math.max(
          sizes.length - stored,
          Number(Boolean(error ?? sent?.refusal)),
        );
      onConfirm?.(performance.now() - (startMs as number));
      endSpans?.(error, sent);
      done(error, sent);
    };
    link.request({ $case: "store", value: store, guard }, timeoutMs, onAnswer, bodies);
  }

  openLane(shard: number, { pass: { guard }, timeoutMs }: Asker, done: Done<number>): void {
    this.knownLink(shard).request({ $case: "openLane", value: {}, guard }, timeoutMs, (error, result) => {
      done(error, result?.value as number);
    });
  }

  settle(
    verdict: "ack" | "nack" | "begin",
    settle: Settle,
    { pass: { guard }, timeoutMs }: Asker,
    done: Done<void>,
  ): void {
    if (settle.queue === undefined) throw new RelaisError("INVALID_ARGUMENT", `The ${verdict} names no queue.`);
    checkRuns(settle.runs);
    this.knownLink(settle.queue.shard).request({ $case: verdict, value: settle, guard }, timeoutMs, (error) =>
      done(error),
    );
  }

  /** Finds a destination or a durable subscription that exists. */
  async locate(address: Address, timeoutMs: number): Promise<Route> {
    if (address.kind !== "subscription") return this.catalog.find(address);
    const target = { address: formatAddress(address), root: "", version: 0, definition: new Uint8Array(0) };
    const shard = await this.search((link) =>
      link.tell({ $case: "show", value: target }, timeoutMs).then(() => link.shard),
    );
    return { address, layout: settledOn([shard]), target };
  }

  /** Asks every shard, and gives the first answer. It fails as NOT_FOUND only if all of them do. */
  search<Found>(ask: (link: ShardLink) => Promise<Found>): Promise<Found> {
    return Promise.any(this.allLinks().map(ask)).catch(({ errors }: AggregateError) => {
      throw errors.find(({ code }) => code !== "NOT_FOUND") ?? errors[0];
    });
  }

  allLinks(): ShardLink[] {
    this.checkReady();
    return Array.from(this.links.values()).sort((left, right) => left.shard - right.shard);
  }

  /** Returns whether there was such a subscription on any shard but those that are spared. */
  async unsubscribe(
    value: Unsubscribe,
    { pass: { guard }, timeoutMs }: Asker,
    spared: readonly number[] = [],
  ): Promise<boolean> {
    const removals = this.allLinks()
      .filter(({ shard }) => !spared.includes(shard))
      .map((link) => link.tell({ $case: "unsubscribe", value, guard }, timeoutMs).then(() => true, unlessNotFound));
    return (await Promise.all(removals)).includes(true);
  }

  /** Resolves once its last spans are exported. An SDK that an embedding app has registered is left alone. */
  async close(): Promise<void> {
    this.ticker.cancel();
    this.gatekeeper.close();
    for (const link of this.links.values()) link.close(stopping());
    await stopTraceSdk();
  }

  private sendGuestsAway(): void {
    if (this.guests.size === 0) return;
    this.host.log.warn({ connections: this.guests.size }, "cut off from the cluster: sending clients away");
    const cause = new RelaisError("UNAVAILABLE", "The connection manager is cut off from every shard.", "unknown");
    for (const guest of this.guests) guest.sendAway(cause);
  }

  private countStoring(link: ShardLink, bytes: number): void {
    this.storingBytes.set(link, (this.storingBytes.get(link) ?? 0) + bytes);
  }

  private checkReady(): void {
    if (!this.ready)
      throw new RelaisError("UNAVAILABLE", "This connection manager has not found a cluster in etcd yet.");
    this.view.checkFormat();
  }
}

export function stopping(): RelaisError {
  return new RelaisError("UNAVAILABLE", "The connection manager is stopping.");
}

/** A shard visits every message that is named, so their number is bounded by what a consumer can hold. */
export function checkRuns(runs: readonly Run[]): void {
  if (runs.reduce((sum, { count }) => sum + Math.max(count, 1), 0) <= prefetchMax) return;
  throw new RelaisError("INVALID_ARGUMENT", `One command may name at most ${prefetchMax} messages.`);
}

export function unlessNotFound(error: RelaisError): undefined {
  if (error.code !== "NOT_FOUND") throw error;
  return undefined;
}
