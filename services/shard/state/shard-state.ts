import type {
  Dedup,
  Definition,
  Inlet,
  Interest,
  Messages,
  QueueCreated,
  Record,
} from "../../../gen/relais/internal/v1/journal.js";
import { Schedule } from "../../../lib/collections/schedule.js";
import { assert } from "../../../lib/errors/assert.js";
import { withoutDeadLetterSuffix } from "../../../lib/message/address.js";
import { type Chunk, locked } from "./chunk.js";
import { Destination } from "./destination.js";
import { LaneState } from "./lane-state.js";
import {
  applyFailed,
  applyRelocated,
  applyStored,
  applySuspected,
  applyTransferred,
  countDeliveries,
} from "./message-records.js";
import { Queue, type QueueContext, type SlotVisitor } from "./queue.js";
import { TransactionTable } from "./transaction-table.js";

export function inletKey({ shard, queueId }: Pick<Inlet, "shard" | "queueId">): string {
  return `${shard} ${queueId}`;
}

/** The state that all replicas share: a function of the log, changed only by `apply`. */
export class ShardState implements QueueContext {
  /** A deleted one stays, so that an older definition cannot bring it back. */
  readonly destinations = new Map<string, Destination>();
  readonly queues = new Map<number, Queue>();
  readonly queuesByAddress = new Map<string, Queue>();
  readonly subscriptions = new Set<Queue>();
  readonly outboxes = new Set<Queue>();
  readonly lanes = new Map<number, LaneState>();
  /** For dead letters and moved messages. */
  readonly inlets = new Map<string, Inlet>();
  /** The connection that has each client id. */
  readonly clientIds = new Map<string, string>();
  /** What each connection has. */
  readonly possessions = new Map<string, { clientId?: string; temporaries: Set<Destination> }>();
  readonly transactions = new TransactionTable(this);
  readonly schedule = new Schedule<Chunk>();
  nextLane = 1;
  nextQueueId = 1;
  /** A message that several subscriptions have counts for each. */
  liveBytes = 0;

  /** About how much memory its messages and dedup ids take. */
  get footprint(): number {
    let bytes = 0;
    for (const { footprint } of this.queues.values()) bytes += footprint;
    for (const { dedup } of this.destinations.values()) bytes += dedup?.footprint ?? 0;
    return bytes;
  }

  /** `position` is that of the record's entry. */
  apply({ kind }: Record, position: number): void {
    assert(kind !== undefined, `the entry at ${position} has a record of no known kind`);
    switch (kind.$case) {
      case "stored":
        applyStored(this, kind.value, position);
        break;
      case "delivered":
        countDeliveries(this, kind.value, 1);
        break;
      case "returnedUnseen":
        countDeliveries(this, kind.value, -1);
        break;
      case "acked":
        this.visit(kind.value, removeIfDelivered);
        break;
      case "dropped":
        this.visit(kind.value, (chunk, slot) => chunk.queue.remove(chunk, slot));
        break;
      case "relocated":
        applyRelocated(this, kind.value, position);
        break;
      case "failed":
        applyFailed(this, kind.value);
        break;
      case "suspected":
        applySuspected(this, kind.value);
        break;
      case "begun":
        this.visit(kind.value, (chunk, slot) => chunk.set("begun", slot, 1));
        break;
      case "selectorChanged":
        this.queue(kind.value.queueId).setSelector(kind.value.selector);
        break;
      case "transferred":
        applyTransferred(this, kind.value);
        break;
      case "laneOpened":
        this.lanes.set(kind.value.id, new LaneState(kind.value.user));
        this.nextLane = kind.value.id + 1;
        break;
      case "laneClosed":
        this.lanes.delete(kind.value);
        break;
      case "laneAdvanced":
        (this.lanes.get(kind.value.lane) as LaneState).advance(kind.value);
        break;
      case "defined":
        this.define(kind.value);
        break;
      case "queueCreated":
        this.createQueue(kind.value);
        break;
      case "queueDeleted":
        this.deleteQueue(this.queue(kind.value));
        break;
      case "queueNoted":
        this.queue(kind.value.id).noted = kind.value;
        break;
      case "inletAdvanced":
        this.advanceInlet(kind.value);
        break;
      case "rosterChanged":
        this.destinations.get(kind.value.destination)?.enrol(kind.value);
        break;
      case "idsInherited":
        this.remember(kind.value, () => true);
        break;
      case "clientIdClaimed":
        this.claim(kind.value.clientId, kind.value.owner);
        break;
      case "ownerLeft":
        this.dispossess(kind.value);
        break;
      case "prepared":
        this.transactions.prepare(kind.value);
        break;
      case "concluded":
        this.transactions.conclude(kind.value);
        break;
      case "forgotten":
        this.transactions.forget(kind.value);
        break;
      case "aged":
        this.transactions.age(kind.value);
        for (const destination of this.destinations.values()) destination.age(kind.value);
        break;
    }
  }

