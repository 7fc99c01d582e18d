import type { Span } from "../../../gen/relais/internal/v1/journal.js";
import { type Attach, type Grant, Parting, type Release } from "../../../gen/relais/internal/v1/requests.js";
import type { Settle } from "../../../gen/relais/v1/broker.js";
import { Schedule } from "../../../lib/collections/schedule.js";
import { RelaisError, toFailure } from "../../../lib/errors/relais-error.js";
import { held, locked } from "../state/chunk.js";
import type { Queue } from "../state/queue.js";
import { Audience, type AudienceOwner } from "./audience.js";
import type { Consumer, Route } from "./consumer.js";
import { watchDeadline } from "./deadlines.js";
import { fail, retry } from "./failures.js";
import { sequencesOf } from "./queues.js";
import { reclaim } from "./reclaim.js";
import { addToSpans, type Step } from "./step.js";
import { wakeMessages } from "./timers.js";

/** Keeps the consumers of a primary, and takes back what they hold when they go. */
export class Dispatcher implements AudienceOwner {
  readonly timedHolds = new Schedule<Consumer>();
  readonly stirred = new Set<Audience>();
  private readonly byClient = new Map<number, Map<number, Consumer>>();
  private readonly routes = new Map<number, Route>();
  private readonly byKey = new Map<string, Consumer>();
  private readonly withDeadlines = new Set<Consumer>();
  /** Where somebody is being passed over or waited for, which ends with time alone. */
  readonly restless = new Set<Audience>();

  constructor(public reachableSinceMs: number) {}

  get hasWork(): boolean {
    return this.stirred.size > 0;
  }

  audienceOf(queue: Queue): Audience {
    return (queue.watcher as Audience | undefined) ?? new Audience(this, queue);
  }

  find(client: number, handle: number): Consumer | undefined {
    return this.byClient.get(client)?.get(handle);
  }

  /** Its messages go back first, so that the consumer that replaces it gets them before any later ones. */
  displace(step: Step, { key, generation }: Attach): void {
    const earlier = this.byKey.get(key);
    if (earlier === undefined) return;
    if (earlier.terms.generation > generation) {
      throw new RelaisError("CLOSED", "This connection has a newer stream, which has taken the consumer over.");
    }
    this.release(step, earlier, Parting.UNSPECIFIED);
  }

  attach(step: Step, client: number, queue: Queue, terms: Attach): void {
    const audience = this.audienceOf(queue);
    const consumer = audience.add(client, this.routeOf(client), terms);
    this.byKey.set(terms.key, consumer);
    this.byClient.set(client, (this.byClient.get(client) ?? new Map()).set(terms.handle, consumer));
    if (queue.noted.favourite !== "") this.restless.add(audience);
    if (terms.holding?.runs.length && audience.departure === undefined) {
      wakeMessages(step);
      reclaim(consumer, terms.holding.runs);
      this.onDelivered(step, consumer);
    }
    audience.hasHolders ||= terms.holding !== undefined;
    if (audience.hasHolders && audience.consumers.size > 1 && !queue.noted.awaitsHolders)
      step.record({ $case: "queueNoted", value: { ...queue.noted, awaitsHolders: true } });
  }

  grant(consumer: Consumer, { bytes, revokedBytes, messages, wanting }: Grant): void {
    if (wanting) {
      consumer.insisting =
        consumer.terms.batching && consumer.heldCount > 0 && !consumer.suspended && consumer.hungOn === undefined;
      consumer.alone &&= !consumer.insisting;
      consumer.suspended = false;
      consumer.hungOn = undefined;
    }
    consumer.creditBytes += bytes - revokedBytes;
    consumer.creditMessages += messages;
    consumer.audience.onRoom(consumer);
  }

  /** Pauses or resumes the deliveries to all of a client's consumers. */
  setRoute(client: number, state: keyof Route, value: boolean): void {
    const route = this.routeOf(client);
    if (route[state] === value) return;
    route[state] = value;
    if (!value) for (const consumer of this.byClient.get(client)?.values() ?? []) consumer.audience.onRoom(consumer);
  }

  /** With `seen`, the delivery of all other messages is taken back, and no crash is blamed on them. */
  release(
    step: Step,
    consumer: Consumer,
    parting: Parting,
    { seen, kept }: Partial<Pick<Release, "seen" | "kept">> = {},
  ): void {
    const { queue, audience } = consumer;
    const [wasSeen, isKept] = [sequencesOf(queue, seen?.runs ?? []), sequencesOf(queue, kept?.runs ?? [])];
    const [all, unseen, suspects]: [Span[], Span[], Span[]] = [[], [], []];
    queue.visitHeldBy(consumer, (chunk, slot) => {
      if (isKept.has(chunk.firstSequence + slot)) return;
      addToSpans(all, chunk.firstSequence + slot);
      if (seen !== undefined && !wasSeen.has(chunk.firstSequence + slot))
        addToSpans(unseen, chunk.firstSequence + slot);
      else if (parting === Parting.CRASH) addToSpans(suspects, chunk.firstSequence + slot);
    });

    if (parting === Parting.RETIRE) consumer.taking = false;
    else if (parting === Parting.SUSPEND) consumer.suspended = true;
    else if (parting !== Parting.RESTART) this.forget(consumer);
    if (parting === Parting.UNSPECIFIED || parting === Parting.CRASH) audience.leftAtMs = step.steadyMs;
    if (queue.noted.favourite === consumer.terms.key) {
      if (parting === Parting.UNSPECIFIED) this.restless.add(audience);
      else if (!audience.consumers.has(consumer))
        step.record({ $case: "queueNoted", value: { ...queue.noted, favourite: "" } });
    }

    if (unseen.length > 0) step.record({ $case: "returnedUnseen", value: { queueId: queue.id, spans: unseen } });
    if (suspects.length > 0 && consumer.heldCount === 1) fail(step, queue, suspects, "crash");
    else {
      if (suspects.length > 0) step.record({ $case: "suspected", value: { queueId: queue.id, spans: suspects } });
      queue.visit(all, (chunk, slot) => queue.release(chunk, slot));
    }
  }

