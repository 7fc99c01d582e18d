import type { ConnectorCounts } from "../../gen/relais/v1/operations.js";

export function putAsideOf(counts: ConnectorCounts | undefined): number {
  return counts ? counts.fault + counts.error + counts.timeout + counts.expired : 0;
}
