import type { OpenTransaction } from "../../client/conversation/open-transaction.js";
import type { Message } from "../../gen/relais/v1/message.js";
import { describe } from "../../lib/errors/relais-error.js";
import { checkedElement } from "../../lib/message/checked-element.js";
import { priorityDefault } from "../../lib/message/limits.js";
import type { Selector } from "../../lib/selector/selector.js";
import { compileSelector } from "../../lib/selector/selector.js";
import { Subject } from "../../lib/selector/subject.js";
import { promised } from "../../lib/wire/request-table.js";
import { Fault, loopFault, notesAsProperties } from "./failures.js";
import type { Job } from "./job.js";
import { hasLooped, longerTrail, placeOf, trailIn } from "./letter.js";

type Outcome = "delivered" | "looped" | "fault";

/** Stores what a connector brings in. Acknowledge a message on the far side only once its promise has resolved. */
export class Intake {
  private readonly to: string;
  private readonly place: string;
  private readonly selector: Selector | undefined;
  private load: { transaction: OpenTransaction; outcomes: Outcome[] } | undefined;

  constructor(private readonly job: Job<{ selector?: string }>) {
    this.to = job.definition.targets[0] as string;
    this.place = placeOf(job.conversation.channel.clusterId as string, this.to);
    this.selector = compileSelector(job.settings.selector ?? "");
  }

  /** For a far side that cannot select. */
  isSelected(message: Message): boolean {
    const circumstances = {
      priority: message.priority ?? priorityDefault,
      persistent: undefined,
      deadLetter: undefined,
    };
    return (
      this.selector?.matches(new Subject(checked({ ...message, body: undefined })).focus(0, circumstances)) ?? true
    );
  }

  /**
   * Messages are stored in the order of the calls. A bridge names the place that the message is from. It rejects with a
   * `Fault` if the broker will never take the message, and with any other error if it has no room or is away.
   */
  async store(message: Message, from?: string): Promise<void> {
    const { to, place } = this;
    const trail = trailIn(message.annotations);
    if (from !== undefined && hasLooped(trail, place)) {
      // A topic has had the message, but a queue has given it away.
      return to.startsWith("topic:") ? this.count("looped") : this.putAside(message, loopFault(place));
    }
    const annotations =
      from === undefined ? message.annotations : new Map([...(message.annotations ?? []), ...longerTrail(trail, from)]);
    await this.send(to, checked({ ...message, annotations }));
    this.count("delivered");
  }

  /** For a message that could not be stored as it is, or what can be kept of it. It too rejects with a `Fault`. */
  async putAside(message: Message, { message: cause, notes }: Fault): Promise<void> {
    const { name, queues } = this.job.definition;
    const properties = new Map([...(message.properties ?? []), ...notesAsProperties(name, "fault", cause, notes)]);
    await this.send(queues.fault, checked({ ...message, properties, ttlMs: undefined, delayMs: undefined }));
    this.count("fault");
  }

  /** What the work stores takes effect together or not at all, so nothing overtakes a refused message. One runs at a time. */
  async together(work: () => Promise<void>[]): Promise<void> {
    const [transaction, outcomes] = [this.job.conversation.begin(), [] as Outcome[]];
    this.load = { transaction, outcomes };
    const refusal = (await Promise.allSettled(work())).find((each) => each.status === "rejected");
    this.load = undefined;
    if (refusal) return transaction.rollback(false).then(() => Promise.reject(refusal.reason));
    await transaction.commit();
    for (const outcome of outcomes) this.job.count(outcome);
  }

  private count(outcome: Outcome): void {
    if (this.load) this.load.outcomes.push(outcome);
    else this.job.count(outcome);
  }

  private send(address: string, element: Buffer): Promise<void> {
    const { job } = this;
    job.inProgress++;
    return promised<void>((done) => job.conversation.send(address, [element], this.load?.transaction, done)).finally(
      () => job.inProgress--,
    );
  }
}

function checked(message: Message): Buffer {
  try {
    return checkedElement(message);
  } catch (error) {
    throw new Fault(describe(error));
  }
}
