// After a failover a shard delivers again what a peer still holds. The peer keeps the first copy, which then stands for the latest.
import type { ReceivedMessage } from "../message.js";

const successors = new WeakMap<ReceivedMessage, ReceivedMessage>();
const committing = new WeakSet<ReceivedMessage>();

export function latestCopy(message: ReceivedMessage): ReceivedMessage {
  let latest = message;
  for (let next = successors.get(latest); next !== undefined; next = successors.get(latest)) latest = next;
  return latest;
}

/** Returns whether the peer holds the message already. */
export function adoptCopy(copy: ReceivedMessage): boolean {
  const { earlier } = copy;
  if (earlier === undefined || committing.has(earlier)) return false;
  copy.earlier = undefined;
  copy.origin.source.settler.forget(earlier);
  successors.set(earlier, copy);
  return true;
}

/** A commit names one delivery. If another follows, the commit fails, and the peer must be given that one. */
export function pinCopy(message: ReceivedMessage): ReceivedMessage {
  const latest = latestCopy(message);
  committing.add(latest);
  return latest;
}