  queue(id: number): Queue {
    const queue = this.queues.get(id);
    if (queue === undefined) assert(false, `a record names queue ${id}, which does not exist`);
    return queue;
  }

  /** That of a subscription, for its dead letters too. */
  interestOf({ address }: Queue): Interest | undefined {
    return this.queuesByAddress.get(withoutDeadLetterSuffix(address))?.interest;
  }

  visit({ queueId, spans }: Messages, visitor: SlotVisitor): void {
    this.queue(queueId).visit(spans, visitor);
  }

  define(definition: Definition): void {
    const before = this.destinations.get(definition.address);
    if (before?.definition.generation === definition.generation) {
      before.redefine(definition);
      return;
    }
    if (before !== undefined) this.deleteDestination(before);
    if (definition.deleted && before?.definition.owner) return;
    const destination = new Destination(definition);
    this.destinations.set(definition.address, destination);
    if (definition.owner !== "") this.possessionsOf(definition.owner).temporaries.add(destination);
  }

  createQueue(created: QueueCreated, nextSequence = 0): Queue {
    const queue = new Queue(created, this.destinations.get(created.destination) as Destination, this, nextSequence);
    this.nextQueueId = Math.max(this.nextQueueId, created.id + 1);
    this.queues.set(queue.id, queue);
    this.queuesByAddress.set(queue.address, queue);
    if (queue.interest !== undefined) this.subscriptions.add(queue);
    if (queue.outbox !== undefined) this.outboxes.add(queue);
    queue.destination.add(queue);
    return queue;
  }

  inletsOf(destination: string): Map<string, Inlet> {
    return this.destinations.get(destination)?.inlets ?? this.inlets;
  }

  advanceInlet(inlet: Inlet): void {
    this.inletsOf(inlet.destination).set(inletKey(inlet), inlet);
  }

  remember({ destination, ids, atMs }: Dedup, isDormant: (index: number) => boolean): void {
    for (const [index, id] of ids.entries())
      this.destinations.get(destination)?.remember(id, atMs[index] as number, isDormant(index));
  }

  claim(clientId: string, owner: string): void {
    const before = this.possessions.get(this.clientIds.get(clientId) ?? "");
    if (before !== undefined) before.clientId = undefined;
    const possessions = this.possessionsOf(owner);
    this.clientIds.delete(possessions.clientId ?? "");
    this.clientIds.set(clientId, owner);
    possessions.clientId = clientId;
  }

  private possessionsOf(owner: string): { clientId?: string; temporaries: Set<Destination> } {
    const possessions = this.possessions.get(owner) ?? { temporaries: new Set() };
    this.possessions.set(owner, possessions);
    return possessions;
  }

  private dispossess(owner: string): void {
    const { clientId = "", temporaries = [] } = this.possessions.get(owner) ?? {};
    this.clientIds.delete(clientId);
    for (const destination of temporaries) this.deleteDestination(destination);
    this.possessions.delete(owner);
  }

  private deleteDestination(destination: Destination): void {
    for (const queue of destination.queues) this.deleteQueue(queue);
    this.destinations.delete(destination.definition.address);
    this.possessions.get(destination.definition.owner)?.temporaries.delete(destination);
  }

  private deleteQueue(queue: Queue): void {
    queue.destroy();
    queue.destination.delete(queue);
    this.queues.delete(queue.id);
    this.queuesByAddress.delete(queue.address);
    this.subscriptions.delete(queue);
    this.outboxes.delete(queue);
  }
}

function removeIfDelivered(chunk: Chunk, slot: number): void {
  if (chunk.deliveryCounts[slot] !== 0 && chunk.states[slot] !== locked) chunk.queue.remove(chunk, slot);
}
