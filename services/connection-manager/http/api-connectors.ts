import type { ConnectorStatus } from "../../../gen/relais/v1/operations.js";
import { defineConnector, destinationsOf } from "../../../lib/connectors/definition.js";
import { configRow } from "../../../lib/coordination/cluster-view.js";
import type { Gateway } from "../gateway.js";
import type { ShownConnector } from "./api-types.js";

/** `from` and `to` are for reading, and may name the far side's queues. A link needs the addresses here. */
export function withAddresses({ view }: Gateway, status: ConnectorStatus): ShownConnector {
  const record = view.tables.config.get(configRow)?.connectors?.[status.name];
  if (record === undefined) return { ...status, targets: [], asideQueues: [] };
  const definition = defineConnector(status.name, record);
  const { source, targets, queues } = definition;
  const needed = destinationsOf(definition);
  const asideQueues = Array.from(new Set(Object.values(queues))).filter((queue) => needed.includes(queue));
  return { ...status, source, targets, asideQueues };
}
