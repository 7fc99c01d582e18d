import { Message, type Value } from "../../gen/relais/v1/message.js";
import type { Misfortune } from "../../lib/connectors/definition.js";
import type { MessageBatch } from "../../lib/message/opaque.js";
import { encodeValue } from "../../lib/message/values.js";
import type { Letter } from "./letter.js";

const noteCharactersMax = 8192;

/** What a message is given when it is put aside. Each name is a property's, after "relais_". */
export type Notes = Record<string, string | number | undefined>;

/** The message itself is refused, so trying again is no use. */
export class Fault extends Error {
  constructor(
    message: string,
    readonly notes: Notes = {},
  ) {
    super(message);
  }
}

/** One attempt has failed, while other messages may get through. Any other error means that the far side is away. */
export class Setback extends Error {
  constructor(
    readonly kind: "error" | "timeout",
    message: string,
    readonly details: { isOutcomeUnknown?: boolean; retryAfterMs?: number | undefined; notes?: Notes } = {},
  ) {
    super(message);
  }
}

export function loopFault(place: string): Fault {
  return new Fault(`It is going round in a loop: it has been at ${place} before, or has made too many hops.`);
}

export function notesAsProperties(
  connector: string,
  reason: Misfortune,
  cause: string,
  notes: Notes = {},
): Map<string, Value> {
  const entries = Object.entries({ connector, reason, cause, ...notes }).flatMap(([name, value]) =>
    value === undefined
      ? []
      : [
          [
            `relais_${name}`,
            encodeValue(typeof value === "string" ? value.slice(0, noteCharactersMax).toWellFormed() : value, 0),
          ] as const,
        ],
  );
  return new Map(entries);
}

/** It loses its expiry and its trail, so that it waits for an operator, who may send it the same way again. */
export function putAside(letter: Letter, properties: Map<string, Value>): MessageBatch {
  try {
    return letter.encode(Message.encode({ properties }).finish());
  } catch {
    // Its headers have no room for the notes.
    return letter.encode(new Uint8Array(0));
  }
}
