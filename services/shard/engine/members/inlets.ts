import type { Parcel } from "../../../../gen/relais/internal/v1/bus.js";
import type { Envelope, Inlet, Label, Span } from "../../../../gen/relais/internal/v1/journal.js";
import { Cargo, Closure } from "../../../../gen/relais/internal/v1/journal.js";
import { sumOf } from "../../../../lib/collections/sum.js";
import { withoutDeadLetterSuffix } from "../../../../lib/message/address.js";
import type { Destination } from "../../state/destination.js";
import { labelOf } from "../../state/message-records.js";
import { Queue } from "../../state/queue.js";
import { inletKey } from "../../state/shard-state.js";
import type { Destinations } from "../destinations.js";
import { isFull } from "../limits.js";
import type { Publisher } from "../publisher.js";
import { queueAt } from "../queues.js";
import type { Step } from "../step.js";
import { addToSpansOf } from "../step.js";
import { newestDefinition, ownerOfArrival } from "../transfer.js";

/** What becomes of the new part of a parcel: a queue takes it, or it is passed over, or the inlet closes, or it waits. */
type Fate = Queue | Destination | "discarded" | "withheld" | Closure.GONE | Closure.MOVED;

/** Stores what other shards forward, each message once and in order. */
export class Inlets {
  constructor(
    private readonly destinations: Destinations,
    private readonly publisher: Publisher,
  ) {}

  /** Returns the destination, if something was stored. */
  take(step: Step, shard: number, parcel: Parcel, bodies: Buffer): Destination | undefined {
    const { outboxId: queueId, round, cargo, root, firstSequence, sizes } = parcel;
    const counted = parcel.envelopes.reduce((sum, { count }) => sum + count, 0);
    if (counted !== sizes.length || sumOf(sizes) !== bodies.length || sizes.includes(0)) return undefined;
    const known = newestDefinition(step, root);
    if (known !== undefined) this.destinations.define(step, known);
    const destination = step.state.destinations.get(root);
    const version = destination?.definition.version ?? 0;
    const isWithin = cargo !== Cargo.UNSPECIFIED;
    // The inlets of an earlier time are gone, and all that was sent then has arrived.
    if (isWithin && version >= parcel.version && !isCurrent(step, destination, parcel)) return undefined;

    const place = {
      shard,
      queueId,
      destination: isWithin ? root : "",
      shared: cargo === Cargo.SHARED && parcel.address === root,
    };
    let inlet = step.state.inletsOf(place.destination).get(inletKey(place)) ?? {
      ...place,
      nextSequence: 0,
      closure: Closure.UNSPECIFIED,
    };
    const advance = (change: Partial<Inlet>): void => {
      inlet = { ...inlet, ...change };
      step.record({ $case: "inletAdvanced", value: inlet });
    };
    const seen = inlet.nextSequence - firstSequence;
    let fate: Fate = "discarded";
    if (version < parcel.version || this.publisher.refusal !== undefined) fate = "withheld";
    else if (inlet.closure === Closure.UNSPECIFIED && seen >= 0 && (seen < sizes.length || sizes.length === 0)) {
      const envelopes = withoutFirst(parcel.envelopes, seen);
      fate = isWithin
        ? fateWithin(step, destination as Destination, shard, parcel)
        : fateOfTransfer(step, destination, parcel, envelopes);
      if (typeof fate === "object" && seen < sizes.length)
        this.store(step, fate, sizes.slice(seen), envelopes, bodies, cargo);
      if (typeof fate === "number") advance({ closure: fate });
      else if (fate !== "withheld" && seen < sizes.length) advance({ nextSequence: firstSequence + sizes.length });
    }
    const { nextSequence, closure } = inlet;
    const receipt = {
      outboxId: queueId,
      round,
      nextSequence,
      closure,
      version,
      gap: seen < 0,
      withheld: fate === "withheld",
    };
    step.post(shard, { $case: "receipt", value: receipt });
    return typeof fate === "object" ? destination : undefined;
  }

