// Estimates the memory that a state takes. A measurement would count garbage, and would not fall when messages go.

import type { Label } from "../../../gen/relais/internal/v1/journal.js";
import { KiB } from "../../../lib/message/limits.js";

/** A chunk's columns lie outside the heap, where there is as much room again, so they count for less than they take. */
export const footprintBytes = { chunk: 6 * KiB, group: 400, lastValue: 100, dedupId: 96 };
const labelBytes = 136;

export function labelFootprint({ topic, group, key, dedupId, deadLetter }: Label): number {
  const history = deadLetter === undefined ? 0 : labelBytes + deadLetter.origin.length;
  // The index of last values has a copy of the key.
  return labelBytes + topic.length + group.length + 2 * key.length + dedupId.length + history;
}
