// The TypeScript client behind nginx, which answers HTTP/2 pings itself and resets a stream that carries no data.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import type { Connection } from "../../client/index.js";
import { eventually } from "../../scripts/launch.js";
import { bodiesOf, connectTo, freshName, numbers, take } from "../support/broker.js";
import { type Cluster, useCluster } from "../support/cluster.js";
import { scratch } from "../support/scratch.js";
import { numberedSender, Tally } from "../support/tally.js";
import { farServer } from "./far-servers.js";

let cluster: Cluster;
let direct: Connection;
useCluster((...ready) => {
  [cluster, direct] = ready;
});

/** In front of both connection managers. Without `hasWorkers` it is one process, which a signal can freeze. */
async function startNginx({ quietMax = "60s", bodyMax = "0", hasWorkers = false }) {
  const home = scratch();
  const temporaries = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((kind) => `${kind}_temp_path ${home};`);
  const nginx = await farServer((port) => {
    const config = `
      daemon off; master_process ${hasWorkers ? "on" : "off"}; pid nginx.pid; worker_shutdown_timeout 100ms;
      events {}
      http {
        access_log off; ${temporaries.join(" ")}
        upstream relais { ${cluster.servers.map((server) => `server ${server};`).join(" ")} }
        server {
          listen 127.0.0.1:${port} http2;
          client_max_body_size ${bodyMax}; client_body_timeout ${quietMax}; grpc_read_timeout ${quietMax};
          location / { grpc_pass grpc://relais; }
        }
      }`;
    writeFileSync(join(home, "nginx.conf"), config);
    return ["/usr/sbin/nginx", "-p", home, "-e", "stderr", "-c", "nginx.conf"];
  });
  return { ...nginx, servers: [nginx.address] };
}

/** When the broker got the stream that has this client id now. */
async function streamOf(clientId: string) {
  return (await direct.admin.connections()).connections.find((each) => each.clientId === clientId)?.sinceMs;
}

async function acrossReset(clientId: string, cause = () => {}) {
  const before = await eventually(async () => (await streamOf(clientId)) ?? false);
  cause();
  await eventually(async () => ((await streamOf(clientId)) ?? before) !== before, 60_000, 100);
}

test("heartbeats keep an idle stream up behind nginx, and one that it resets resumes without loss", async () => {
  const [nginx, topic] = [await startNginx({ quietMax: "3s" }), `topic:${freshName()}`];
  const beating = await connectTo(nginx, { clientId: "beating", heartbeatMs: 1000 });
  const quiet = await connectTo(nginx, { clientId: "quiet", heartbeatMs: 60_000 });
  const consumers = [await beating.consume(topic), await quiet.consume(topic)];
  const first = await streamOf("beating");
  for (const _ of numbers(2)) await acrossReset("quiet");
  expect(first).toBeDefined();
  expect(await streamOf("beating")).toBe(first);
  await direct.send(topic, "news");
  for (const consumer of consumers) expect(bodiesOf(await take(consumer, 1))).toEqual(["news"]);
});

test.each([
  ["is reloaded", { hasWorkers: true }],
  ["cuts each stream at its default limit of 1 MiB", { bodyMax: "1m" }],
])("nothing is lost, doubled or reordered while nginx %s in mid-traffic", async (_, settings) => {
  const [nginx, queue, tally] = [await startNginx(settings), freshName(), new Tally()];
  const app = await connectTo(nginx, { clientId: queue });
  void tally.drain(await app.consume(queue));
  const send = numberedSender(app, "app", [tally]);
  let isRunning = true;
  const sending = (async () => {
    while (isRunning && tally.faults.length === 0)
      await Promise.all(numbers(20).map(() => send(queue, queue, {}, 500)));
  })();
  for (const _ of numbers(4)) {
    const count = tally.acked.size;
    await eventually(() => tally.acked.size > count + 100);
    await acrossReset(queue, () => "hasWorkers" in settings && nginx.signal("SIGHUP"));
  }
  isRunning = false;
  await sending;
  await eventually(() => tally.settled);
  tally.verify();
  expect(await direct.show(queue)).toMatchObject({ bytes: 0, deadLetters: 0 });
});

test("when nginx freezes with its sockets open, both ends notice, and the held message is released", async () => {
  const [nginx, queue] = [await startNginx({}), freshName()];
  const holder = await connectTo(nginx, { heartbeatMs: 1000, timeoutMs: 6000 });
  await direct.send(queue, "held");
  await take(await holder.consume(queue), 1);
  nginx.signal("SIGSTOP");
  const noticed = expect(holder.show(queue)).rejects.toThrow("it is silent");
  expect(await take(await direct.consume(queue), 1)).toMatchObject([{ body: "held", redelivered: true }]);
  await noticed;
  nginx.signal("SIGCONT");
  await holder.send(queue, "back again");
});
