import type { Envelope, Label, Span } from "../../../gen/relais/internal/v1/journal.js";
import type { Store } from "../../../gen/relais/internal/v1/requests.js";
import { RelaisError } from "../../../lib/errors/relais-error.js";
import { keyBytesMax } from "../../../lib/message/limits.js";
import { Subject } from "../../../lib/selector/subject.js";
import type { Destination } from "../state/destination.js";
import { labelOf } from "../state/message-records.js";
import type { Policy } from "../state/policy.js";
import { addToSpans, type Step } from "./step.js";

/** A send on its way in. Checks shorten it, and note why. */
export class Intake {
  count: number;
  refusal: RelaisError | undefined;
  envelopes: Envelope[] = [];
  /** Empty if no message has one. */
  dedupIds: string[] = [];

  constructor(
    readonly store: Store,
    readonly bodies: Buffer,
  ) {
    this.count = store.sizes.length;
  }

  refuseFrom(index: number, refusal: RelaisError): void {
    if (index < this.count) [this.count, this.refusal] = [index, refusal];
  }

  /** Shows each message in turn. */
  inspect(policy: Policy, onMessage: (index: number, subject: Subject, envelope: Envelope) => void): void {
    const subject = new Subject(this.bodies);
    let [index, offset] = [0, 0];
    for (const envelope of this.envelopes) {
      const circumstances = { priority: envelope.priority, persistent: policy.persistent, deadLetter: undefined };
      for (const end = index + envelope.count; index < end; offset += this.store.sizes[index++] as number) {
        onMessage(index, subject.focus(offset, circumstances), envelope);
      }
    }
  }
}

/** Applies the administrator's overrides. */
export function makeEnvelopes(step: Step, intake: Intake, policy: Policy, topic: string): void {
  const labelFor = (group: string, key: string): Label | undefined => labelOf({ topic, group, key });
  const plainLabel = labelFor("", "");
  const { envelopes } = intake;
  for (const asked of intake.store.terms) {
    const { count, delayMs, group } = asked;
    const [priority, ttlMs] = [policy.priority ?? asked.priority, policy.ttlMs ?? asked.ttlMs];
    const [expiresAtMs, dueAtMs] = [ttlMs && step.nowMs + ttlMs, delayMs && step.nowMs + delayMs];
    const last = envelopes[envelopes.length - 1];
    const continues =
      last?.priority === priority &&
      last.expiresAtMs === expiresAtMs &&
      last.dueAtMs === dueAtMs &&
      (last.label?.group ?? "") === group;
    if (continues) last.count += count;
    else {
      const label = group ? labelFor(group, "") : plainLabel;
      envelopes.push({ count, priority, expiresAtMs, dueAtMs, label, deliveryCount: 0, attempts: 0 });
    }
  }
  const { lastValueKey } = policy;
  if (!lastValueKey) return;
  const keyed: Envelope[] = [];
  intake.inspect(policy, (index, subject, envelope) => {
    const value = subject.property(lastValueKey) ?? undefined;
    // The sign keeps an empty string from meaning no key.
    const key = value === undefined ? "" : `=${value}`;
    if (Number.isNaN(value) || Buffer.byteLength(key) > keyBytesMax + 1) {
      const cause = `The property ${lastValueKey} is the key of a last value, so it must be a number or up to ${keyBytesMax} bytes of text.`;
      intake.refuseFrom(index, new RelaisError("INVALID_MESSAGE", cause));
    }
    keyed.push({ ...envelope, count: 1, label: labelFor(envelope.label?.group ?? "", key) });
  });
  intake.envelopes = keyed;
}

/** The messages whose dedup id is new, or that have none. */
export function withoutDuplicates(step: Step, intake: Intake, destination: Destination, address: string): Span[] {
  const { terms, sizes } = intake.store;
  if (terms.every(({ dedupId }) => dedupId === "")) return [{ firstSequence: 0, count: sizes.length }];
  const fresh: Span[] = [];
  const inBatch = new Set<string>();
  for (const { count, dedupId: given } of terms) {
    // The topics of one destination, and a queue and its dead letters, each have their own ids.
    const dedupId = given && `${address.slice(destination.definition.address.length)} ${given}`;
    for (let left = count; left > 0; left--) {
      const isDuplicate = dedupId !== "" && (inBatch.has(dedupId) || destination.isDuplicate(dedupId, step.nowMs));
      if (!isDuplicate) addToSpans(fresh, intake.dedupIds.length);
      intake.dedupIds.push(isDuplicate ? "" : dedupId);
      inBatch.add(dedupId);
    }
  }
  return fresh;
}

/** Cuts stretches of a send down to its first `count` messages. Without `startOf` they follow one another. */
export function firstOf<Stretch extends { count: number }>(
  all: Stretch[],
  count: number,
  startOf?: (stretch: Stretch) => number,
): Stretch[] {
  const kept: Stretch[] = [];
  let end = 0;
  for (const stretch of all) {
    const start = startOf?.(stretch) ?? end;
    end = start + stretch.count;
    if (start < count) kept.push(end <= count ? stretch : { ...stretch, count: count - start });
  }
  return kept;
}
