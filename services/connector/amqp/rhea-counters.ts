// AMQP's ids and counts wrap at 2^32, and a peer may start them anywhere. rhea only ever adds to its own.
import type { Receiver, Session } from "rhea";

/** Half the range, which leaves room for all that may wait to be sent. */
const outgoingFramesMax = 2 ** 31;

interface CountingSession {
  readonly incoming: { next_delivery_id: number; next_transfer_id: number; max_transfer_id: number; window: number };
  readonly outgoing: { next_transfer_id: number };
}

interface CountingReceiver {
  delivery_count: number;
  readonly remote: { attach: { initial_delivery_count?: number } };
}

/** Call it once the link is attached, before it has credit. Call what it returns after each transfer. */
export function followWraps(receiver: Receiver): () => void {
  const link = receiver as unknown as CountingReceiver;
  const { incoming } = receiver.session as unknown as CountingSession;
  link.delivery_count = link.remote.attach.initial_delivery_count ?? 0;
  return () => {
    link.delivery_count >>>= 0;
    incoming.next_delivery_id >>>= 0;
    // A flow from the peer has wrapped the one and not the other, so the window would never seem to run low.
    if (incoming.max_transfer_id - incoming.next_transfer_id > incoming.window) incoming.max_transfer_id = 0;
  };
}

/** rhea cannot send past the wrap. A send that fails makes the bridge finish the others, and dial again. */
export function checkIdsLeft(session: Session): void {
  if ((session as unknown as CountingSession).outgoing.next_transfer_id >= outgoingFramesMax)
    throw new Error("The session has used up its transfer ids.");
}
