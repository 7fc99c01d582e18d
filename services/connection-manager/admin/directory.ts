import type * as admin from "../../../gen/relais/v1/admin.js";
import { configRow } from "../../../lib/coordination/cluster-view.js";
import { quote, RelaisError } from "../../../lib/errors/relais-error.js";
import { parseAddress, rootOf } from "../../../lib/message/address.js";
import type { Asker } from "../catalog.js";
import type { Gateway } from "../gateway.js";
import { directoryEntry } from "./config-schema.js";

export async function lookup(
  gateway: Gateway,
  { name }: admin.LookupRequest,
  { pass }: Asker,
): Promise<admin.LookupResponse> {
  const directory = await directoryOf(gateway);
  if (!Object.hasOwn(directory, name)) throw new RelaisError("NOT_FOUND", `The directory has no entry ${quote(name)}.`);
  const { found } = directoryEntry(directory[name]);
  if (found.entry?.$case === "destination") pass.requireTouch(parseAddress(found.entry.value, true));
  return found;
}

export async function listDirectory(
  gateway: Gateway,
  _: admin.ListDirectoryRequest,
  { pass }: Asker,
): Promise<admin.ListDirectoryResponse> {
  const directory = await directoryOf(gateway);
  const entries = Object.keys(directory)
    .sort()
    .map((name) => directoryEntry(directory[name], name))
    .filter(({ found: { entry } }) => {
      const address = entry?.$case === "destination" ? parseAddress(entry.value, true) : undefined;
      return address === undefined || address.kind === "subscription" || pass.touches(rootOf(address));
    });
  return { entries };
}

async function directoryOf({ catalog, view }: Gateway): Promise<Readonly<Record<string, unknown>>> {
  // While etcd is away, apps must still be able to start.
  const row = await catalog.fetch("config", configRow).catch(() => view.tables.config.get(configRow));
  return row?.directory ?? {};
}
