import type { Roster, RosterEntry } from "../../../../gen/relais/internal/v1/journal.js";
import { Definition } from "../../../../gen/relais/internal/v1/journal.js";
import type { Enrol } from "../../../../gen/relais/internal/v1/requests.js";
import { targetOf } from "../../../../lib/routing/definition.js";
import { holdersOf } from "../../../../lib/routing/layout.js";
import type { Destination } from "../../state/destination.js";
import type { Queue } from "../../state/queue.js";
import type { RemoteSubscription } from "../../state/remote-subscriptions.js";
import { moved } from "../destinations.js";
import { whyFull } from "../limits.js";
import type { Step } from "../step.js";
import type { Subscriptions } from "../subscriptions.js";

const entriesPerCall = 1024;

/** What one other member has yet to learn. The maps are by queue id. */
interface Lesson {
  readonly shard: number;
  readonly pending: Map<number, Queue>;
  sending: Map<number, Queue> | undefined;
  /** It may know subscriptions that are gone, since this primary cannot tell what its predecessor has told. */
  needsPruning: boolean;
  hasFailed: boolean;
}

interface Topic {
  readonly destination: Destination;
  readonly lessons: Lesson[];
  readonly waiters: { queue: Queue; action: (step: Step) => void }[];
  readonly full: Set<Queue>;
}

/** Tells the other members of each clustered topic about the subscriptions on this one. It does not need the bus. */
export class Rosters {
  private readonly topics = new Map<string, Topic>();
  private readonly stirred = new Set<Topic>();
  /** Those with a full subscription, or a call to repeat. */
  private readonly watched = new Set<Topic>();

  refresh(step: Step, destination: Destination, hasSwitched: boolean): void {
    const { spread, definition, queues } = destination;
    const before = this.topics.get(definition.address);
    const isClustered = destination.isTopic && spread !== undefined && destination.isHeldBy(step.shard);
    const kept = before?.destination === destination && !hasSwitched ? before.lessons : [];
    const lessons = (isClustered ? holdersOf(spread) : [])
      .filter((shard) => shard !== step.shard)
      .map((shard): Lesson => {
        const all = (): Map<number, Queue> =>
          new Map(Array.from(queues).flatMap((queue) => (queue.interest ? [[queue.id, queue]] : [])));
        return (
          kept.find((lesson) => lesson.shard === shard) ?? {
            shard,
            pending: all(),
            sending: undefined,
            needsPruning: true,
            hasFailed: false,
          }
        );
      });
    if (before === undefined && !isClustered) return;
    const topic: Topic = Object.assign(before ?? { waiters: [], full: new Set<Queue>() }, { destination, lessons });
    if (isClustered) this.topics.set(definition.address, topic);
    else this.topics.delete(definition.address);
    this.stirred.add(topic);
    this.answer(step, topic);
  }

  /** Call it when the subscription has been created, deleted or handed over. */
  announce(queue: Queue): void {
    const topic = this.topics.get(queue.destination.definition.address);
    if (topic === undefined) return;
    for (const { pending } of topic.lessons) pending.set(queue.id, queue);
    this.stirred.add(topic);
  }

  whenKnown(step: Step, queue: Queue, action: (step: Step) => void): void {
    const topic = this.topics.get(queue.destination.definition.address);
    if (topic === undefined || isKnown(topic, queue)) action(step);
    else topic.waiters.push({ queue, action });
  }

  isAllKnown({ definition }: Destination): boolean {
    return this.topics.get(definition.address)?.lessons.every((lesson) => !isDue(lesson) && !lesson.sending) ?? true;
  }

  onGrown(step: Step, subscription: Queue): void {
    const topic = this.topics.get(subscription.destination.definition.address);
    if (topic === undefined || topic.full.has(subscription) || whyFull(step, subscription) === "") return;
    topic.full.add(subscription);
    this.watched.add(topic);
    this.announce(subscription);
  }

