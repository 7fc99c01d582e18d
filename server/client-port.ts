import { X509Certificate } from "node:crypto";
import { type ClientAddresses, portOff } from "../lib/config/client-ports.js";
import { isLoopback, parseEndpoint } from "../lib/config/endpoint.js";
import { secretOf } from "../lib/config/secrets.js";
import { describe, RelaisError } from "../lib/errors/relais-error.js";
import { checkValue } from "../lib/errors/settings.js";
import type { Log } from "../lib/host/host.js";
import { checkExposure } from "../lib/host/listen.js";
import { WatchedFiles } from "../lib/host/watched-files.js";
import { watchCertificates } from "../lib/tls/certificates.js";
import type { DoorwayTls } from "../services/connection-manager/access/doorway.js";
import type { AccessSettings } from "../services/connection-manager/access/gatekeeper.js";
import { someOrigins } from "../services/connection-manager/http/origins.js";
import type { Assembly } from "./assembly.js";

/** How clients are let in. */
export interface ClientPortOptions {
  /** A folder with tls.crt and tls.key. Renewed files are picked up. */
  tls?: string;
  /** A PEM file of the authorities whose client certificates log users in. */
  clientCa?: string;
  /** A file with the password of the user "admin", who may do anything whatever the configuration says. */
  adminPasswordFile?: string;
  /** Allows an address beyond loopback without TLS, as behind a proxy that has it. */
  plaintext?: boolean;
  /** Web pages that may call the HTTP port, besides its own, such as "https://app.example.com". */
  allowedOrigins?: readonly string[];
}

const needsUser =
  'this broker has no users. Add one under "users" in a file for --config or `relais apply`, or give --admin-password-file.';

/** Reads the files, and keeps watching them until the assembly stops. */
export async function openClientPort(
  assembly: Assembly,
  ports: ClientAddresses,
  { tls, clientCa, adminPasswordFile, plaintext, allowedOrigins = [] }: ClientPortOptions,
  log: Log,
): Promise<{ access: AccessSettings; tls: DoorwayTls | undefined; checkUsers(hasUsers: boolean): void }> {
  const addresses = [ports.grpc, ports.http, ...[ports.stomp, ports.amqp].filter((address) => address !== portOff)];
  checkValue("--allowed-origins", allowedOrigins, someOrigins);
  if (clientCa !== undefined && tls === undefined)
    throw new RelaisError("INVALID_ARGUMENT", "Client certificates need TLS. Give --tls too.");
  const watchOne = async (
    path: string | undefined,
    what: string,
    parse: (text: string) => string,
  ): Promise<WatchedFiles<string> | undefined> => {
    const parseFirst = ([text]: (string | undefined)[]): string => {
      try {
        if (text === undefined) throw new Error("there is no such file");
        return parse(text);
      } catch (error) {
        throw new RelaisError("INVALID_ARGUMENT", `Cannot use ${path} for ${what}: ${describe(error)}.`);
      }
    };
    return path === undefined ? undefined : assembly.keep(await WatchedFiles.open([path], parseFirst, log));
  };
  const adminPassword = await watchOne(adminPasswordFile, "the password of admin", (text) => {
    if (secretOf(text) === "" || /[\0\uFFFD]/.test(text)) throw new Error("it is empty, or not UTF-8 text");
    return secretOf(text);
  });
  const clientAuthorities = await watchOne(
    clientCa,
    "the clients' authorities",
    (text) => new X509Certificate(text) && text,
  );
  const certificates =
    tls === undefined ? undefined : assembly.keep(await watchCertificates(tls, ["cert", "key"], log));
  return {
    access: { adminPassword, isExposed: addresses.some((address) => !isLoopback(parseEndpoint(address).host)) },
    tls: certificates && { certificates, clientAuthorities },
    checkUsers(hasUsers) {
      for (const address of addresses) {
        checkExposure(address, !hasUsers && needsUser);
        checkExposure(
          address,
          !tls &&
            !plaintext &&
            "it has no TLS. Give --tls, for which `relais certificate` makes files, or --plaintext behind a proxy that has TLS.",
        );
      }
    },
  };
}
