import { Definition } from "../../../gen/relais/internal/v1/journal.js";
import type { Target } from "../../../gen/relais/internal/v1/requests.js";
import type { ShowResponse } from "../../../gen/relais/v1/admin.js";
import { RelaisError } from "../../../lib/errors/relais-error.js";
import { deadLetterSuffix, withoutDeadLetterSuffix } from "../../../lib/message/address.js";
import { delayed, held, locked, ready, staged, waiting } from "../state/chunk.js";
import type { Destination } from "../state/destination.js";
import type { Policy } from "../state/policy.js";
import type { Queue } from "../state/queue.js";
import type { Dispatcher } from "./dispatcher.js";
import { queueAt } from "./queues.js";
import type { Step } from "./step.js";

const temporariesMax = 10_000;

export function notFound(address: string): RelaisError {
  return new RelaisError("NOT_FOUND", `${address} does not exist, or has been deleted.`);
}

export function moved(address: string): RelaisError {
  return new RelaisError("MOVED", `${address} has moved to another shard, or is about to.`);
}

/** Brings the catalog's definitions into the journal, and finds what requests name. */
export class Destinations {
  constructor(
    private readonly dispatcher: Dispatcher,
    /** `hasSwitched` if it has other members than before. */
    private readonly onDefined: (step: Step, destination: Destination, hasSwitched: boolean) => void,
  ) {}

  /** An older definition than the shard has is passed over. */
  define(step: Step, definition: Definition): void {
    const before = step.state.destinations.get(definition.address);
    if (
      before === undefined
        ? definition.deleted && definition.address.includes("$")
        : before.definition.version >= definition.version
    )
      return;
    if (
      before === undefined &&
      (step.state.possessions.get(definition.owner)?.temporaries.size ?? 0) >= temporariesMax
    ) {
      throw new RelaisError(
        "LIMIT_REACHED",
        `A connection may have ${temporariesMax} temporary destinations. Delete those that it no longer uses.`,
      );
    }
    if (before !== undefined && before.definition.generation !== definition.generation) this.endConsumers(step, before);
    const switchedAt = before?.switchedAt;
    step.record({ $case: "defined", value: definition });
    const after = step.state.destinations.get(definition.address);
    if (after !== undefined) this.onDefined(step, after, after === before && after.switchedAt !== switchedAt);
    for (const queue of before?.queues ?? []) this.dispatcher.audienceOf(queue).stir();
  }

  endConsumers(step: Step, { queues, definition }: Destination): void {
    for (const queue of queues) this.dispatcher.endConsumers(step, queue, notFound(definition.address));
  }

  /** It may be a deleted one, or one that only other shards hold. */
  learn(step: Step, { root, version, definition }: Target): Destination | undefined {
    if (version > (step.state.destinations.get(root)?.definition.version ?? 0))
      this.define(step, Definition.decode(definition));
    return step.state.destinations.get(root);
  }

  open(step: Step, target: Target): Destination {
    const destination = this.learn(step, target);
    if (destination === undefined || destination.definition.deleted) throw notFound(target.root);
    if (!destination.isHeldBy(step.shard)) throw moved(target.root);
    return destination;
  }

  queue(step: Step, target: Target): Queue {
    if (target.root !== "") this.open(step, target);
    const queue = queueAt(step, target.address);
    if (queue === undefined || this.hasLeft(step, queue)) throw notFound(target.address);
    return queue;
  }

  /** A subscription that its new member answers for. */
  hasLeft({ state }: Step, { address }: Queue): boolean {
    const subscription = state.queuesByAddress.get(withoutDeadLetterSuffix(address));
    return subscription?.isHandedOver === true && this.dispatcher.audienceOf(subscription).departure?.isOver === true;
  }

  /** A queue, or a topic's subscriptions. Messages on their way to another shard count with the destination that they leave. */
  partsOf(step: Step, target: Target): { queues: Queue[]; leaving: Queue[]; policy: Policy } {
    const topic = target.root.startsWith("topic:") ? this.open(step, target) : undefined;
    const queues = topic ? Array.from(topic.queues).filter(({ interest }) => interest) : [this.queue(step, target)];
    const { outboxes, definition } = topic ?? (queues[0] as Queue).destination;
    const leaving = definition.address === target.address || topic ? Array.from(outboxes) : [];
    return { queues, leaving, policy: (topic ?? (queues[0] as Queue)).policy };
  }

  show(step: Step, target: Target): ShowResponse {
    const { queues, leaving, policy } = this.partsOf(step, target);
    const sum = (count: (queue: Queue) => number): number => queues.reduce((total, queue) => total + count(queue), 0);
    const inStates = (...states: number[]): number =>
      states.reduce((total, state) => total + sum(({ counts }) => counts[state] as number), 0);
    const consumersOf = (queue: Queue): number => this.dispatcher.audienceOf(queue).takers;
    const stagedToLeave = leaving.reduce((total, { counts }) => total + (counts[staged] as number), 0);
    const outgoing = leaving.reduce((total, { size }) => total + size, 0) - stagedToLeave;
    return {
      address: target.address,
      ready: inStates(ready, waiting),
      inFlight: inStates(held) + outgoing,
      delayed: inStates(delayed),
      inTransaction: inStates(staged, locked) + stagedToLeave,
      locked: inStates(locked),
      consumers: sum(consumersOf),
      bytes: [...queues, ...leaving].reduce((total, { bytes }) => total + bytes, 0),
      deadLetters: sum(({ address }) => step.state.queuesByAddress.get(address + deadLetterSuffix)?.size ?? 0),
      sendingPaused: policy.sendingPaused ?? false,
      deliveryPaused: policy.deliveryPaused ?? false,
      subscriptions: queues.flatMap((queue) => {
        if (queue.interest === undefined || this.hasLeft(step, queue)) return [];
        const { pattern: topic, selector, durable, shared, user } = queue.interest;
        return {
          address: queue.address,
          topic,
          selector,
          durable,
          shared,
          consumers: consumersOf(queue),
          messages: queue.size,
          shard: step.shard,
          user,
        };
      }),
      members: [
        {
          shard: step.shard,
          ready: inStates(ready, waiting),
          consumers: sum(consumersOf),
          outgoing,
          primary: "",
          state: "",
          zone: "",
        },
      ],
      settingsJson: "",
    };
  }
}
