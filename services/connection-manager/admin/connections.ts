import type { Findings, Survey } from "../../../gen/relais/internal/v1/inspection.js";
import type * as operations from "../../../gen/relais/v1/operations.js";
import { RelaisError } from "../../../lib/errors/relais-error.js";
import type { ShardLink } from "../../../lib/routing/shard-link.js";
import type { Asker } from "../catalog.js";
import type { Gateway } from "../gateway.js";

export async function listConnections(
  gateway: Gateway,
  _: operations.ListConnectionsRequest,
  asker: Asker,
): Promise<operations.ListConnectionsResponse> {
  const { connections, total } = await survey(gateway, {}, asker);
  return { connections, total };
}

export async function disconnect(
  gateway: Gateway,
  request: operations.DisconnectRequest,
  asker: Asker,
): Promise<operations.DisconnectResponse> {
  // An empty text would match every connection that has no user or client id.
  if (!request.subject?.value) throw new RelaisError("INVALID_ARGUMENT", "Name a connection, a user or a client id.");
  asker.pass.requireAdministrator("end connections");
  return { count: (await survey(gateway, { disconnect: request }, asker)).total };
}

/** Asks every connection manager and connector process. */
export function survey(gateway: Gateway, question: Partial<Survey>, { pass, timeoutMs }: Asker): Promise<Findings> {
  const links = gateway.allLinks();
  const link = links.find(({ hindrance }) => hindrance === "") ?? (links[0] as ShardLink);
  const user = pass.isAdministrator ? undefined : pass.user;
  return link.ask(
    { $case: "survey", value: { id: 0, user, disconnect: undefined, ...question } },
    "findings",
    timeoutMs,
  );
}
