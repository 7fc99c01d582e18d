import type { Parcel, ParcelReceipt } from "../../../../gen/relais/internal/v1/bus.js";
import type { Envelope, Outbox, Place } from "../../../../gen/relais/internal/v1/journal.js";
import { Cargo, Closure } from "../../../../gen/relais/internal/v1/journal.js";
import { Fifo } from "../../../../lib/collections/fifo.js";
import { sumOf } from "../../../../lib/collections/sum.js";
import { KiB, MiB } from "../../../../lib/message/limits.js";
import { envelopeOf } from "../../state/message-records.js";
import type { Queue } from "../../state/queue.js";
import { Slice, sliceMessagesMax } from "../slice.js";
import type { Step } from "../step.js";
import { newestDefinition, rootOfQueue, transfer } from "../transfer.js";
import type { Peer, Peers } from "./peers.js";

/** Small enough that the target stores one parcel while the next is on its way. */
const parcelBytesMax = 512 * KiB;
/** For all outboxes to one shard. NATS cuts off a reader that falls 64 MiB behind. */
const windowBytes = 8 * MiB;
const receiptMsMax = 1000;
const withheldRetryMs = 200;

/** An outbox that has messages. */
interface Pump {
  readonly outbox: Queue;
  readonly peer: Peer;
  /** It asks how far the target is after any doubt, rather than send again what may have arrived. */
  state: "streaming" | "doubting" | "asking" | "waiting" | "closed";
  round: number;
  /** The next sequence to send. */
  next: number;
  readonly unconfirmed: Fifo<{ end: number; bytes: number }>;
  /** When it gives up waiting. */
  patientUntilMs: number;
  isWithheld: boolean;
  closure: Pick<ParcelReceipt, "closure" | "version"> | undefined;
  readonly waiters: { end: number; action: (step: Step) => void }[];
}

/** Empties outboxes into other shards, in order. A message leaves its outbox once the target has committed it. */
export class Forwarder {
  private readonly pumps = new Map<number, Pump>();
  /** By shard: those that may have something to send. */
  private readonly stirred = new Map<Peer, Set<Pump>>();
  private rounds = 0;

  constructor(
    private readonly peers: Peers,
    private readonly onRoom: (step: Step, outbox: Queue) => void,
  ) {}

  /** Runs the action once all that is in the outbox now has left it. */
  afterArrival(step: Step, outbox: Queue, action: (step: Step) => void): void {
    this.pumpOf(step, outbox).waiters.push({ end: outbox.nextSequence, action });
  }

  /** Whether its target is there, and has room. */
  isFlowing(step: Step, outbox: Queue): boolean {
    const pump = this.pumps.get(outbox.id);
    return pump === undefined || (pump.peer.isReachable(step) && !pump.isWithheld);
  }

  pump(step: Step): void {
    for (const outbox of step.loaded) if (outbox.size > 0) this.stir(this.pumpOf(step, outbox));
    for (const [peer, pumps] of this.stirred) {
      if (!peer.isReachable(step)) continue;
      // Outboxes take turns, a parcel each.
      for (const pump of pumps) {
        if (peer.unconfirmedBytes >= windowBytes) break;
        pumps.delete(pump);
        if (this.send(step, pump)) pumps.add(pump);
      }
      if (pumps.size === 0) this.stirred.delete(peer);
    }
  }

  tick(step: Step): void {
    for (const pump of this.pumps.values()) {
      if (!step.state.outboxes.has(pump.outbox)) this.finish(step, pump);
      else if (pump.state === "closed") this.divert(step, pump);
      else if (pump.state !== "doubting" && step.steadyMs >= pump.patientUntilMs) this.doubt(pump);
    }
  }

  onNewPrimary(peer: Peer): void {
    for (const pump of this.pumps.values()) if (pump.peer === peer && pump.state !== "closed") this.doubt(pump);
  }

  /** Any receipt is true, however late it comes. Only one of the current round says what to do next. */
  onReceipt(step: Step, peer: Peer, receipt: ParcelReceipt): void {
    const pump = this.pumps.get(receipt.outboxId);
    if (pump?.peer !== peer || pump.state === "closed" || !step.state.outboxes.has(pump.outbox)) return;
    this.confirm(step, pump, Math.min(receipt.nextSequence, pump.outbox.nextSequence));
    if (pump.outbox.size === 0) this.finish(step, pump);
    else if (receipt.closure !== Closure.UNSPECIFIED) {
      this.goBack(pump, "closed");
      pump.closure = receipt;
      this.divert(step, pump);
    } else if (receipt.round !== pump.round) return;
    else if (receipt.withheld) {
      this.goBack(pump, "waiting");
      pump.isWithheld = true;
      pump.patientUntilMs = step.steadyMs + withheldRetryMs;
    } else if (receipt.gap || pump.state === "asking") {
      this.goBack(pump, "streaming");
      this.stir(pump);
    }
  }

  private pumpOf(step: Step, outbox: Queue): Pump {
    const pump: Pump = this.pumps.get(outbox.id) ?? {
      outbox,
      peer: this.peers.get(step, outbox.outbox?.target?.shard as number),
      state: "streaming",
      round: ++this.rounds,
      next: oldestOf(outbox),
      unconfirmed: new Fifo(),
      patientUntilMs: Infinity,
      isWithheld: false,
      closure: undefined,
      waiters: [],
    };
    this.pumps.set(outbox.id, pump);
    return pump;
  }

