import { crc32 } from "node:zlib";
import type { z } from "zod";
import { check, invalidConfig, isMapping, withoutNulls } from "../config/schema.js";
import type { ConnectorRecord } from "../coordination/cluster-view.js";
import { formatAddress, parseAddress } from "../message/address.js";
import { amqpSchema, natsSchema, stompSchema } from "./bridge-settings.js";
import { relaisSchema, routeSchema } from "./ferry-settings.js";
import { ftpSchema } from "./ftp-settings.js";
import { httpSchema } from "./http-settings.js";
import { imapSchema, smtpSchema } from "./mail-settings.js";
import type { CommonSettings } from "./settings.js";

const schemas = {
  http: httpSchema,
  smtp: smtpSchema,
  imap: imapSchema,
  ftp: ftpSchema,
  relais: relaisSchema,
  amqp: amqpSchema,
  stomp: stompSchema,
  nats: natsSchema,
  jetstream: natsSchema,
};

export type ConnectorType = keyof typeof schemas | "route";
export type Misfortune = "fault" | "error" | "timeout" | "expired";

type AnySettings = Omit<CommonSettings, "to"> & {
  to?: string | string[];
  url?: string;
  servers?: string[];
  remote?: string;
} & Partial<Record<`${Misfortune}Queue`, string>>;

/** A route or connector, checked, and with what follows from its settings. */
export interface ConnectorDefinition<Settings = AnySettings> {
  readonly name: string;
  readonly type: ConnectorType;
  readonly settings: Settings;
  /** Where it takes messages from here: its queue, or its subscription to its topic. */
  readonly source: string | undefined;
  readonly targets: readonly string[];
  /** The other end. */
  readonly far: string;
  /** Only an HTTP connector uses others than the fault queue. */
  readonly queues: Readonly<Record<Misfortune, string>>;
}

export function defineConnector(
  name: string,
  { section, config }: Pick<ConnectorRecord, "section" | "config">,
): ConnectorDefinition {
  const path = [section, name];
  if (!/^[\w-]{1,64}$/.test(name)) throw invalidConfig(path, 'a name may have up to 64 letters, digits, "_" and "-"');
  const type = section === "routes" ? "route" : isMapping(config) ? String(config.type) : "";
  if (section === "connectors" && !Object.hasOwn(schemas, type))
    throw invalidConfig([...path, "type"], `it must be one of ${Object.keys(schemas).join(", ")}`);
  const schema = (type === "route" ? routeSchema : schemas[type as keyof typeof schemas]) as z.ZodType<AnySettings>;
  const settings = check(schema, withoutNulls(config), path);
  const { from, to, url, servers, remote } = settings;
  if (type !== "route" && (from === undefined) === (to === undefined))
    throw invalidConfig(path, "it needs either from, to send messages out, or to, to bring them in");
  const queue = from?.startsWith("queue:") ? from : undefined;
  if (settings.accepting !== undefined && queue === undefined)
    throw invalidConfig([...path, "accepting"], "only a connector that takes from a queue has it");

  const queueFor = (misfortune: Misfortune): string => {
    if (misfortune !== "fault" && type !== "http") return queueFor("fault");
    const address = settings[`${misfortune}Queue`] ?? `${queue ?? `queue:${name}`}.${misfortune}`;
    if (address === from) throw invalidConfig([...path, `${misfortune}Queue`], "it must not be the source");
    return formatAddress(parseAddress(address));
  };
  return {
    ...{ name, settings, type: type as ConnectorType },
    // The name changes with the topic, so that one subscription never has to stand for two. No client can make one with two slashes.
    source: queue ?? (from && `subscription:relais/connectors/${name}-${crc32(from).toString(36)}`),
    targets: [to ?? []].flat(),
    far: [url?.replace(/[?#].*/, "") ?? servers?.join(",") ?? [], remote ?? []].flat().join(" "),
    queues: {
      fault: queueFor("fault"),
      error: queueFor("error"),
      timeout: queueFor("timeout"),
      expired: queueFor("expired"),
    },
  };
}

/** The destinations here that it needs. */
export function destinationsOf({ type, settings, targets, queues }: ConnectorDefinition): string[] {
  return [settings.from ?? [], targets, type === "http" ? Object.values(queues) : queues.fault].flat();
}
