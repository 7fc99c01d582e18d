import type { BusFrame } from "../../../gen/relais/internal/v1/bus.js";
import type { Dedup } from "../../../gen/relais/internal/v1/journal.js";
import {
  Parting,
  type Release,
  type ShardRequest,
  type Subscribe,
  type Target,
} from "../../../gen/relais/internal/v1/requests.js";
import type { BrowseRequest } from "../../../gen/relais/v1/admin.js";
import type { Settle } from "../../../gen/relais/v1/broker.js";
import { RelaisError, toFailure } from "../../../lib/errors/relais-error.js";
import { isTemporary } from "../../../lib/message/address.js";
import type { Chunk } from "../state/chunk.js";
import type { Queue } from "../state/queue.js";
import type { ShardState } from "../state/shard-state.js";
import { Ageing } from "./ageing.js";
import { authorize } from "./authorize.js";
import { Destinations } from "./destinations.js";
import { Dispatcher } from "./dispatcher.js";
import { examine } from "./examination.js";
import { closeLane, forgetIdleLanes, openLane } from "./lanes.js";
import { Inlets } from "./members/inlets.js";
import { Members } from "./members/members.js";
import { enrol } from "./members/rosters.js";
import { Presences } from "./presences.js";
import { Publisher } from "./publisher.js";
import { afterGroupsArrive, restoreProgress, restoreStep } from "./restore.js";
import { gatherStats } from "./stats.js";
import type { Respond, Result, Step } from "./step.js";
import { Subscriptions } from "./subscriptions.js";
import { wakeMessages } from "./timers.js";
import { Transactions } from "./transactions.js";
import { browse, sift } from "./walks.js";

const sweepMs = 1000;
const sweepsPerCleaning = 60;
const statsRowsMax = 5000;
/** In place of a result: the request is answered through its `respond`. */
const later = Symbol("later");

/** An old message, read back so that it can be written anew. */
export interface Straggler {
  readonly chunk: Chunk;
  readonly slot: number;
  readonly position: number;
  readonly bytes: Uint8Array;
}

/** The primary's decisions. It has no I/O, clock or randomness: each call fills a `Step` with records and outputs. */
export class Engine {
  readonly dispatcher: Dispatcher;
  readonly destinations: Destinations;
  readonly publisher: Publisher;
  private readonly subscriptions: Subscriptions;
  private readonly transactions: Transactions;
  private readonly presences: Presences;
  private readonly members: Members;
  private readonly inlets: Inlets;
  private readonly ageing = new Ageing();
  private sweptAtMs = 0;
  private sweeps = 0;

  constructor(
    private readonly state: ShardState,
    steadyMs: number,
  ) {
    this.dispatcher = new Dispatcher(steadyMs);
    this.members = new Members(this.dispatcher);
    this.destinations = new Destinations(this.dispatcher, (...change) => this.members.onDefined(...change));
    this.subscriptions = new Subscriptions(this.dispatcher, this.destinations, (queue) =>
      this.members.rosters.announce(queue),
    );
    this.publisher = new Publisher(this.destinations, this.subscriptions, this.members);
    this.inlets = new Inlets(this.destinations, this.publisher);
    this.transactions = new Transactions((...revealed) => this.publisher.onRevealed(...revealed));
    this.presences = new Presences(this.dispatcher, this.destinations, this.transactions);
  }

  /** How long it is until `finish` has work by either clock. */
  idleMs(nowMs: number, steadyMs: number): number {
    return Math.min(
      this.state.schedule.nextAtMs - nowMs,
      this.dispatcher.timedHolds.nextAtMs - steadyMs,
      this.members.sharing.schedule.nextAtMs - steadyMs,
    );
  }

  /** Whether `finish` has left some undone. */
  get hasWork(): boolean {
    return this.dispatcher.hasWork || this.members.mover.pending.size > 0;
  }

  /** Call it before anything else. */
  begin(step: Step): void {
    this.members.begin(step);
  }

  receive(step: Step, frame: BusFrame, attachment: Buffer): void {
    this.members.onFrame(step, frame, (parcel) => this.inlets.take(step, frame.shard, parcel, attachment));
  }

