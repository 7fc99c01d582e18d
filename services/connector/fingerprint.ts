import { createHash } from "node:crypto";
import type { QueuedMessage } from "../../client/message.js";
import type { Message } from "../../gen/relais/v1/message.js";
import { type AppValue, encodeValue } from "../../lib/message/values.js";
import type { Position } from "./courier.js";

export function fingerprint(facts: readonly (string | number)[], content: Uint8Array = new Uint8Array(0)): string {
  return createHash("sha256").update(JSON.stringify(facts)).update(content).digest("hex").slice(0, 32);
}

/** The same for each attempt. Senders choose ids, so an id alone would let one message pass for another. */
export function fingerprintOf(
  { id, timestampMs }: QueuedMessage,
  { origin, sequence }: Position,
  body: Uint8Array,
): string {
  // Without an id, only its place tells it from its like.
  return fingerprint(id ? [id, timestampMs] : [origin.queue.shard, origin.queue.id, sequence], body);
}

/** The headers of a message that is stored once, however often the thing with this fingerprint is fetched. */
export function headersFor(print: string, nowMs: number, properties: Record<string, AppValue | undefined>): Message {
  return {
    identity: { $case: "id", value: `ID:${print}` },
    dedupId: print,
    timestampMs: BigInt(nowMs),
    properties: new Map(
      Object.entries(properties).flatMap(([name, value]) =>
        value === undefined ? [] : [[name, encodeValue(value, 0)]],
      ),
    ),
  };
}
