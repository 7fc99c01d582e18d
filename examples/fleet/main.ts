// Starts a broker, the page's server, the recorder and the trucks, all on free ports of loopback.
import { type ChildProcess, fork } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { startBroker } from "relais/server";
import { servePage } from "./page-server.js";

const site = createServer().listen(0, "127.0.0.1");
await once(site, "listening");
const origin = `http://127.0.0.1:${(site.address() as AddressInfo).port}`;

// The broker refuses pages from origins that it was not told of.
const broker = await startBroker({ allowedOrigins: [origin] });
site.on("request", servePage(`ws://${broker.http}/stomp`));

const stop = (status: number): Promise<never> => broker.close().then(() => process.exit(status));
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => stop(0));

function start(name: string): ChildProcess {
  const env = { ...process.env, RELAIS_SERVERS: broker.servers.join(), RELAIS_HTTP: broker.http };
  const child = fork(new URL(`${name}.js`, import.meta.url), { env });
  process.on("exit", () => child.kill());
  return child;
}

const recorder = start("recorder");
const [news] = await Promise.race([once(recorder, "message"), once(recorder, "exit")]);
if (news !== "subscribed") await stop(1);
start("trucks");

console.log(`Map:      ${origin}/
Console:  http://${broker.http}/

The recorder misses nothing while it is down. Stop it, and start it again later:
  kill ${recorder.pid}
  RELAIS_SERVERS=${broker.servers.join()} node dist/examples/fleet/recorder.js`);