  tick(step: Step): void {
    for (const topic of this.watched) {
      for (const lesson of topic.lessons) lesson.hasFailed = false;
      for (const queue of topic.full) if (whyFull(step, queue) === "" && topic.full.delete(queue)) this.announce(queue);
      if (topic.full.size === 0) this.watched.delete(topic);
      this.stirred.add(topic);
    }
  }

  pump(step: Step): void {
    for (const topic of this.stirred)
      for (const lesson of topic.lessons)
        if (isDue(lesson) && !lesson.sending && !lesson.hasFailed) this.teach(step, topic, lesson);
    this.stirred.clear();
  }

  private teach(step: Step, topic: Topic, lesson: Lesson): void {
    const { definition, queues } = topic.destination;
    const { shard, pending, needsPruning: complete } = lesson;
    const sending = new Map<number, Queue>();
    const roster: Roster = {
      destination: definition.address,
      shard: step.shard,
      stamp: step.position,
      entries: [],
      removed: [],
    };
    for (const [queueId, queue] of pending) {
      if (sending.size === entriesPerCall) break;
      pending.delete(queueId);
      sending.set(queueId, queue);
      const { address, interest, adoption, noted } = queue;
      const full = queues.has(queue) ? whyFull(step, queue) : undefined;
      if (full === undefined) roster.removed.push(queueId);
      else roster.entries.push({ queueId, address, interest, adoption, movedTo: noted.movedTo, full });
      if (full && topic.full.add(queue)) this.watched.add(topic);
    }
    Object.assign(lesson, { sending, needsPruning: false });
    const queueIds = complete ? Array.from(queues, ({ id }) => id) : [];
    step.call({
      shard,
      request: { $case: "enrol", value: { target: targetOf(definition), roster, complete, queueIds } },
      onAnswer: (later, error) => {
        lesson.sending = undefined;
        this.stirred.add(topic);
        if (error !== undefined) {
          for (const [id, queue] of sending) pending.set(id, queue);
          Object.assign(lesson, { needsPruning: complete, hasFailed: true });
          this.watched.add(topic);
        }
        this.answer(later, topic);
      },
    });
  }

  private answer(step: Step, topic: Topic): void {
    for (const waiter of topic.waiters.splice(0)) {
      if (isKnown(topic, waiter.queue) || !step.state.queues.has(waiter.queue.id)) waiter.action(step);
      else topic.waiters.push(waiter);
    }
  }
}

function isDue({ pending, needsPruning }: Lesson): boolean {
  return pending.size > 0 || needsPruning;
}

function isKnown({ lessons }: Topic, { id }: Queue): boolean {
  return lessons.every(({ pending, sending }) => !pending.has(id) && !sending?.has(id));
}

/** The other side. */
export function enrol(step: Step, destination: Destination, request: Enrol, subscriptions: Subscriptions): void {
  const roster = request.roster as Roster;
  // It would bring back subscriptions that have moved since. Its sender will soon know better.
  if (
    (request.target?.version ?? 0) < destination.switchedAt ||
    Definition.decode(request.target?.definition as Uint8Array).generation !== destination.definition.generation
  )
    throw moved(roster.destination);
  const { stamp = 0, entries: known = new Map<number, RemoteSubscription>() } =
    destination.remote?.rosters.get(roster.shard) ?? {};
  if (roster.stamp < stamp) return;
  const orphans = roster.entries.filter(
    ({ queueId, movedTo }) => movedTo === step.shard && known.get(queueId)?.movedTo !== movedTo,
  );
  subscriptions.adopt(step, destination, orphans, roster.shard);
  const living = new Set(request.queueIds);
  const removed = [
    ...roster.removed,
    ...(request.complete ? Array.from(known.keys()).filter((id) => !living.has(id)) : []),
  ];
  const isNews = (entry: RosterEntry): boolean => {
    const before = known.get(entry.queueId);
    return (
      before?.full !== entry.full ||
      before.movedTo !== entry.movedTo ||
      before.interest.selector !== entry.interest?.selector
    );
  };
  step.record({ $case: "rosterChanged", value: { ...roster, entries: roster.entries.filter(isNews), removed } });
}