  private stir(pump: Pump): void {
    this.stirred.set(pump.peer, (this.stirred.get(pump.peer) ?? new Set()).add(pump));
  }

  /** Returns whether it has more to send. */
  private send(step: Step, pump: Pump): boolean {
    const { outbox, peer, state } = pump;
    const isStreaming = state === "streaming" && pump.next < outbox.nextSequence;
    if (!(isStreaming || state === "doubting") || !step.state.outboxes.has(outbox)) return false;
    const slice = new Slice(
      outbox,
      pump.next,
      isStreaming ? outbox.nextSequence : 0,
      () => true,
      sliceMessagesMax,
      parcelBytesMax,
    );
    const parcel = parcelOf(step, pump, slice);
    const bytes = sumOf(parcel.sizes);
    if (pump.unconfirmed.first === undefined) pump.patientUntilMs = step.steadyMs + patienceMs(bytes);
    step.post(peer.shard, { $case: "parcel", value: parcel }, slice.extents);
    peer.onAsked(step.steadyMs);
    if (!isStreaming) {
      pump.state = "asking";
      return false;
    }
    pump.next += parcel.sizes.length;
    pump.unconfirmed.push({ end: pump.next, bytes });
    peer.unconfirmedBytes += bytes;
    return pump.next < outbox.nextSequence;
  }

  private confirm(step: Step, pump: Pump, end: number): void {
    const { outbox, unconfirmed, waiters } = pump;
    const firstSequence = oldestOf(outbox);
    if (end <= firstSequence) return;
    step.record({
      $case: "dropped",
      value: { queueId: outbox.id, spans: [{ firstSequence, count: end - firstSequence }] },
    });
    while ((unconfirmed.first?.end ?? Infinity) <= end) pump.peer.unconfirmedBytes -= unconfirmed.shift()?.bytes ?? 0;
    pump.next = Math.max(pump.next, end);
    pump.isWithheld = false;
    if (pump.state === "streaming")
      pump.patientUntilMs =
        unconfirmed.first === undefined ? Infinity : step.steadyMs + patienceMs(unconfirmed.first.bytes);
    while ((waiters[0]?.end ?? Infinity) <= end) waiters.shift()?.action(step);
    this.onRoom(step, outbox);
  }

  private goBack(pump: Pump, state: Pump["state"]): void {
    for (const { bytes } of pump.unconfirmed.takeAll()) pump.peer.unconfirmedBytes -= bytes;
    Object.assign(pump, { state, round: ++this.rounds, next: oldestOf(pump.outbox), patientUntilMs: Infinity });
  }

  private doubt(pump: Pump): void {
    this.goBack(pump, "doubting");
    this.stir(pump);
  }

  private finish(step: Step, pump: Pump): void {
    this.goBack(pump, "waiting");
    this.pumps.delete(pump.outbox.id);
    this.stirred.get(pump.peer)?.delete(pump);
    for (const { action } of pump.waiters) action(step);
  }

  /** The target will never take the rest, which goes to the queue's new members or to the fallback, a part each tick. */
  private divert(step: Step, pump: Pump): void {
    const { outbox, closure } = pump;
    const { target, fallback } = outbox.outbox as Outbox;
    const definition = newestDefinition(step, rootOfQueue(target?.address ?? ""));
    if (closure?.closure === Closure.MOVED && (definition?.version ?? 0) < closure.version) return;
    const isGone = closure?.closure === Closure.GONE || definition?.deleted;
    const spans = [{ firstSequence: oldestOf(outbox), count: 16 * sliceMessagesMax }];
    transfer(step, outbox, spans, isGone ? { shard: step.shard, address: fallback } : (target as Place), fallback);
    if (outbox.size > 0) return;
    step.record({ $case: "queueDeleted", value: outbox.id });
    this.finish(step, pump);
  }
}

/** An outbox has no gaps. */
function oldestOf({ nextSequence, size }: Queue): number {
  return nextSequence - size;
}

function patienceMs(bytes: number): number {
  return receiptMsMax * (1 + bytes / (4 * MiB));
}

function parcelOf(step: Step, { outbox, round, next }: Pump, { members }: Slice): Parcel {
  const { target, cargo } = outbox.outbox as Outbox;
  const address = target?.address ?? "";
  const root = cargo === Cargo.UNSPECIFIED ? rootOfQueue(address) : outbox.destination.definition.address;
  const { version = 0, generation = 0 } =
    (cargo === Cargo.UNSPECIFIED ? newestDefinition(step, root) : outbox.destination.definition) ?? {};
  const envelopes: Envelope[] = [];
  for (const { chunk, slot } of members) addToEnvelopes(envelopes, envelopeOf(chunk, slot));
  const sizes = members.map(({ size }) => size);
  return {
    outboxId: outbox.id,
    round,
    cargo,
    address,
    root,
    version,
    generation,
    firstSequence: next,
    sizes,
    envelopes,
  };
}

export function addToEnvelopes(envelopes: Envelope[], envelope: Envelope): void {
  const last = envelopes[envelopes.length - 1];
  const continues =
    last?.priority === envelope.priority &&
    last.label === envelope.label &&
    last.expiresAtMs === envelope.expiresAtMs &&
    last.dueAtMs === envelope.dueAtMs &&
    last.deliveryCount === envelope.deliveryCount &&
    last.attempts === envelope.attempts &&
    last.begun === envelope.begun;
  if (continues) last.count++;
  else envelopes.push(envelope);
}
