import { isLoopback } from "../../lib/config/endpoint.js";
import type { ServerSettings } from "../../lib/connectors/server-settings.js";
import type { ClientTls, Job } from "./job.js";

const ports: Record<string, number> = { smtp: 587, smtps: 465, imap: 143, imaps: 993, ftp: 21, ftps: 990 };

export interface ServerAccess {
  readonly host: string;
  readonly port: number;
  /** An upgrade is required, since one that is merely tried can be talked out of. */
  readonly security: "implicit" | "upgrade" | "none";
  readonly tls: ClientTls;
  readonly user: string | undefined;
  readonly password: string | undefined;
  readonly timeoutMs: number;
}

/** How a mail or file server is reached. */
export async function accessTo(job: Pick<Job, "tls" | "secret">, settings: ServerSettings): Promise<ServerAccess> {
  const { protocol, hostname, port } = new URL(settings.url);
  const [scheme, host] = [protocol.slice(0, -1), hostname.replace(/^\[|\]$/g, "")];
  const isPlain = settings.plaintext ?? (isLoopback(host) && settings.tls === undefined);
  return {
    host,
    port: Number(port || ports[scheme]),
    security: scheme.endsWith("s") ? "implicit" : isPlain ? "none" : "upgrade",
    tls: await job.tls(settings.tls),
    user: settings.user,
    password: await job.secret(settings.password),
    timeoutMs: settings.timeout ?? 60_000,
  };
}
