import { AdminServiceDefinition } from "../../../gen/relais/v1/admin.js";
import type { RestoreRequest } from "../../../gen/relais/v1/backup.js";
import { asRelaisError } from "../../../lib/errors/relais-error.js";
import type { Asker } from "../catalog.js";
import type { Gateway } from "../gateway.js";

type CallTable = typeof import("./call-table.js");
let table: CallTable | undefined;

/** At the first call, since the configuration's schemas would take a fifth of the time to start. */
export async function loadAdminCalls(): Promise<CallTable> {
  table ??= await import("./call-table.js");
  return table;
}

type AdminCall = keyof typeof AdminServiceDefinition.methods;
export const adminCallNames = Object.keys(AdminServiceDefinition.methods) as AdminCall[];

export function isAdminCall(name: string): name is AdminCall {
  return Object.hasOwn(AdminServiceDefinition.methods, name);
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
  const { adminCalls, restoreNote } = table ?? (await loadAdminCalls());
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
