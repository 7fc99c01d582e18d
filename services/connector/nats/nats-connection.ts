import { connect, type NatsConnection } from "@nats-io/transport-node";
import { parseEndpoint } from "../../../lib/config/endpoint.js";
import type { NatsSettings } from "../../../lib/connectors/bridge-settings.js";
import { describe } from "../../../lib/errors/relais-error.js";
import { farNameOf, timeoutOf, Unwilling } from "../bridge/far-side.js";
import type { Job } from "../job.js";
import { placeOf } from "../letter.js";

export interface FarNats {
  readonly nats: NatsConnection;
  readonly broken: Promise<Error>;
}

export function natsPlace({ servers }: NatsSettings, subject: string): string {
  return placeOf(servers.toSorted().join(","), subject);
}

export const unwilling = (error: unknown): Error => new Unwilling(`NATS: ${describe(error)}`);

/** It does not reconnect, since the library drops what is published meanwhile. */
export async function connectNats(job: Job<NatsSettings>): Promise<FarNats> {
  const nats = await dialAny(job);
  job.atEnd(() => void nats.close());
  const broken = new Promise<Error>((resolve) => {
    void nats.closed().then((error) => resolve(unwilling(error ?? "the connection is lost.")));
    // A missing right is only reported, and the connection goes on.
    void (async () => {
      for await (const status of nats.status()) if (status.type === "error") resolve(unwilling(status.error));
    })();
  });
  return { nats, broken };
}

async function dialAny(job: Job<NatsSettings>): Promise<NatsConnection> {
  const { servers, user, password, token, tls } = job.settings;
  const login = { user, pass: await job.secret(password), token: await job.secret(token) };
  const certificates = tls ? await job.tls(tls === true ? {} : tls) : undefined;
  const timing = { timeout: timeoutOf(job), pingInterval: Math.ceil(timeoutOf(job) / 3), maxPingOut: 2 };
  let failure: unknown;
  for (const server of servers) {
    job.stopping.throwIfAborted();
    // Without the host, the certificate of a server that is given by its address would be checked against "localhost".
    const secure = certificates && { ...certificates, host: parseEndpoint(server).host };
    try {
      const own = { servers: server, name: farNameOf(job), tls: secure, reconnect: false, ignoreClusterUpdates: true };
      return await connect({ ...own, ...login, ...timing });
    } catch (error) {
      failure = new Error(`NATS at ${server}: ${describe(error)}`);
    }
  }
  throw failure;
}
