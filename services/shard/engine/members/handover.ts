import { deadLetterSuffix } from "../../../../lib/message/address.js";
import { graceMs } from "../../../../lib/message/limits.js";
import { held, locked } from "../../state/chunk.js";
import type { Queue } from "../../state/queue.js";
import type { Audience } from "../audience.js";
import type { Step } from "../step.js";

const patienceMs = { first: 2000, max: 16_000 };

/**
 * Finds the moment to move a queue as a whole: one at which no consumer holds a message, so that the order is kept and
 * no ack goes astray. It holds deliveries back for as long as the consumers are running empty.
 */
export class Handover {
  isPaused = false;
  private patienceMs = patienceMs.first;
  private progress = { outCount: 0, atMs: 0 };
  private restUntilMs = 0;
  /** The message that the last pause waited for in vain. */
  private obstacle: number | undefined;

  constructor(private readonly audience: Audience) {}

  /** Call it on each tick. Returns whether the moment has come. */
  isDue(step: Step, canLeave: boolean): boolean {
    const { steadyMs } = step;
    const { queue } = this.audience;
    const deadLetters = queue.interest && step.state.queuesByAddress.get(queue.address + deadLetterSuffix);
    const outCount = outCountOf(queue) + (deadLetters ? outCountOf(deadLetters) : 0);
    if (!canLeave || outCount === 0) {
      this.resume();
      return canLeave && (!mayBeAckedLate(step, this.audience) || !startsWithRedelivery(queue));
    }
    if (steadyMs < this.restUntilMs || (this.obstacle !== undefined && this.obstacle === oldestOut(queue)))
      return false;
    const isAnyoneWaiting = Array.from(this.audience.consumers).some(({ room }) => room > 0);
    if (!this.isPaused || outCount < this.progress.outCount || !isAnyoneWaiting) {
      this.isPaused = true;
      this.progress = { outCount, atMs: steadyMs };
    } else if (steadyMs - this.progress.atMs > this.patienceMs) {
      // An app may be waiting for more before it settles anything, or be slow.
      this.resume();
      this.obstacle = oldestOut(queue);
      this.restUntilMs = steadyMs + 2 * this.patienceMs;
      this.patienceMs = Math.min(2 * this.patienceMs, patienceMs.max);
    }
    return false;
  }

  private resume(): void {
    if (this.isPaused) this.audience.stir();
    this.isPaused = false;
  }
}

/** A consumer that was cut off may still acknowledge what it was given, and will look for it here. */
export function mayBeAckedLate({ steadyMs }: Step, audience: Audience): boolean {
  return steadyMs < audience.awaitedSinceMs + graceMs;
}

function outCountOf({ counts }: Queue): number {
  return (counts[held] as number) + (counts[locked] as number);
}

function oldestOut({ chunks }: Queue): number | undefined {
  for (let chunk = chunks.from(0); chunk !== undefined; chunk = chunks.after(chunk)) {
    const slot =
      chunk.heldCount > 0 || chunk.marks ? chunk.states.findIndex((state) => state === held || state === locked) : -1;
    if (slot >= 0) return chunk.firstSequence + slot;
  }
  return undefined;
}

function startsWithRedelivery(queue: Queue): boolean {
  let found = false;
  queue.offerReady((chunk, slot) => {
    found = chunk.deliveryCounts[slot] !== 0;
    return false;
  });
  return found;
}
