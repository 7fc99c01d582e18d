import { isDeepStrictEqual } from "node:util";
import type { Place } from "../../../gen/relais/internal/v1/journal.js";
import type { ApplyRequest, ApplyResponse } from "../../../gen/relais/v1/admin.js";
import { invalidConfig, withoutNulls } from "../../../lib/config/schema.js";
import {
  configRow,
  type SharedRecord,
  sharedBytesMax,
  withoutRevision,
} from "../../../lib/coordination/cluster-view.js";
import { type Address, formatAddress, parseAddress, rootOf } from "../../../lib/message/address.js";
import type { Asker, Change } from "../catalog.js";
import type { Gateway } from "../gateway.js";
import { planAccess } from "./apply-access.js";
import { planConnectors } from "./apply-connectors.js";
import { type ConfigFile, type NamedDestination, parseConfig } from "./config-file.js";
import { checkDestination } from "./config-schema.js";
import { differences, merged } from "./differences.js";
import { partOf, redefine, setupsOf } from "./manage.js";

const concurrency = 32;
/** A change of members with little to move is over by then. Any other goes on in the background. */
const reshapeWaitMs = 3000;

export async function apply(
  gateway: Gateway,
  { configJson, dryRun, merge }: ApplyRequest,
  caller: Asker,
): Promise<ApplyResponse> {
  const { catalog } = gateway;
  const { pass, timeoutMs } = caller;
  if (!merge) pass.requireAdministrator("replace the configuration");
  const file = parseConfig(configJson, merge);
  const isBrokerWide =
    !merge ||
    file.autoCreate !== undefined ||
    file.limits !== undefined ||
    file.allowedOrigins !== undefined ||
    file.directory.size + file.connectors.size + Object.keys({ ...file.users, ...file.issuers }).length > 0;
  if (isBrokerWide) pass.requireAdministrator("change users, limits, origins, routes, connectors or the directory");
  for (const { section, address, config } of file.destinations) {
    if (Object.keys(config as object).length === 0) pass.requireTouch(address, "create");
    else pass.requireCharge(address);
    const { deadLetterQueue, expiryQueue } = checkDestination(section, address.name, withoutNulls(config));
    for (const target of [deadLetterQueue ?? [], expiryQueue ?? []].flat()) pass.require("send", parseAddress(target));
  }
  const named = new Map(file.destinations.map((destination) => [formatAddress(destination.address), destination]));
  const connectors = await planConnectors(gateway, file, merge, caller);
  await connectors.addDestinations(named);
  const currentConfig = (address: Address): object => catalog.live(rootOf(address))?.[partOf(address)]?.config ?? {};
  const wantedConfig = ({ address, config }: NamedDestination): object =>
    withoutNulls(merge ? merged(currentConfig(address), config) : config) as object;
  const targetsOf = (text: string): string[] => {
    const address = parseAddress(text);
    const config = named.has(text) ? wantedConfig(named.get(text) as NamedDestination) : currentConfig(address);
    const { deadLetterQueue, expiryQueue } = checkDestination(
      address.kind === "topic" ? "topics" : "queues",
      address.name,
      config,
    );
    return [deadLetterQueue ?? [], expiryQueue ?? []].flat();
  };

  const roots = new Set<string>();
  const reached = new Set(named.keys());
  for (let fresh = Array.from(reached); fresh.length > 0; ) {
    const unread = Array.from(new Set(fresh.map((text) => rootOf(parseAddress(text))))).filter(
      (root) => !roots.has(root),
    );
    for (const root of unread) roots.add(root);
    await inParallel(unread, (root) => catalog.fetch("destinations", root));
    fresh = fresh.flatMap(targetsOf).filter((target) => !reached.has(target) && reached.add(target));
  }
  refuseCycles(reached, targetsOf);
  for (const destination of named.values()) {
    const { section, address } = destination;
    const { shards = [] } = checkDestination(section, address.name, wantedConfig(destination));
    const unknown = shards.find((shard) => gateway.view.shard(shard) === undefined);
    if (unknown !== undefined)
      throw invalidConfig(
        [section, address.name, "shards"],
        `there is no shard ${unknown}; the shards are ${gateway.view.shardIds().join(", ")}`,
      );
  }

  const missing = Array.from(roots).filter((root) => catalog.live(root) === undefined);
  const changes = missing.map((root) => `create ${root}`);
  for (const [text, destination] of named)
    changes.push(...differences(`${text} `, currentConfig(destination.address), wantedConfig(destination)));
  const access = isBrokerWide ? await planAccess(gateway, file, merge, timeoutMs) : undefined;
  changes.push(
    ...(await applyShared(gateway, file, merge, true, timeoutMs)),
    ...(access?.changes ?? []),
    ...connectors.changes,
  );
  catalog.checkCreation(missing, pass);
  if (dryRun) return { changes };

  // A destination is created with its settings, or a send could slip in before them. Those that it names come first.
  const settled = new Map<string, Promise<void>>();
  const settle = (text: string): Promise<void> => {
    settled.set(text, settled.get(text) ?? setUp(text));
    return settled.get(text) as Promise<void>;
  };
  const setUp = async (text: string): Promise<void> => {
    const [address, destination] = [parseAddress(text), named.get(text)];
    await undefined;
    await Promise.all(targetsOf(text).map(settle));
    const change: Change = (current) => {
      if (destination === undefined) return current ? undefined : {};
      const [config, part] = [wantedConfig(destination), partOf(address)];
      if (current !== undefined && isDeepStrictEqual(config, currentConfig(address))) return undefined;
      const { sendingPaused, deliveryPaused } = current?.[part]?.settings ?? {};
      const { members, shards, ...wishes } = checkDestination(destination.section, address.name, config);
      const [deadLetterQueue, expiryQueue] = [wishes.deadLetterQueue, wishes.expiryQueue].map((target) =>
        placeOf(gateway, target),
      );
      return {
        ...setupsOf(current),
        [part]: {
          config,
          members,
          shards,
          settings: { ...wishes, deadLetterQueue, expiryQueue, sendingPaused, deliveryPaused },
        },
      };
    };
    await redefine(gateway, rootOf(address), change, caller);
  };
  await inParallel(Array.from(named.keys()), settle);
  await applyShared(gateway, file, merge, false, timeoutMs);
  await access?.commit();
  changes.push(...(await connectors.commit()));
  const waitMs = Math.min(reshapeWaitMs, timeoutMs / 2);
  await Promise.all(Array.from(roots, (root) => catalog.until(root, waitMs, (record) => catalog.isSettled(record))));
  const unsettled = Array.from(roots).filter((root) => !catalog.isSettled(catalog.live(root)));
  return {
    changes: [...changes, ...unsettled.map((root) => `${root} is still changing its members: see relais show`)],
  };
}