  closeClient(step: Step, client: number): void {
    for (const consumer of this.byClient.get(client)?.values() ?? [])
      if (!consumer.isOnTimedHold) this.release(step, consumer, Parting.UNSPECIFIED);
    this.byClient.delete(client);
    this.routes.delete(client);
  }

  /** Call it before the queue is deleted, or else for `only` some, whose messages are then released. */
  endConsumers(step: Step, queue: Queue, cause: RelaisError, only?: (consumer: Consumer) => boolean): void {
    for (const consumer of this.audienceOf(queue).consumers) {
      if (only === undefined) this.forget(consumer);
      else if (only(consumer)) this.release(step, consumer, Parting.UNSPECIFIED);
      else continue;
      step.output(consumer.client, {
        $case: "notice",
        value: { handle: consumer.terms.handle, failure: toFailure(cause) },
      });
    }
  }

  nack(step: Step, queue: Queue, { runs, rollback, rejected, retryAfterMs }: Settle): void {
    const spans: Span[] = [];
    for (const sequence of sequencesOf(queue, runs, (state) => state === held)) addToSpans(spans, sequence);
    if (retryAfterMs !== undefined) retry(step, queue, spans, retryAfterMs);
    else fail(step, queue, spans, rejected ? "rejected" : rollback ? "rollback" : "nack");
  }

  /** Of two consumers that have had one message, only the later can begin, and it has been told if the earlier had. */
  begin(step: Step, queue: Queue | undefined, { runs }: Settle): void {
    const spans: Span[] = [];
    const sequences = queue ? sequencesOf(queue, runs, (state) => state !== locked) : new Set<number>();
    if (queue === undefined || sequences.size < runs.reduce((sum, { count }) => sum + count, 0))
      throw new RelaisError("ILLEGAL_STATE", "A message is gone, or has been delivered again.");
    for (const sequence of sequences) addToSpans(spans, sequence);
    step.record({ $case: "begun", value: { queueId: queue.id, spans } });
  }

  /** Queues take turns. Whatever the budget leaves undone waits for the next call. */
  dispatch(step: Step, budgetBytes: number): void {
    let left = budgetBytes;
    for (const audience of this.stirred) {
      if (left <= 0) return;
      this.stirred.delete(audience);
      left -= audience.dispatch(step, left);
    }
  }

  endTimedHolds(step: Step): void {
    for (let consumer = this.timedHolds.due(step.steadyMs); consumer; consumer = this.timedHolds.due(step.steadyMs)) {
      const spans: Span[] = [];
      consumer.queue.visitHeldBy(consumer, (chunk, slot) => addToSpans(spans, chunk.firstSequence + slot));
      fail(step, consumer.queue, spans, "deadline");
      this.release(step, consumer, Parting.CLOSE);
    }
  }

  tick(step: Step): void {
    for (const consumer of this.withDeadlines) {
      if (watchDeadline(step, consumer)) {
        consumer.distrustedUntilMs = step.steadyMs + consumer.deadlineMs;
        this.restless.add(consumer.audience);
        this.release(step, consumer, Parting.RESTART);
        step.output(consumer.client, { $case: "notice", value: { handle: consumer.terms.handle, failure: undefined } });
      }
      if (consumer.deliveries.first === undefined) this.withDeadlines.delete(consumer);
    }
    for (const audience of this.restless) {
      const consumers = Array.from(audience.consumers);
      const { favourite } = audience.queue.noted;
      const awaitsFavourite =
        favourite !== "" && consumers.length > 0 && !consumers.some(({ terms }) => terms.key === favourite);
      if (!awaitsFavourite && consumers.every(({ distrustedUntilMs }) => distrustedUntilMs <= step.steadyMs))
        this.restless.delete(audience);
      audience.stir();
    }
  }

  onDelivered(step: Step, consumer: Consumer): void {
    if (consumer.deliveries.first !== undefined) this.withDeadlines.add(consumer);
    if (consumer.terms.holdMs === 0 || consumer.heldCount === 0) return;
    consumer.taking = false;
    this.timedHolds.set(consumer, step.steadyMs + consumer.terms.holdMs);
  }

  onEmptyHanded(consumer: Consumer): void {
    if (consumer.isOnTimedHold) this.timedHolds.set(consumer, 0);
  }

  private routeOf(client: number): Route {
    const route = this.routes.get(client) ?? { isCongested: false, isBackedUp: false };
    this.routes.set(client, route);
    return route;
  }

  private forget(consumer: Consumer): void {
    this.timedHolds.set(consumer, Infinity);
    this.withDeadlines.delete(consumer);
    this.byKey.delete(consumer.terms.key);
    this.byClient.get(consumer.client)?.delete(consumer.terms.handle);
    consumer.audience.remove(consumer);
  }
}
