import type { Span } from "../../../gen/relais/internal/v1/journal.js";
import { type Chunk, delayed, slotsPerChunk } from "../state/chunk.js";
import { expire } from "./failures.js";
import { addToSpans, type Step } from "./step.js";

/** These bound one slice of a mass expiry, so that other work is not held up. */
const wakeChunksMax = 512;
const expiriesMax = 4096;

/** Does one slice of expiring messages and ending their delays. */
export function wakeMessages(step: Step): void {
  for (let [woken, expired] = [0, 0]; woken < wakeChunksMax && expired < expiriesMax; woken++) {
    const chunk = step.state.schedule.due(step.nowMs);
    if (chunk === undefined) return;
    expired += wakeChunk(step, chunk);
  }
}

/** Returns how many messages expired. */
function wakeChunk(step: Step, chunk: Chunk): number {
  const { queue, dueAtMs } = chunk;
  const expired: Span[] = [];
  let nextAtMs = Infinity;
  for (let slot = 0; slot < slotsPerChunk; slot++) {
    if (!chunk.isFree(slot)) continue;
    const expiry = chunk.expiryOf(slot) || Infinity;
    const due = chunk.states[slot] === delayed ? (dueAtMs?.[slot] as number) : Infinity;
    if (expiry <= step.nowMs) addToSpans(expired, chunk.firstSequence + slot);
    else if (due > step.nowMs) nextAtMs = Math.min(nextAtMs, due, expiry);
    else {
      queue.release(chunk, slot);
      nextAtMs = Math.min(nextAtMs, expiry);
    }
  }
  step.state.schedule.set(chunk, nextAtMs);
  if (expired.length > 0) expire(step, queue, expired);
  return expired.reduce((sum, { count }) => sum + count, 0);
}
