import { type Command, Option } from "commander";
import type { AccessOptions } from "../../client/access.js";
import { readSecret } from "../../lib/config/secrets.js";
import { RelaisError } from "../../lib/errors/relais-error.js";

export interface LoginFlags {
  readonly user?: string;
  readonly passwordFile?: string;
  readonly tokenFile?: string;
  readonly tls?: boolean;
  readonly ca?: string;
  readonly cert?: string;
  readonly key?: string;
  readonly serverName?: string;
}

/** No flag takes a secret, since other users of the machine can read a command line. */
export function withLoginOptions(command: Command): Command {
  const options = [
    ["user <name>", "log in as this user, with RELAIS_PASSWORD or --password-file"],
    ["password-file <file>", "where the password is"],
    ["token-file <file>", "log in with the JWT in this file, or in RELAIS_TOKEN"],
    ["ca <file>", "use TLS, and trust these authorities"],
    ["cert <file>", "log in with this client certificate"],
    ["key <file>", "its key"],
    ["server-name <name>", "what the broker's certificate must be for, if not the server's host"],
  ] as const;
  command.optionsGroup("Login:");
  for (const [flag, description] of options) {
    const variable = `RELAIS_${flag.replace(/ .*/, "").replace("-", "_").toUpperCase()}`;
    command.addOption(new Option(`--${flag}`, description).env(variable));
  }
  command.option("--tls", "use TLS on loopback too").option("--no-tls", "do without TLS, which is on beyond loopback");
  return command.optionsGroup("Options:");
}

export async function loginOf({
  user,
  passwordFile,
  tokenFile,
  tls,
  serverName: servername,
  ...paths
}: LoginFlags): Promise<AccessOptions> {
  const { RELAIS_PASSWORD, RELAIS_TOKEN } = process.env;
  const [password = RELAIS_PASSWORD, ca, cert, key] = await Promise.all(
    [passwordFile, paths.ca, paths.cert, paths.key].map((path) => (path ? readSecret(path) : undefined)),
  );
  if (passwordFile && !password) throw new RelaisError("INVALID_ARGUMENT", `${passwordFile} is empty.`);
  if (user && !password) throw new RelaisError("INVALID_ARGUMENT", "--user needs RELAIS_PASSWORD or --password-file.");
  // A fault of the file would else look like one of the broker.
  if (tokenFile && !user) await readSecret(tokenFile);
  const token = tokenFile ? () => readSecret(tokenFile) : RELAIS_TOKEN || undefined;
  return {
    ...(user ? { user, password } : { token }),
    tls: tls !== false && (ca || cert || key || servername) ? { ca, cert, key, servername } : tls,
  };
}
