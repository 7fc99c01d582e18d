import type { SendRequest, SendResponse, Sent } from "../../gen/relais/v1/broker.js";
import { fromFailure, RelaisError } from "../../lib/errors/relais-error.js";
import { parseSendAddress } from "../../lib/message/address.js";
import { batchOf } from "../../lib/message/opaque.js";
import { promised } from "../../lib/wire/request-table.js";
import type { Asker } from "./catalog.js";
import type { Gateway } from "./gateway.js";

export function intakeIsFull(): RelaisError {
  return new RelaisError("LIMIT_REACHED", "Too many sends are waiting for their shards. Try again later.");
}

/** A send for a client that keeps no stream. If one message is invalid, none is stored. */
export async function sendAllOrNone(
  gateway: Gateway,
  { address, messages }: SendRequest,
  asker: Asker,
): Promise<SendResponse> {
  const parsed = parseSendAddress(address);
  asker.pass.require("send", parsed);
  // A call cannot be left unread as a stream can.
  if (gateway.intakeFull) throw intakeIsFull();
  const bytes = batchOf(messages);
  const batch = gateway.check(bytes, asker.pass, true);
  if (batch.refusal !== undefined) {
    const place =
      messages.length > 1 ? ` It is number ${batch.sizes.length + 1} of ${messages.length}, and none was stored.` : "";
    throw new RelaisError(batch.refusal.code, batch.refusal.message + place);
  }
  gateway.intakeBytes += bytes.length;
  try {
    const route = await gateway.catalog.findOrCreate(parsed, asker);
    const { stored, refusal } = await promised<Sent>((done) =>
      gateway.send(route, { batch }, undefined, asker.timeoutMs, done),
    );
    if (refusal === undefined) return { stored };
    const cause = fromFailure(refusal);
    if (stored === 0) throw cause;
    // A queue can fill up in the middle, and "refused" would say that repeating all is safe.
    throw new RelaisError(
      cause.code,
      `${cause.message} The first ${stored} of ${messages.length} were stored.`,
      "unknown",
    );
  } finally {
    gateway.intakeBytes -= bytes.length;
  }
}
