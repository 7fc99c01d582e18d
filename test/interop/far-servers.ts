// What the tests of mail and FTP share: Debian's servers, and a broker that can be killed.
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { connect as dial } from "node:net";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { connect } from "../../client/index.js";
import { parseEndpoint } from "../../lib/config/endpoint.js";
import { issueInto } from "../../lib/tls/certificate-folder.js";
import { eventually, Launched, launchRelais } from "../../scripts/launch.js";
import { freeAddress } from "../../services/cli/free-ports.js";
import { scratch } from "../support/scratch.js";

/** Debian's packages are not seen by another Python. */
export const debianPython = "/usr/bin/python3";

export async function credentials() {
  const home = scratch();
  await issueInto(home, "server", ["127.0.0.1"]);
  writeFileSync(join(home, "password"), "sesame");
  return {
    folder: join(home, "server"),
    tls: { ca: { file: join(home, "server/ca.crt") } },
    login: { user: "shop", password: { file: join(home, "password") } },
  };
}

/** A server on a port that stays its own when it is killed and started again. */
export async function farServer(commandFor: (port: number) => string[]) {
  const address = await freeAddress();
  const command = commandFor(parseEndpoint(address).port);
  let launched: Launched;
  const server = {
    address,
    signal: (name: NodeJS.Signals) => launched.child.kill(name),
    kill: () => launched.kill(),
    async start() {
      launched = new Launched(command);
      await eventually(async () => {
        const socket = dial(parseEndpoint(address));
        if (launched.running) await once(socket, "connect");
        socket.on("error", () => {}).destroy();
      });
      if (!launched.running) throw new Error(`${command[0]} has ended: ${launched.output}`);
    },
  };
  await server.start();
  onTestFinished(async () => void (await server.kill()));
  return server;
}

/** A standalone broker, which runs its connectors, in a process of its own. */
export async function mortalBroker() {
  const data = scratch();
  const start = async () => {
    const { launched, servers } = await launchRelais("start", data);
    return { launched, app: await connect({ servers }) };
  };
  const broker = {
    ...(await start()),
    async crash(meanwhile = async () => {}) {
      await broker.app.close();
      await broker.launched.kill();
      await meanwhile();
      Object.assign(broker, await start());
    },
  };
  onTestFinished(() => broker.app.close().finally(() => broker.launched.kill()));
  return broker;
}
