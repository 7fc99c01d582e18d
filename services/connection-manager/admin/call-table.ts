import type * as admin from "../../../gen/relais/v1/admin.js";
import { holdersOf } from "../../../lib/routing/layout.js";
import type { Asker } from "../catalog.js";
import { explain } from "../explain/explain.js";
import type { Gateway } from "../gateway.js";
import { resolveBranch } from "../two-phase-commit.js";
import { apply } from "./apply.js";
import { beginBackup, endBackup, readBackup } from "./backup.js";
import { disconnect, listConnections } from "./connections.js";
import { listConnectors, switchConnector } from "./connectors.js";
import { listDirectory, lookup } from "./directory.js";

import { deleteDestination, pause } from "./manage.js";
import { drain, status } from "./pods.js";
import { restore } from "./restore.js";
import { show } from "./show.js";
import { stats } from "./stats.js";
import { browse, sift } from "./walks.js";

const listPageMax = 5000;

/** The calls that need no session. Each is both a unary call and a session's command. */
export const adminCalls = {
  status,
  drain,
  apply,
  delete: deleteDestination,
  pause,

  show,
  stats,
  explain,
  listConnections,
  disconnect,
  listConnectors,
  switchConnector,

  beginBackup,
  readBackup,
  endBackup,
  restore,

  list({ view }: Gateway, { after }: admin.ListRequest, { pass }: Asker): admin.ListResponse {
    const rows = Array.from(view.tables.destinations).filter(
      ([address, { deleted }]) => !deleted && address > after && pass.touches(address),
    );
    const page = rows.sort(([left], [right]) => (left < right ? -1 : 1)).slice(0, listPageMax);
    return { destinations: page.map(([address, { layout }]) => ({ address, shards: holdersOf(layout) })) };
  },

  browse,
  sift,

  lookup,
  listDirectory,

  async listPrepared(
    gateway: Gateway,
    _: admin.ListPreparedRequest,
    { pass, timeoutMs }: Asker,
  ): Promise<admin.ListPreparedResponse> {
    const lists = gateway.allLinks().map(async (link) => {
      const { prepared } = await link.ask({ $case: "findBranches", value: "" }, "branches", timeoutMs);
      return prepared
        .filter(({ id }) => pass.owns(id?.owner ?? ""))
        .map(({ xid, atMs, participants }) => ({
          xid,
          preparedAtMs: atMs,
          shards: [link.shard, ...participants],
        }));
    });
    return {
      branches: (await Promise.all(lists)).flat().sort((left, right) => left.preparedAtMs - right.preparedAtMs),
    };
  },

  async resolve(gateway: Gateway, request: admin.ResolveRequest, asker: Asker): Promise<admin.ResolveResponse> {
    await resolveBranch(gateway, request, asker);
    return {};
  },
};

export { restoreNote } from "./restore.js";
