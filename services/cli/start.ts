import { resolve } from "node:path";
import { type ClientAddresses, defaultPorts, eachPort, portNames, portOff } from "../../lib/config/client-ports.js";
import { asRelaisError } from "../../lib/errors/relais-error.js";
import type { ClientPortOptions } from "../../server/client-port.js";
import type { LogLevel } from "../../server/log-level.js";
import { standaloneName, startBroker } from "../../server/standalone.js";
import { chooseAddress } from "./free-ports.js";
import { readConfig } from "./read-config.js";
import { ownCommand, removeRunning, writeRunning } from "./running-file.js";
import { firstSteps } from "./welcome.js";

interface StartFlags extends ClientPortOptions, Partial<ClientAddresses> {
  readonly data: string;
  readonly config?: string;
  readonly secrets?: string;
  readonly freePorts?: boolean;
  readonly logLevel: LogLevel;
}

export async function runStandalone(flags: StartFlags, stopped: Promise<undefined>): Promise<void> {
  const { logLevel, freePorts, tls, clientCa, adminPasswordFile, plaintext, allowedOrigins, secrets } = flags;
  const broker = await startBroker({
    ...{ tls, clientCa, adminPasswordFile, plaintext, allowedOrigins, secrets },
    data: flags.data,
    ...(await eachPort((name) => flags[name] ?? chooseAddress(defaultPorts[name], freePorts))),
    logLevel,
    config: flags.config === undefined ? undefined : await readConfig(flags.config),
  });
  const { data, grpc, http, stomp, amqp } = broker;
  const command = [...ownCommand, "start", "--data", data, "--log-level", logLevel];
  for (const name of portNames) command.push(`--${name}`, broker[name]);
  const [stompOn, amqpOn] = [stomp, amqp].map((address) => (address === portOff ? undefined : address));
  for (const [flag, path] of Object.entries({
    tls,
    secrets,
    "client-ca": clientCa,
    "admin-password-file": adminPasswordFile,
  }))
    if (path !== undefined) command.push(`--${flag}`, resolve(path));
  if (plaintext) command.push("--plaintext");
  if (allowedOrigins) command.push("--allowed-origins", allowedOrigins.join(","));
  // On a full disk the broker must still run, so that its queues can be emptied.
  await writeRunning(data, [
    {
      name: standaloneName,
      role: "standalone",
      pid: process.pid,
      command,
      grpc,
      http,
      stomp: stompOn,
      amqp: amqpOn,
      data,
    },
  ]).catch((error) => console.error(`relais: cannot write running.json: ${error.message}`));
  console.log(
    `Relais serves gRPC on ${grpc}, ${amqpOn ? `AMQP on ${amqp}, ` : ""}${stompOn ? `STOMP on ${stomp}, ` : ""}and HTTP on ${http}, with its data in ${data}.\n\n${firstSteps([grpc], http, tls, adminPasswordFile)}`,
  );

  const failure = await Promise.race([stopped, broker.failed]);
  await removeRunning(data);
  await broker.close();
  if (failure !== undefined) throw asRelaisError(failure);
}
