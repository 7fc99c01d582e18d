import type { Conversation } from "../../client/conversation/conversation.js";
import type { FeedOptions } from "../../client/conversation/feed.js";
import { timerMsMax } from "../../lib/errors/settings.js";
import type { Job } from "./job.js";

/** A shard gives a silent link up after 10 s. */
const predecessorMsMax = 15_000;
const pollMs = 50;

/** What a connector that sends messages out consumes. A subscription has the selector already. */
export function sourceOf({ definition, settings }: Job<{ selector?: string }>): { from: string; options: FeedOptions } {
  const from = definition.source as string;
  const selector = from.startsWith("queue:") ? settings.selector : undefined;
  // Calls have their own timeouts. A queue's deadline would give away, or dead-letter, a message that is being delivered.
  return { from, options: { selector, ackDeadlineMs: timerMsMax } };
}

/**
 * Messages that an earlier owner still holds, or has left in a transaction, would be overtaken. On a queue, what other
 * consumers hold cannot be told from those.
 */
export async function awaitPredecessor(job: Job, { channel }: Conversation, address: string): Promise<void> {
  const isOwn = address.startsWith("subscription:");
  for (let waitedMs = 0; waitedMs < predecessorMsMax && !job.stopping.aborted; waitedMs += pollMs) {
    // A far queue may not exist yet, and consuming will name any other fault.
    const shown = await channel.call({ $case: "show", value: { address } }, "show").catch(() => undefined);
    if (shown === undefined || shown.inFlight + shown.locked === 0 || (shown.consumers > 0 && !isOwn)) return;
    await job.sleep(pollMs);
  }
}
