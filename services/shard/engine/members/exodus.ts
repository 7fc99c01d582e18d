import type { Label, Layout, Span } from "../../../../gen/relais/internal/v1/journal.js";
import { Cargo } from "../../../../gen/relais/internal/v1/journal.js";
import { MiB } from "../../../../lib/message/limits.js";
import { isRelocation, ownerOf } from "../../../../lib/routing/layout.js";
import type { Chunk } from "../../state/chunk.js";
import { staged } from "../../state/chunk.js";
import type { Queue } from "../../state/queue.js";
import type { Audience, Departure } from "../audience.js";
import { passOn, wayTo } from "../queues.js";
import type { Step } from "../step.js";
import { addToSpansOf } from "../step.js";
import { Handover, mayBeAckedLate } from "./handover.js";
import type { Peers } from "./peers.js";

const visitsMax = 32_768;
const passedOnMax = 4096;
/** An outbox is kept short, so that what waits stays under its queue's limits. */
export const outboxMax = { messages: 16_384, bytes: 16 * MiB };

export interface ExodusOwner {
  readonly peers: Peers;
  readonly pending: Set<Exodus>;
  /** The queue is handed over. Its messages can follow once the action is called. */
  onHandedOver(step: Step, audience: Audience, action: (step: Step) => void): void;
}

/** Passes on the messages of one queue that belong to another member, for as long as the members are changing. */
export class Exodus implements Departure {
  private readonly queue: Queue;
  private readonly isLeaving: boolean;
  /** For a subscription, or a plain queue, which move as a whole. */
  private readonly handover: Handover | undefined;
  private state: "here" | "announced" | "expected" = "here";
  private cursor = 0;
  /** Messages that could not go on this pass, and the groups that must wait for them. */
  private firstSkipped = Infinity;
  private readonly waitingGroups = new Set<string>();
  private passStartMs = 0;
  private nextPassAtMs: number | undefined;
  private readonly outboxes = new Set<Queue>();
  private turn = 0;
  private lastOwner: { label: Label; shard: number } | undefined;

  constructor(
    private readonly owner: ExodusOwner,
    readonly audience: Audience,
    private readonly layout: Layout,
    private readonly shard: number,
    /** For a subscription's dead letters, which follow it. */
    private readonly leader?: Exodus,
  ) {
    this.queue = audience.queue;
    this.isLeaving = !layout.next.includes(shard);
    const isWhole = this.queue.interest !== undefined || (isRelocation(layout) && !this.queue.holdsDeadLetters);
    this.handover = this.isLeaving && isWhole ? new Handover(audience) : undefined;
  }

  get isPaused(): boolean {
    return (this.leader ?? this).handover?.isPaused ?? false;
  }

  get isOver(): boolean {
    return this.queue.interest !== undefined && this.state === "expected";
  }

  /** How many messages may still have to go. */
  get leftCount(): number {
    const whole = this.leader ?? this;
    if ((whole.handover !== undefined && whole.state !== "expected") || this.firstSkipped < Infinity) return Infinity;
    return this.isLeaving ? this.queue.size : this.queue.nextSequence - this.cursor;
  }

  claims(step: Step, chunk: Chunk, slot: number): boolean {
    const whole = this.leader ?? this;
    if (whole.handover !== undefined) return whole.queue.isHandedOver;
    if (chunk.deliveryCounts[slot] !== 0 && mayBeAckedLate(step, this.audience)) return false;
    const owner = this.groupOwnerOf(chunk, slot);
    // While the link is down, consumers may as well have what needs no order.
    return owner === undefined ? this.isLeaving && step.surroundings.busConnected : owner !== this.shard;
  }

  wake(): void {
    this.owner.pending.add(this);
  }

  onRevealed(firstSequence: number): void {
    this.cursor = Math.min(this.cursor, firstSequence);
    this.wake();
  }