function placeOf({ catalog }: Gateway, address: string | undefined): Place | undefined {
  const route = address === undefined ? undefined : catalog.known(parseAddress(address));
  return route && { shard: route.layout.members[0] as number, address: route.target.address };
}

async function applyShared(
  { catalog, view }: Gateway,
  file: ConfigFile,
  merge: boolean,
  dryRun: boolean,
  timeoutMs: number,
): Promise<string[]> {
  for (let row = await catalog.fetch("config", configRow); ; ) {
    const current = { autoCreate: row?.autoCreate ?? true, directory: row?.directory ?? {} };
    const entries = Array.from(new Map([...Object.entries(merge ? current.directory : {}), ...file.directory]));
    const directory = Object.fromEntries(entries.filter((entry): entry is [string, object] => entry[1] !== null));
    const wanted: SharedRecord = { autoCreate: file.autoCreate ?? (merge ? current.autoCreate : true), directory };
    if (Buffer.byteLength(JSON.stringify({ ...row, ...wanted })) > sharedBytesMax)
      throw invalidConfig(["directory"], "it is larger than 1 MiB");
    const changes = differences("", current, wanted);
    if (dryRun || changes.length === 0) return changes;
    row = await view.swap(
      "config",
      configRow,
      row?.revision ?? 0,
      { ...(row && withoutRevision(row)), ...wanted },
      timeoutMs,
    );
  }
}

function refuseCycles(addresses: Iterable<string>, targetsOf: (address: string) => string[]): void {
  const cleared = new Set<string>();
  const follow = (address: string, path: string[]): void => {
    if (path.includes(address)) {
      throw invalidConfig(
        [],
        `dead or expired messages would go round in a cycle, ${[...path.slice(path.indexOf(address)), address].join(" to ")}`,
      );
    }
    if (path.length > 100) throw invalidConfig([], `more than 100 queues pass dead letters on, from ${path[0]}`);
    if (!cleared.has(address)) for (const target of targetsOf(address)) follow(target, [...path, address]);
    cleared.add(address);
  };
  for (const address of addresses) follow(address, []);
}

export async function inParallel<Item>(
  items: readonly Item[],
  action: (item: Item) => Promise<unknown>,
): Promise<void> {
  const left = items.values();
  const work = async (): Promise<void> => {
    for (const item of left) await action(item);
  };
  await Promise.all(Array.from({ length: concurrency }, work));
}
