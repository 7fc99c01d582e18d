import type { ConnectorStatus, Finding } from "../../../gen/relais/v1/operations.js";
import { defineConnector } from "../../../lib/connectors/definition.js";
import { configRow } from "../../../lib/coordination/cluster-view.js";
import type { RelaisError } from "../../../lib/errors/relais-error.js";
import { listConnectors } from "../admin/connectors.js";
import type { Asker } from "../catalog.js";
import type { Gateway } from "../gateway.js";
import { finding } from "./finding.js";

/** About the routes and connectors that take from these addresses. Their names and faults are for administrators only. */
export async function connectorFindings(gateway: Gateway, addresses: Set<string>, asker: Asker): Promise<Finding[]> {
  if (!asker.pass.isAdministrator) return [];
  const sources = new Map<string, string>();
  for (const [name, record] of Object.entries(gateway.view.tables.config.get(configRow)?.connectors ?? {})) {
    const { source } = defineConnector(name, record);
    if (source !== undefined && addresses.has(source)) sources.set(name, source);
  }
  if (sources.size === 0) return [];
  const { connectors } = await listConnectors(gateway, {}, asker).catch((error: RelaisError) =>
    error.code === "UNAVAILABLE" ? { connectors: [] } : Promise.reject(error),
  );
  return connectors.flatMap((status) => {
    const source = sources.get(status.name);
    return source === undefined ? [] : about(status, source);
  });
}

function about({ name, type, state, sending, fault }: ConnectorStatus, address: string): Finding | [] {
  const subject = `Its ${type === "route" ? "route" : "connector"} ${name}`;
  if (!sending) {
    const advice = `Run: relais connectors start ${name.startsWith("-") ? "-- " : ""}${name}`;
    return finding("connector-stopped", address, `${subject} is stopped.`, advice);
  }
  if (state === "unowned") {
    const advice = 'Check that a "relais connector" pod runs, and that it reaches etcd and the shard pods.';
    return finding("connector-unowned", address, `${subject} is run by no process.`, advice);
  }
  if (state !== "failing") return [];
  return finding("connector-failing", address, `${subject} is failing: ${fault}`, "Mend that. It keeps trying.");
}
