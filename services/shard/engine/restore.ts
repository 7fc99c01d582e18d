// A shard's side of a restore. Each step is stored by one shard, in one entry with the note that it is done.
import type { RestoreProgress } from "../../../gen/relais/internal/v1/cut.js";
import { Cargo, Closure, type Envelope, type Span } from "../../../gen/relais/internal/v1/journal.js";
import type { RestoreQuery, RestoreStep, Target } from "../../../gen/relais/internal/v1/requests.js";
import type { BackupRun } from "../../../gen/relais/v1/backup.js";
import { labelOf } from "../state/message-records.js";
import type { Queue } from "../state/queue.js";
import { inletKey } from "../state/shard-state.js";
import { listQueues } from "./cut.js";
import { type Destinations, moved } from "./destinations.js";
import type { Forwarder } from "./members/forwarder.js";
import type { Publisher } from "./publisher.js";
import { openOutbox, wayTo } from "./queues.js";
import { addToSpansOf, type Step } from "./step.js";
import { ownerOfArrival } from "./transfer.js";

/** A restore is a numbered stream like another shard's outbox, so an inlet from this shard number counts its steps. */
const fromFile = 0xffff_ffff;

export function restoreProgress(step: Step, { run, withQueues }: RestoreQuery): RestoreProgress {
  return { nextStep: nextStepOf(step, run), queues: withQueues ? listQueues(step.state) : [] };
}

/** Returns the queue, if messages were stored. */
export function restoreStep(
  step: Step,
  destinations: Destinations,
  publisher: Publisher,
  request: RestoreStep,
  bodies: Buffer,
): Queue | undefined {
  if (request.step < nextStepOf(step, request.run)) return undefined;
  if (request.target !== undefined && publisher.refusal !== undefined) throw publisher.refusal;
  const queue = request.target && settledQueue(step, destinations, request.target);
  if (queue !== undefined) {
    store(step, queue, request, bodies);
    // It would trim the queue, which can be past its limit by what consumers held when the backup was taken.
    if (!queue.policy.dropOldest) publisher.onGrown(step, queue);
  }
  const progress = { shard: fromFile, queueId: request.run, nextSequence: request.step + 1 };
  step.record({
    $case: "inletAdvanced",
    value: { ...progress, destination: "", closure: Closure.UNSPECIFIED, shared: false },
  });
  return queue;
}

/** Until restored messages are with their group's owner, one that is sent later could overtake them. */
export function afterGroupsArrive(
  step: Step,
  queue: Queue | undefined,
  forwarder: Forwarder,
  action: (step: Step) => void,
): void {
  const outboxes = Array.from(queue?.destination.outboxes ?? []).filter(
    ({ outbox, size }) => size > 0 && outbox?.cargo === Cargo.SHARED && !outbox.staging,
  );
  let awaited = outboxes.length;
  if (awaited === 0) action(step);
  for (const outbox of outboxes) forwarder.afterArrival(step, outbox, (later) => --awaited === 0 && action(later));
}

function nextStepOf({ state }: Step, run: number): number {
  return state.inlets.get(inletKey({ shard: fromFile, queueId: run }))?.nextSequence ?? 0;
}

/** A step that was routed before a change of members may have been repeated on another shard since. */
function settledQueue(step: Step, destinations: Destinations, target: Target): Queue {
  const queue = destinations.queue(step, target);
  const { next = [], frozenAt = 0 } = queue.destination.definition.layout ?? {};
  if (next.length > 0 || (target.root !== "" && target.version <= frozenAt)) throw moved(target.address);
  return queue;
}

/** Limits and pauses do not apply, since the messages were accepted once. */
function store(step: Step, queue: Queue, { sizes, runs }: RestoreStep, bodies: Buffer): void {
  const { destination, address } = queue;
  const members = (destination.isTopic ? undefined : destination.spread?.members) ?? [step.shard];
  const envelopes = runs.map((run) => envelopeFrom(step, run));
  const byOwner = new Map<number, Span[]>();
  let index = 0;
  for (const { label, count } of envelopes) {
    addToSpansOf(byOwner, ownerOfArrival(members, address, label) ?? step.shard, index, count);
    index += count;
  }
  const copies = Array.from(byOwner, ([owner, spans]) => {
    // As shared cargo they are neither held back by a full queue nor make it drop its oldest.
    const taker = owner === step.shard ? queue : openOutbox(step, destination, wayTo(owner, address, Cargo.SHARED));
    return { queueId: taker.id, spans };
  });
  const offset = step.addBody(bodies);
  step.record({
    $case: "stored",
    value: { offset, sizes, envelopes, copies, transaction: undefined, dedup: undefined, again: false },
  });
}

function envelopeFrom({ shard }: Step, { topic, group, key, deadLetter, ...rest }: BackupRun): Envelope {
  // The shard that a dead letter came from may not exist here, and a redrive would wait for it for ever.
  return {
    ...rest,
    label: labelOf({ topic, group, key, deadLetter: deadLetter && { ...deadLetter, originShard: shard } }),
  };
}
