// What routes, HTTP delivery and the bridge between clusters carry. Exits with 1 on a miss.

import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { Command } from "commander";
import { type Connection, connect } from "../client/index.js";
import { MiB } from "../lib/message/limits.js";
import { eventually, launchRelais } from "../scripts/launch.js";
import { pathThrough } from "./brokers/relais.js";
import type { Path } from "./contender.js";
import { report } from "./figures.js";
import { measureFlow, quantile } from "./flow.js";
import { describeMachine, format, inScratch } from "./scratch.js";

/** What has been sent and not yet arrived, beyond which the producer waits. It would take the connector's processor time. */
const backlogLimits = { messages: 30_000, bytes: 128 * MiB };

const { rounds, only } = new Command("npm run bench:connectors --")
  .option("--rounds <n>", "how often, of which the median counts", Number, 3)
  .option("--only <pattern>", "measure only the ways whose name matches", "")
  .parse()
  .opts<{ rounds: number; only: string }>();

function heldBack(path: Path, bodyBytes: number): Path {
  const backlogMax = Math.min(backlogLimits.messages, backlogLimits.bytes / bodyBytes);
  let backlog = 0;
  let waiting: (() => void)[] = [];
  return {
    ...path,
    send: (body, region) =>
      ++backlog <= backlogMax
        ? path.send(body, region)
        : new Promise<void>((resolve) => waiting.push(resolve)).then(() => path.send(body, region)),
    consume: (onBody) =>
      path.consume((body) => {
        onBody(body);
        if (--backlog > backlogMax || waiting.length === 0) return;
        for (const go of waiting) go();
        waiting = [];
      }),
  };
}

async function toService(producer: Connection, queue: string): Promise<Path & { url: string }> {
  const server = createServer();
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}/`,
    send: (body) => producer.send(queue, body),
    consume: async (onBody) =>
      server.on("request", (request, response) => {
        const chunks: Buffer[] = [];
        request
          .on("data", (chunk) => chunks.push(chunk))
          .on("end", () => {
            response.end();
            onBody(Buffer.concat(chunks));
          });
      }),
    close: async () => server.close().closeAllConnections(),
  };
}

const open = ({ servers }: { servers: string[] }): Promise<Connection> => connect({ servers });

console.log(describeMachine());
await inScratch(async (directory) => {
  const [near, far] = [
    await launchRelais("cluster", join(directory, "near")),
    await launchRelais("cluster", join(directory, "far")),
  ];
  const [producer, here, there] = [await open(near), await open(near), await open(far)];
  const http =
    (idempotent: boolean) =>
    async (from: string): Promise<[Path, object]> => {
      const path = await toService(producer, from);
      return [path, { connectors: { bench: { type: "http", from, url: path.url, idempotent } } }];
    };
  const onward = (from: string, receiver: Connection): Path => ({
    ...pathThrough(producer, receiver, `${from}.out`),
    send: (body) => producer.send(from, body),
  });
  const ways: Record<string, (from: string) => Promise<[Path, object]>> = {
    "plain queue": async (from) => [pathThrough(producer, here, from), {}],
    route: async (from) => [onward(from, here), { routes: { bench: { from, to: `${from}.out` } } }],
    bridge: async (from) => [
      onward(from, there),
      { connectors: { bench: { type: "relais", from, servers: far.servers, remote: `${from}.out` } } },
    ],
    HTTP: http(true),
    "HTTP, not idempotent": http(false),
  };

  let serial = 0;
  for (const [bodyBytes, window] of [
    [1024, 1000],
    [128, 1000],
    [65_536, 64],
  ] as const) {
    const rates = new Map(
      Object.keys(ways).flatMap((name) => (new RegExp(`plain|${only}`).test(name) ? [[name, [] as number[]]] : [])),
    );
    for (let round = 0; round < rounds; round++) {
      for (const [name, own] of rates) {
        const [path, config] = await (ways[name] as (typeof ways)[string])(`bench-${++serial}`);
        await producer.admin.apply({});
        await producer.admin.apply(config);
        await eventually(async () => (await producer.admin.connectors()).every(({ state }) => state === "running"));
        own.push((await measureFlow(heldBack(path, bodyBytes), { bodyBytes, window, seconds: 3, yield: 1 }, {})).value);
      }
    }
    for (const [name, own] of rates) {
      const [rate, plain = []] = [quantile(own, 0.5) as number, rates.get("plain queue")];
      const share = quantile(
        own.map((each, round) => each / (plain[round] as number)),
        0.5,
      ) as number;
      console.log(`${name}, ${bodyBytes} bytes: ${format(rate)} messages/s, ${format(100 * share)}% of a plain queue`);
      if (name === "bridge") report("  throughput lost against a plain queue", 100 * (1 - share), "%", 70);
      if (name === "HTTP" && bodyBytes <= 1024) report("  time for 5,000 calls", 5000 / rate, "s", 1);
    }
  }
  await Promise.all([producer, here, there].map((connection) => connection.close()));
});
