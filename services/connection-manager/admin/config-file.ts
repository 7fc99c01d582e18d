import { invalidConfig, withoutNulls } from "../../../lib/config/schema.js";
import { defineConnector } from "../../../lib/connectors/definition.js";
import type { ConnectorRecord } from "../../../lib/coordination/cluster-view.js";
import { describe } from "../../../lib/errors/relais-error.js";
import { type Address, formatAddress, parseAddress, rootOf, temporaryShard } from "../../../lib/message/address.js";
import { MiB } from "../../../lib/message/limits.js";
import { checkIssuer, checkQuotas, checkUser } from "./access-schema.js";
import { checkDestination, checkSections, directoryEntry } from "./config-schema.js";

const configBytesMax = 4 * MiB;

export interface NamedDestination {
  readonly section: "queues" | "topics";
  readonly address: Address;
  /** It may have nulls, which take settings away in a merge. */
  readonly config: unknown;
}

export interface ConfigFile {
  readonly autoCreate: boolean | undefined;
  readonly destinations: NamedDestination[];
  /** Null for an entry that a merge is to remove. */
  readonly directory: Map<string, object | null>;
  /** As they were written, with the nulls that take things away in a merge. */
  readonly users: Record<string, unknown>;
  readonly issuers: Record<string, unknown>;
  readonly limits: unknown;
  /** Routes too. A null config asks a merge to remove it. */
  readonly connectors: Map<string, Pick<ConnectorRecord, "section" | "config">>;
  readonly allowedOrigins: string[] | undefined;
}

/** Checks all that can be checked without knowing the cluster. */
export function parseConfig(json: string, isPartial = false): ConfigFile {
  if (json.length > configBytesMax) throw invalidConfig([], "it is larger than 4 MiB");
  let content: unknown;
  try {
    content = JSON.parse(json);
  } catch {
    // The parser's message quotes the text, which may hold a password.
    throw invalidConfig([], "it is not JSON");
  }
  const sections = checkSections(content);
  const destinations = new Map<string, NamedDestination>();
  for (const section of ["queues", "topics"] as const) {
    for (const [name, config] of Object.entries(sections[section] ?? {})) {
      const address = addressOf(section, name);
      if (destinations.has(formatAddress(address))) throw invalidConfig([section, name], "it is named twice");
      checkDestination(section, name, withoutNulls(config ?? {}));
      destinations.set(formatAddress(address), { section, address, config: config ?? {} });
    }
  }
  const entries = Object.entries(sections.directory ?? {}).map(
    ([name, entry]) => [name, withoutNulls(entry) as object | null] as const,
  );
  for (const [name, entry] of entries) if (entry !== null) directoryEntry(entry, name);
  const { users = {}, issuers = {}, limits } = sections;
  for (const [name, user] of Object.entries(users)) checkUser(name, user ?? {});
  for (const [name, issuer] of Object.entries(issuers)) if (issuer !== null) checkIssuer(name, issuer);
  checkQuotas(limits);
  const connectors: ConfigFile["connectors"] = new Map();
  for (const section of ["routes", "connectors"] as const) {
    for (const [name, config] of Object.entries(sections[section] ?? {})) {
      if (connectors.has(name)) throw invalidConfig([section, name], "a route has the same name");
      if (!isPartial) defineConnector(name, { section, config });
      connectors.set(name, { section, config });
    }
  }
  return {
    connectors,
    users,
    issuers,
    limits,
    allowedOrigins: sections.allowedOrigins,
    autoCreate: sections.autoCreate,
    destinations: Array.from(destinations.values()),
    directory: new Map(entries),
  };
}

function addressOf(section: "queues" | "topics", name: string): Address {
  try {
    const address = parseAddress(`${section === "queues" ? "queue" : "topic"}:${name}`);
    if (temporaryShard(address) !== undefined) throw new Error("a temporary destination has no settings");
    if (section === "queues" || rootOf(address) === formatAddress(address)) return address;
    throw new Error(`topics are set up together, by their first word: write ${address.name.split(".")[0]}`);
  } catch (error) {
    throw invalidConfig([section, name], describe(error).replace(/\.$/, ""));
  }
}