  handle(step: Step, client: number, request: ShardRequest, attachment: Buffer): void {
    const respond: Respond = (when, result, extents) => {
      if (request.id !== 0) when.output(client, { $case: "reply", value: { requestId: request.id, result } }, extents);
    };
    try {
      authorize(step, request);
      const result = this.execute(step, client, request, attachment, respond);
      if (result !== later) respond(step, result);
    } catch (error) {
      if (!(error instanceof RelaisError)) throw error;
      respond(step, { $case: "failure", value: toFailure(error) });
    }
  }

  closeClient(step: Step, client: number): void {
    this.dispatcher.closeClient(step, client);
    this.presences.closeClient(step, client);
  }

  /** Call it about ten times a second. */
  tick(step: Step): void {
    this.dispatcher.tick(step);
    this.members.tick(step);
    if (step.steadyMs - this.sweptAtMs < sweepMs) return;
    this.sweptAtMs = step.steadyMs;
    this.subscriptions.sweep(step);
    this.presences.sweep(step);
    this.transactions.sweep(step);
    if (this.sweeps++ % sweepsPerCleaning !== 0) return;
    forgetIdleLanes(step);
    this.ageing.sweep(step);
  }

  /** Ends a step with what the clock has made due, and with the deliveries that the budget allows. */
  finish(step: Step, budgetBytes: number): void {
    this.dispatcher.endTimedHolds(step);
    wakeMessages(step);
    this.members.mover.advance(step);
    this.dispatcher.dispatch(step, budgetBytes);
    this.members.finish(step);
  }

  /** Writes messages anew, unless they went or moved while they were being read. */
  relocate(step: Step, stragglers: readonly Straggler[]): void {
    const byQueue = new Map<Queue, Straggler[]>();
    for (const straggler of stragglers) {
      const { chunk, slot, position } = straggler;
      if (chunk.sizes[slot] === 0 || chunk.positions[slot] !== position) continue;
      if (byQueue.get(chunk.queue)?.push(straggler) === undefined) byQueue.set(chunk.queue, [straggler]);
    }
    for (const [queue, moving] of byQueue) {
      const { offset } = step;
      for (const { bytes } of moving) step.addBody(bytes);
      const sequences = moving.map(({ chunk, slot }) => chunk.firstSequence + slot);
      step.record({ $case: "relocated", value: { queueId: queue.id, offset, sequences } });
    }
  }

