import type { Command } from "commander";
import type { ConnectionSettings, DirectoryEntry } from "../../gen/relais/v1/admin.js";
import { isTopic, nameOf, portableNameOf } from "../../lib/amqp/addresses.js";
import { checkAmqpUrl } from "../../lib/amqp/url.js";
import { quote, RelaisError } from "../../lib/errors/relais-error.js";
import { unicodeEscape } from "../../lib/message/unicode-escape.js";
import { list } from "./arguments.js";
import { type ClientFlags, clientCommand, reporting } from "./connected.js";

type Properties = Record<string, string>;

export function addJndiCommand(program: Command): void {
  clientCommand(program, "jndi", "Print the directory as a jndi.properties for Qpid JMS.")
    .option("--amqp <urls>", "where connection factories go, instead of their own amqp setting", list)
    .action((flags: ClientFlags & { amqp?: string[] }) => {
      const urls = flags.amqp?.map(checkAmqpUrl);
      return reporting(flags, async ({ admin }) => propertiesOf(await admin.directory(), urls), print);
    });
}

function propertiesOf(entries: readonly DirectoryEntry[], urls: string[] | undefined): Properties {
  const properties: Properties = { "java.naming.factory.initial": "org.apache.qpid.jms.jndi.JmsInitialContextFactory" };
  for (const { name, found, amqp } of entries) {
    const entry = found?.entry;
    if (entry?.$case === "connection") properties[`connectionfactory.${name}`] = urlOf(name, urls ?? amqp, entry.value);
    else if (entry === undefined) continue;
    else if (isTopic(entry.value)) properties[`topic.${name}`] = nameOf(entry.value);
    else properties[`queue.${name}`] = portableNameOf(entry.value);
  }
  // Without a factory, Qpid JMS would make one up that goes to localhost.
  if (!entries.some(({ found }) => found?.entry?.$case === "connection"))
    properties["connectionfactory.ConnectionFactory"] = urlOf("ConnectionFactory", urls ?? [], { servers: [] });
  return properties;
}

/** `timeout` is left out, since Qpid JMS would give up sends that the broker is still carrying out. */
function urlOf(name: string, urls: readonly string[], { clientId, heartbeatMs }: ConnectionSettings): string {
  if (urls.length === 0) {
    const remedy = "Give --amqp amqp://HOST:PORT, or set amqp in its directory entry.";
    throw new RelaisError("INVALID_ARGUMENT", `The connection factory ${quote(name)} has no AMQP address. ${remedy}`);
  }
  const options = new URLSearchParams();
  if (clientId !== undefined) options.set("jms.clientID", clientId);
  if (heartbeatMs !== undefined) options.set("failover.nested.amqp.idleTimeout", String(3 * heartbeatMs));
  return `failover:(${urls.join(",")})${options.size > 0 ? `?${options}` : ""}`;
}

/** Java reads such a file as Latin-1, and gives meanings to spaces and a few signs. */
function print(properties: Properties): string {
  const escaped = (text: string, signs: RegExp): string =>
    text.replace(signs, "\\$&").replace(/[^ -~]/g, unicodeEscape);
  const lines = Object.entries(properties).map(
    ([key, value]) => `${escaped(key, /[\\ :=#!]/g)}=${escaped(value, /\\|^ /g)}`,
  );
  return lines.join("\n");
}