  private store(
    step: Step,
    taker: Queue | Destination,
    sizes: number[],
    envelopes: Envelope[],
    bodies: Buffer,
    cargo: Cargo,
  ): void {
    const destination = taker instanceof Queue ? taker.destination : taker;
    const spans = new Map<Queue, Span[]>();
    const [ids, inParcel]: [string[], Set<string>] = [[], new Set()];
    let index = 0;
    for (const envelope of envelopes) {
      const { dedupId = "", recipients = [] } = envelope.label ?? {};
      const isDuplicate = dedupId !== "" && (inParcel.has(dedupId) || destination.isDuplicate(dedupId, step.nowMs));
      if (dedupId !== "" && !isDuplicate) {
        inParcel.add(dedupId);
        while (ids.length < index) ids.push("");
        ids.push(dedupId);
      }
      const queues = taker instanceof Queue ? [taker] : recipients.map((id) => step.state.queues.get(id));
      for (const queue of isDuplicate ? [] : queues)
        if (queue?.destination === destination) addToSpansOf(spans, queue, index, envelope.count);
      if (dedupId !== "" || recipients.length > 0) envelope.label = labelOf(envelope.label as Label);
      index += envelope.count;
    }
    if (spans.size === 0) return;
    const offset = step.addBody(bodies.subarray(bodies.length - sumOf(sizes)));
    const copies = Array.from(spans, ([{ id }, own]) => ({ queueId: id, spans: own }));
    const dedup =
      ids.length > 0
        ? { destination: destination.definition.address, ids, atMs: [step.nowMs], dormant: [] }
        : undefined;
    const value = { offset, sizes, envelopes, copies, transaction: undefined, dedup, again: false };
    step.record({ $case: "stored", value }, cargo !== Cargo.SHARED);
    // What was in the queue already must not push other messages out by moving.
    if (cargo !== Cargo.SHARED) for (const queue of spans.keys()) this.publisher.onGrown(step, queue);
  }
}

function isCurrent({ shard }: Step, destination: Destination | undefined, { version, generation }: Parcel): boolean {
  return (
    destination?.definition.generation === generation &&
    version >= destination.switchedAt &&
    destination.isHeldBy(shard)
  );
}

function fateWithin(step: Step, destination: Destination, shard: number, { cargo, address }: Parcel): Fate {
  if (cargo === Cargo.COPIES) return destination;
  // A subscription that was removed after its adoption may have a successor of the same name.
  if (
    destination.isTopic &&
    step.state.queuesByAddress.get(withoutDeadLetterSuffix(address))?.adoption?.shard !== shard
  )
    return "discarded";
  const queue = queueAt(step, address);
  if (queue?.destination !== destination) return "discarded";
  return cargo === Cargo.KEYED && isFull(step, queue) ? "withheld" : queue;
}

function fateOfTransfer(
  step: Step,
  destination: Destination | undefined,
  { address }: Parcel,
  envelopes: Envelope[],
): Fate {
  const layout = destination?.definition.deleted ? undefined : destination?.definition.layout;
  if (layout?.frozen) return "withheld";
  const isMisdirected = ({ label }: Envelope): boolean =>
    (ownerOfArrival(layout?.members ?? [], address, label) ?? step.shard) !== step.shard;
  if (layout !== undefined && (!layout.members.includes(step.shard) || envelopes.some(isMisdirected)))
    return Closure.MOVED;
  const queue = queueAt(step, address);
  if (queue === undefined || (queue.isHandedOver && queue.interest !== undefined)) return Closure.GONE;
  // What an administrator moves is always taken.
  return envelopes[0]?.label?.deadLetter !== undefined && isFull(step, queue) ? "withheld" : queue;
}

function withoutFirst(envelopes: Envelope[], skipped: number): Envelope[] {
  let left = skipped;
  return envelopes.flatMap((envelope) => {
    const count = envelope.count - left;
    left = Math.max(-count, 0);
    return count > 0 ? { ...envelope, count } : [];
  });
}