  private execute(
    step: Step,
    client: number,
    { kind, guard }: ShardRequest,
    attachment: Buffer,
    respond: Respond,
  ): Result | typeof later {
    const { dispatcher, destinations, transactions } = this;
    switch (kind?.$case) {
      case "store":
        return { $case: "sent", value: this.publisher.store(step, kind.value, attachment) };
      case "attach": {
        const queue = this.subscriptions.attach(step, client, kind.value);
        const result: Result = { $case: "id", value: queue.id };
        // A subscription is confirmed only once every member feeds it.
        if (kind.value.queueId !== 0) return result;
        this.members.rosters.whenKnown(step, queue, (when) => respond(when, result));
        return later;
      }
      case "checkMove":
        return { $case: "progress", value: this.members.mover.progress(step, destinations.open(step, kind.value)) };
      case "release":
        return this.release(step, client, kind.value, respond);
      case "flush": {
        const consumer = dispatcher.find(client, kind.value);
        consumer?.audience.whenOffered(consumer, (when) => respond(when, undefined));
        return consumer && later;
      }
      case "openLane":
        return { $case: "id", value: openLane(step, guard?.user ?? "") };
      case "show":
        wakeMessages(step);
        return { $case: "show", value: destinations.show(step, kind.value) };
      case "stats":
        gatherStats(step, kind.value, (when, rows) => {
          const queues = rows.filter(({ address }) => !isTemporary(address)).slice(0, statsRowsMax);
          const { shard, nowMs, surroundings } = step;
          respond(when, { $case: "stats", value: { shard, nowMs, epoch: surroundings.epoch, queues } });
        });
        return later;
      case "examine": {
        wakeMessages(step);
        const parts = destinations.partsOf(step, kind.value);
        return { $case: "examination", value: examine(step, parts, this.publisher.refusal?.message) };
      }
      case "prepare":
        return { $case: "verdict", value: transactions.prepare(step, kind.value) };
      case "conclude":
        return { $case: "verdict", value: transactions.conclude(step, kind.value) };
      case "findBranches":
        return { $case: "branches", value: transactions.findBranches(step, kind.value) };
      case "browse":
        browse(
          step,
          destinations.queue(step, kind.value.target as Target),
          kind.value.request as BrowseRequest,
          respond,
        );
        return later;
      case "sift":
        sift(step, destinations.queue(step, kind.value.target as Target), kind.value, this.members.forwarder, respond);
        return later;
      case "restoreQuery":
        return { $case: "restored", value: restoreProgress(step, kind.value) };
      case "restoreSubscription": {
        const queue = this.subscriptions.subscribe(
          step,
          kind.value.target as Target,
          kind.value.subscribe as Subscribe,
          "",
        );
        this.members.rosters.whenKnown(step, queue, (when) => respond(when, undefined));
        return later;
      }
      case "restoreStep": {
        const queue = restoreStep(step, destinations, this.publisher, kind.value, attachment);
        if (queue !== undefined) this.members.sharing.of(queue.destination)?.touch();
        afterGroupsArrive(step, queue, this.members.forwarder, (when) => respond(when, undefined));
        return later;
      }
      case "ack":
      case "nack":
        this.settle(step, kind.$case, kind.value);
        break;
      case "begin":
        dispatcher.begin(step, this.state.queues.get(kind.value.queue?.id ?? 0), kind.value);
        break;
      case "grant": {
        const consumer = dispatcher.find(client, kind.value.handle);
        if (consumer !== undefined) dispatcher.grant(consumer, kind.value);
        break;
      }
      case "congested":
        dispatcher.setRoute(client, "isCongested", kind.value);
        break;
      case "enrol":
        enrol(step, destinations.open(step, kind.value.target as Target), kind.value, this.subscriptions);
        break;
      case "inherit":
        if (destinations.open(step, kind.value.target as Target).spread?.next.length)
          step.record({ $case: "idsInherited", value: kind.value.ids as Dedup });
        break;
      case "closeLane":
        closeLane(step, kind.value);
        break;
      case "define":
        destinations.define(step, kind.value);
        break;
      case "unsubscribe":
        this.subscriptions.unsubscribe(step, kind.value);
        break;
      case "present":
        this.presences.arrive(step, client, kind.value);
        break;
      case "absent":
        this.presences.depart(step, kind.value);
        break;
      case "forget":
        transactions.forget(step, kind.value);
        break;
      default:
        throw new RelaisError("UNSUPPORTED", "The shard does not know this request.");
    }
    return undefined;
  }

  private settle(step: Step, verdict: "ack" | "nack", settle: Settle): void {
    const id = settle.queue?.id ?? 0;
    if (id === 0 || id >= this.state.nextQueueId)
      throw new RelaisError("NOT_FOUND", `The shard has no queue with the id ${id}.`);
    // The messages of a deleted queue are as gone as an ack would make them.
    const queue = this.state.queues.get(id);
    if (queue === undefined || queue.outbox !== undefined) return;
    if (verdict === "ack") step.record({ $case: "acked", value: { queueId: id, spans: settle.runs } });
    else this.dispatcher.nack(step, queue, settle);
  }

  private release(
    step: Step,
    client: number,
    { handle, parting, ...held }: Release,
    respond: Respond,
  ): Result | typeof later {
    const consumer = this.dispatcher.find(client, handle);
    if (consumer === undefined) return undefined;
    const part = (when: Step): void => {
      // A timed hold keeps what it was given, unless that has reached nobody.
      if (this.dispatcher.find(client, handle) !== undefined && (!consumer.isOnTimedHold || held.seen !== undefined)) {
        this.dispatcher.release(when, consumer, parting, held);
        this.subscriptions.review(when, consumer.queue, parting);
      }
      respond(when, undefined);
    };
    // A receive that does not wait must still get a message that is there, however long its selector takes to find it.
    if (consumer.terms.holdMs > 0 && parting === Parting.CLOSE) consumer.audience.whenOffered(consumer, part);
    else part(step);
    return later;
  }
}
