import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { memoryBus } from "../lib/bus/bus.js";
import { type ClientAddresses, eachPort } from "../lib/config/client-ports.js";
import { resolveSecrets } from "../lib/config/secrets.js";
import { FileCoordinator } from "../lib/coordination/file-coordinator.js";
import { aBoolean, aText, checkSettings, type Rules } from "../lib/errors/settings.js";
import { waitUntil } from "../lib/host/clock.js";
import { memoryNetwork } from "../lib/host/memory-network.js";
import { someOrigins } from "../services/connection-manager/http/origins.js";
import { Assembly } from "./assembly.js";
import type { ClientPortOptions } from "./client-port.js";
import { openClientPort } from "./client-port.js";
import { type LogLevel, logLevels } from "./log-level.js";
import { createLog, nodeHost } from "./node-host.js";

export interface BrokerOptions extends ClientPortOptions {
  /** The data directory. By default a temporary one, which `close` removes. */
  data?: string;
  /** "host:port". By default a free port on loopback. Any other host needs a user, and `tls` or `plaintext`. */
  grpc?: string;
  /** The same, for the console, REST, SOAP, WebSockets, /healthz, /readyz and /metrics. With `tls` it is HTTPS. */
  http?: string;
  /** The same, or "off". */
  stomp?: string;
  amqp?: string;
  /** The only folder from which connectors may read secrets. By default they can read any file. */
  secrets?: string;
  /** Applied before it resolves. docs/configuration.md has the settings. */
  config?: object;
  /** "warn" by default. The log goes to standard error. */
  logLevel?: LogLevel;
}

export interface Broker extends Readonly<ClientAddresses> {
  /** For `connect`. */
  readonly servers: string[];
  readonly data: string;
  /** Resolves with the cause if the broker stops serving by itself, as after a failed write. */
  readonly failed: Promise<unknown>;
  close(): Promise<void>;
}

export const standaloneName = "standalone";

const rules: Rules<BrokerOptions> = {
  data: { expected: "a path", accepts: (value) => typeof value === "string" && value !== "" },
  config: { expected: "an object", accepts: (value) => typeof value === "object" },
  grpc: aText,
  http: aText,
  stomp: aText,
  amqp: aText,
  secrets: aText,
  tls: aText,
  clientCa: aText,
  adminPasswordFile: aText,
  plaintext: aBoolean,
  allowedOrigins: someOrigins,
  logLevel: { expected: `one of ${logLevels.join(", ")}`, accepts: (value) => logLevels.includes(value as LogLevel) },
};

/** Starts a standalone broker in this process, and resolves once it serves. */
export async function startBroker(options: BrokerOptions = {}): Promise<Broker> {
  checkSettings("startBroker", options, rules);
  const { logLevel = "warn" } = options;
  const wanted = await eachPort((name) => options[name] ?? "127.0.0.1:0");
  const configuring = options.config === undefined ? undefined : await import("./check-config.js");
  const configJson = configuring?.checkConfig(await resolveSecrets(options.config as object));
  return Assembly.start(async (assembly) => {
    const data = resolve(options.data ?? (await mkdtemp(join(tmpdir(), "relais-"))));
    if (options.data === undefined) assembly.atStop(() => rm(data, { recursive: true, force: true }));
    const disk = await assembly.lock(data, options.data === undefined);
    const coordinator = await FileCoordinator.open(disk, join(data, "records"));
    const host = nodeHost(memoryNetwork(), coordinator, createLog(standaloneName, logLevel), disk);
    const port = await openClientPort(assembly, wanted, options, host.log);
    assembly.join(host);
    await assembly.addPod(
      memoryBus(),
      { name: standaloneName, directory: data, listen: "in-process" },
      { replicaCount: 1 },
    );
    const gateway = assembly.addGateway({ ...port.access, name: standaloneName });

    await waitUntil(host.clock, Infinity, () => gateway.allShardsServe || assembly.hasFailed);
    if (assembly.hasFailed) throw await assembly.failed;
    if (configJson !== undefined) await configuring?.applyAsBroker(gateway, configJson);
    port.checkUsers(gateway.gatekeeper.hasUsers);
    assembly.addWorker(gateway, options.secrets);
    const addresses = await assembly.addClientPorts(gateway, wanted, port.tls);
    const http = await assembly.addHttp(wanted.http, () => gateway.allShardsServe, {
      gateway,
      tls: port.tls,
      allowedOrigins: options.allowedOrigins,
    });
    return {
      servers: [addresses.grpc],
      ...addresses,
      http,
      data,
      failed: assembly.failed,
      close: () => assembly.stop(),
    };
  });
}