  tick(step: Step): void {
    const { queue, handover, owner } = this;
    if (handover !== undefined && this.state === "here") {
      const movedTo = queue.noted.movedTo ?? ownerOf(this.layout.next, queue.address);
      if (!queue.isHandedOver && !handover.isDue(step, owner.peers.get(step, movedTo).isReachable(step))) return;
      if (!queue.isHandedOver) step.record({ $case: "queueNoted", value: { ...queue.noted, movedTo } });
      this.state = "announced";
      owner.onHandedOver(step, this.audience, () => {
        this.state = "expected";
        this.wake();
      });
    }
    if (this.leader !== undefined && !this.isPaused) this.audience.stir();
    if (this.nextPassAtMs !== undefined && step.steadyMs >= this.nextPassAtMs) {
      [this.cursor, this.firstSkipped] = [Math.min(this.cursor, this.firstSkipped), Infinity];
      [this.passStartMs, this.nextPassAtMs] = [step.steadyMs, undefined];
      this.waitingGroups.clear();
    }
    if (this.cursor < queue.nextSequence) this.wake();
  }

  /** Does one slice. Returns what that cost, and whether more can be done at once or only when an outbox has room. */
  advance(step: Step): { cost: number; next: "more" | "blocked" | "idle" } {
    const { queue, outboxes } = this;
    const whole = this.leader ?? this;
    if (whole.handover !== undefined && whole.state !== "expected") return { cost: 1, next: "idle" };
    if (Array.from(outboxes).some(({ size, bytes }) => size >= outboxMax.messages || bytes >= outboxMax.bytes))
      return { cost: 1, next: "blocked" };

    const { next } = this.layout;
    const anyMember =
      whole.queue.noted.movedTo ?? (this.isLeaving ? (next[this.turn++ % next.length] as number) : this.shard);
    const isShy = whole.handover === undefined && mayBeAckedLate(step, this.audience);
    const firstSequence = Math.max(this.cursor, queue.chunks.from(this.cursor)?.firstSequence ?? queue.nextSequence);
    const parts = new Map<number, Span[]>();
    let [end, count] = [Math.min(firstSequence + visitsMax, queue.nextSequence), 0];
    this.passStartMs ||= step.steadyMs;
    queue.visit([{ firstSequence, count: end - firstSequence }], (chunk, slot) => {
      const sequence = chunk.firstSequence + slot;
      const target = (whole.handover ? undefined : this.groupOwnerOf(chunk, slot)) ?? anyMember;
      // A transaction's messages are looked at again when it commits.
      if (sequence >= end || target === this.shard || chunk.states[slot] === staged) return;
      const group = chunk.labels?.[slot]?.group ?? "";
      const mustWait =
        !chunk.isFree(slot) || (isShy && chunk.deliveryCounts[slot] !== 0) || queue.isGroupOut(chunk, slot);
      if (mustWait || this.waitingGroups.has(group)) {
        this.firstSkipped = Math.min(this.firstSkipped, sequence);
        if (group !== "") this.waitingGroups.add(group);
      } else {
        addToSpansOf(parts, target, sequence);
        if (++count === passedOnMax) end = sequence + 1;
      }
    });
    for (const [target, spans] of parts)
      outboxes.add(passOn(step, queue, spans, wayTo(target, queue.address, Cargo.SHARED)));
    this.cursor = end;
    const isAtEnd = end === queue.nextSequence;
    // A long pass is repeated seldom, so that one message that is held for hours costs little.
    if (isAtEnd && this.firstSkipped < Infinity)
      this.nextPassAtMs ??= step.steadyMs + Math.min(4 * (step.steadyMs - this.passStartMs), 10_000);
    return { cost: 1 + end - firstSequence, next: isAtEnd ? "idle" : "more" };
  }

  private groupOwnerOf(chunk: Chunk, slot: number): number | undefined {
    const label = chunk.labels?.[slot];
    if (!label?.group || this.queue.holdsDeadLetters) return undefined;
    if (label !== this.lastOwner?.label) this.lastOwner = { label, shard: ownerOf(this.layout.next, label.group) };
    return this.lastOwner.shard;
  }
}
