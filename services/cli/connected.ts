import { type Command, type CommandOptions, Option } from "commander";
import type { Connection } from "../../client/index.js";
import { timerMsMax } from "../../lib/errors/settings.js";
import { duration, list } from "./arguments.js";
import type { LoginFlags } from "./login.js";
import { loginOf, withLoginOptions } from "./login.js";

export interface ClientFlags extends LoginFlags {
  readonly servers: string[];
  readonly wait?: number;
  readonly clientId?: string;
  readonly zone?: string;
  readonly json?: boolean;
}

/** A command that talks to a broker. */
export function clientCommand(parent: Command, name: string, description: string, options?: CommandOptions): Command {
  const servers = new Option("-s, --servers <list>", "connection managers, as host:port,host:port");
  const command = parent
    .command(name, options)
    .description(description)
    .addOption(servers.env("RELAIS_SERVERS").argParser(list).default(["127.0.0.1:7600"], "127.0.0.1:7600"))
    .option("--wait <duration>", "how long to wait for a shard that is away (default: 30s)", duration(timerMsMax))
    .addOption(
      new Option("--zone <name>", "prefer the members of clustered destinations that are there").env("RELAIS_ZONE"),
    )
    .option("--json", "print JSON");
  return withLoginOptions(command);
}

export async function connected(flags: ClientFlags, use: (connection: Connection) => Promise<void>): Promise<void> {
  // Each command loads only the code that it needs.
  const { connect } = await import("../../client/connect.js");
  const { servers, wait, clientId, zone } = flags;
  const connection = await connect({ servers, timeoutMs: wait, clientId, zone, ...(await loginOf(flags)) });
  try {
    await use(connection);
  } catch (error) {
    // A clean close keeps the failure from counting as a crash against the messages, but a lost broker is not waited for.
    await Promise.race([connection.close(), new Promise((resolve) => setTimeout(resolve, 1000))]);
    throw error;
  }
  await connection.close();
}

/** Prints what the command found, for people or as JSON. */
export function reporting<Report>(
  flags: ClientFlags,
  find: (connection: Connection) => Promise<Report>,
  print: (report: Report) => string,
): Promise<void> {
  return connected(flags, async (connection) => {
    const report = await find(connection);
    const text = flags.json ? JSON.stringify(report ?? {}) : print(report);
    if (text !== "") console.log(text);
  });
}
