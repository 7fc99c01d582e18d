import type * as admin from "../../../gen/relais/v1/admin.js";
import type { RestoreRequest } from "../../../gen/relais/v1/backup.js";
import { asRelaisError } from "../../../lib/errors/relais-error.js";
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
import { restore, restoreNote } from "./restore.js";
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

type AdminCall = keyof typeof adminCalls;
export const adminCallNames = Object.keys(adminCalls) as AdminCall[];

export function isAdminCall(name: string): name is AdminCall {
  return Object.hasOwn(adminCalls, name);
}

/** These change something, or give everything away. */
const audited = new Set<AdminCall>([
  "apply",
  "delete",
  "pause",
  "sift",
  "drain",
  "resolve",
  "disconnect",
  "switchConnector",
  "beginBackup",
  "restore",
]);

/** Each call checks its caller's rights. */
export async function callAdmin(name: AdminCall, gateway: Gateway, request: object, asker: Asker): Promise<object> {
  const { pass } = asker;
  // A configuration holds passwords, so its changes are noted instead.
  const {
    configJson: _,
    cursor,
    ...shown
  } = (name === "restore" ? restoreNote(request as RestoreRequest) : request) as {
    configJson?: string;
    cursor?: object;
    dryRun?: boolean;
  };
  const isAudited = audited.has(name) && !shown.dryRun;
  try {
    pass.requireAnyRight();
    const response = (await adminCalls[name](gateway, request as never, asker)) as {
      changes?: string[];
      count?: number;
    };
    const { changes, count } = response;
    // A caller can start a walk with any cursor, so each slice that takes messages is noted.
    if (isAudited && (cursor === undefined || (name === "sift" && count !== 0)))
      pass.audit({ call: name, ...shown, changes, count }, "administered");
    return response;
  } catch (error) {
    const { code } = asRelaisError(error);
    if (isAudited) pass.audit({ call: name, ...shown, code }, "failed to administer");
    throw error;
  }
}
