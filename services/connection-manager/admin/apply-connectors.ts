import { isDeepStrictEqual } from "node:util";
import { invalidConfig, withoutNulls } from "../../../lib/config/schema.js";
import { type ConnectorDefinition, defineConnector, destinationsOf } from "../../../lib/connectors/definition.js";
import type { ConnectorRecord } from "../../../lib/coordination/cluster-view.js";
import { configRow, sharedBytesMax } from "../../../lib/coordination/cluster-view.js";
import { formatAddress, parseAddress, rootOf } from "../../../lib/message/address.js";
import type { Asker } from "../catalog.js";
import type { Gateway } from "../gateway.js";
import type { ConfigFile, NamedDestination } from "./config-file.js";
import { removeRetired, subscribeFor, updateShared } from "./connectors.js";
import { differences, merged } from "./differences.js";
import { partOf, pause } from "./manage.js";

const connectorsMax = 1000;

type Records = Map<string, ConnectorRecord>;

export interface ConnectorPlan {
  readonly changes: string[];
  /** Adds those that the connectors need to the ones that the configuration names. */
  addDestinations(named: Map<string, NamedDestination>): Promise<void>;
  /** Once those exist. Gives more changes. */
  commit(): Promise<string[]>;
}

export async function planConnectors(
  gateway: Gateway,
  file: ConfigFile,
  merge: boolean,
  asker: Asker,
): Promise<ConnectorPlan> {
  if (merge && file.connectors.size === 0)
    return { changes: [], addDestinations: async () => {}, commit: async () => [] };
  const { catalog } = gateway;
  const row = await catalog.fetch("config", configRow);
  const current: Records = new Map(Object.entries(row?.connectors ?? {}));
  const wanted = wantedRecords(current, file, merge);
  // Those that a merge does not name may be changing under another apply.
  const definitions = definitionsOf(new Map(Array.from(wanted).filter(([name]) => file.connectors.has(name))));
  const earlier = new Map(definitionsOf(current).map((definition) => [definition.name, definition]));
  if (wanted.size > connectorsMax) throw invalidConfig(["connectors"], `with the routes they may be ${connectorsMax}`);
  if (Buffer.byteLength(JSON.stringify({ ...row, connectors: Object.fromEntries(wanted) })) > sharedBytesMax)
    throw invalidConfig(["connectors"], "with the routes and the directory they take more than 1 MiB");

  return {
    changes: changesBetween(current, wanted),
    async addDestinations(named) {
      const stated = new Map(named);
      for (const definition of definitions) {
        for (const text of destinationsOf(definition)) {
          const full = parseAddress(text, true);
          const address = full.kind === "topic" ? parseAddress(rootOf(full)) : full;
          const key = formatAddress(address);
          if (!named.has(key)) await catalog.fetch("destinations", rootOf(address));
          const live = catalog.live(rootOf(address))?.[partOf(address)]?.config;
          const config = (named.get(key)?.config ?? live ?? {}) as object;
          // The shard takes a message away when its own time is up, so the queue must know where that goes.
          const given = expiryQueueIn(stated.get(key)?.config);
          const kept = given !== null && (merge || !stated.has(key)) ? expiryQueueIn(live) : undefined;
          const own = given ?? (kept === earlier.get(definition.name)?.queues.expired ? undefined : kept);
          const expiry = definition.type === "http" &&
            key === definition.source && { expiryQueue: own ?? definition.queues.expired };
          named.set(key, {
            section: address.kind === "topic" ? "topics" : "queues",
            address,
            config: { ...config, ...expiry },
          });
        }
      }
    },
    async commit() {
      for (const definition of definitions) {
        const { name, source, settings } = definition;
        const accepted = earlier.get(name)?.source !== source || settingOf(current.get(name), "accepting");
        if (source?.startsWith("subscription:")) await subscribeFor(gateway, definition, asker);
        else if (source !== undefined && (settings.accepting ?? true) !== accepted)
          await pause(gateway, { address: source, sending: accepted, delivery: undefined }, asker);
      }
      await updateShared(gateway, asker, (shared) => {
        const before: Records = new Map(Object.entries(shared.connectors ?? {}));
        const after = wantedRecords(before, file, merge);
        const retired = new Map(Object.entries(shared.retired ?? {}));
        for (const { name, source } of definitionsOf(before))
          if (source?.startsWith("subscription:")) retired.set(source, `queue:${name}.leftover`);
        for (const { source = "" } of definitionsOf(after)) retired.delete(source);
        return { connectors: Object.fromEntries(after), retired: Object.fromEntries(retired) };
      });
      // An apply that ran beside this one may have changed or removed a subscription before the record was written.
      const latest = Object.entries((await catalog.fetch("config", configRow))?.connectors ?? {});
      const changed = latest.filter(
        ([name]) =>
          file.connectors.has(name) && !isDeepStrictEqual(current.get(name)?.config, wanted.get(name)?.config),
      );
      for (const definition of definitionsOf(new Map(changed)))
        if (definition.source?.startsWith("subscription:")) await subscribeFor(gateway, definition, asker);
      return removeRetired(gateway, asker);
    },
  };
}

function definitionsOf(records: Records): ConnectorDefinition[] {
  return Array.from(records, ([name, record]) => defineConnector(name, record));
}

function expiryQueueIn(config: unknown): string | null | undefined {
  return (config as { expiryQueue?: string | null } | undefined)?.expiryQueue;
}

function settingOf(record: Pick<ConnectorRecord, "config"> | undefined, name: "accepting" | "sending"): boolean {
  return (record?.config as Record<string, unknown> | undefined)?.[name] !== false;
}

function wantedRecords(current: Records, file: ConfigFile, merge: boolean): Records {
  const wanted: Records = new Map(merge ? current : []);
  for (const [name, { section, config: given }] of file.connectors) {
    const before = current.get(name);
    if (merge && before !== undefined && before.section !== section)
      throw invalidConfig([section, name], `there is one of that name in ${before.section}`);
    const config = withoutNulls(merge ? merged(before?.config, given) : given);
    // What an operator has switched stays so, until the setting itself changes.
    const isKept = before !== undefined && settingOf(before, "sending") === settingOf({ config }, "sending");
    if (config === null) wanted.delete(name);
    else wanted.set(name, { section, config, sending: isKept ? before.sending : settingOf({ config }, "sending") });
  }
  return wanted;
}

function changesBetween(current: Records, wanted: Records): string[] {
  return Array.from(new Set([...current.keys(), ...wanted.keys()])).flatMap((name) => {
    const [before, after] = [current.get(name), wanted.get(name)];
    const title = `${(after ?? before)?.section === "routes" ? "route" : "connector"} ${name}`;
    if (before === undefined || after === undefined) return `${before ? "remove" : "create"} ${title}`;
    return isDeepStrictEqual(before.config, after.config)
      ? []
      : differences(`${title} `, before.config as object, after.config as object);
  });
}
