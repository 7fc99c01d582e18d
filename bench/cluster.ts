// cluster.js [PART...]: what links, many destinations, moves and TLS cost, each on a cluster of its own. Exits with 1 on a miss.

import { randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Argument, Command } from "commander";
import { type Connection, connect } from "../client/index.js";
import type { LaunchedRelais } from "../scripts/launch.js";
import { eventually, launchPod, launchRelais, whenWhole } from "../scripts/launch.js";
import { drain, pathThrough } from "./brokers/relais.js";
import type { Path } from "./contender.js";
import { fill, report } from "./figures.js";
import type { Measurement } from "./flow.js";
import { measureFlow, median, quantile } from "./flow.js";
import { describeMachine, format, inScratch } from "./scratch.js";
import { cpuMicroseconds, loopbackBytes, writtenBytes } from "./usage.js";

interface Rig extends LaunchedRelais {
  /** Connections near shard 0 and shard 1. */
  readonly here: Connection;
  readonly there: Connection;
  readonly directory: string;
  pidsOf(role: string): number[];
}

/** Bodies' sizes, and how many sends are unconfirmed. */
const loads = [
  [1024, 1000],
  [128, 1000],
  [65_536, 64],
] as const;

async function links(rig: Rig): Promise<void> {
  const { here, there, pidsOf } = rig;
  const meters = {
    "µs in shard pods": () => cpuMicroseconds(pidsOf("shard")),
    "µs in connection managers": () => cpuMicroseconds(pidsOf("connection-manager")),
    "µs in NATS": () => cpuMicroseconds(pidsOf("nats")),
    "bytes on disks": () => writtenBytes(pidsOf("shard")),
    "bytes on the network": loopbackBytes,
  };
  // Without redirection, every message is pulled across by the one consumer.
  const across = { shards: [0, 1] };
  const ways = [
    { name: "plain queue", kind: "queue", settings: { shards: [0] } },
    { name: "queue across a link", kind: "queue", settings: { ...across, producerThreshold: 1e9 } },
    { name: "topic across a link", kind: "topic", settings: across },
  ];
  for (const [bodyBytes, window] of loads) {
    const runs = ways.map((): Measurement[] => []);
    for (let round = 0; round < 3; round++) {
      for (const [index, { kind, settings }] of ways.entries()) {
        const address = `${kind}:flow-${bodyBytes}-${round}-${index}`;
        await here.admin.configure(address, settings);
        const path = pathThrough(here, there, address);
        runs[index]?.push(await measureFlow(path, { bodyBytes, window, seconds: 3, yield: 1 }, meters));
      }
    }
    for (const [index, own] of runs.entries()) {
      const costs = Object.keys(meters).map(
        (name) => `${format(median(own.map(({ details }) => details?.[name] ?? 0)))} ${name}`,
      );
      console.log(
        `${ways[index]?.name}, ${bodyBytes} bytes: ${format(median(own.map(({ value }) => value)))} messages/s, each ${costs.join(", ")}`,
      );
      const share = median(own.map(({ value }, round) => value / (runs[0]?.[round]?.value as number)));
      if (index > 0) report("  throughput lost against a plain queue", 100 * (1 - share), "%", 60);
    }
  }
}

async function latency({ here, there }: Rig): Promise<void> {
  const [firstMs, steadyMs]: [number[], number[]] = [[], []];
  for (let round = 0; round < 20; round++) {
    const address = `queue:waiting-${round}`;
    await here.admin.configure(address, { members: 3 });
    await here.send(address, "first");
    let startMs = performance.now();
    const consumer = await there.consume(address);
    for (let count = 0; count < 50; count++) {
      const message = await consumer.receive();
      (count === 0 ? firstMs : steadyMs).push(performance.now() - startMs);
      await message?.ack();
      startMs = performance.now();
      void here.send(address, "next");
    }
    await consumer.close();
  }
  report("from a consumer's start to its first message from another member, at worst", Math.max(...firstMs), "ms", 200);
  report("from a later send to its delivery there, median", median(steadyMs), "ms");
  report("  99th percentile", quantile(steadyMs, 0.99) as number, "ms", 100);
}

async function idle(rig: Rig): Promise<void> {
  const { here, processes, servers } = rig;
  const pids = processes.filter(({ role }) => role !== "etcd").map(({ pid }) => pid);
  const idleShare = async (): Promise<number> => {
    await sleep(15_000);
    const before = cpuMicroseconds(pids);
    await sleep(20_000);
    return (cpuMicroseconds(pids) - before) / 200_000;
  };
  const timed = async (what: string, job: () => Promise<unknown>): Promise<void> => {
    const startMs = performance.now();
    await job();
    report(what, (performance.now() - startMs) / 1000, "s");
  };
  const empty = await idleShare();
  report("an empty cluster at rest", empty, "% of a core");

  const names = Array.from({ length: 10_000 }, (_, index) => `queue-${index}`);
  const queues = Object.fromEntries(names.map((name, index) => [name, { members: index % 2 === 0 ? 1 : 3 }]));
  const apps = await Promise.all(Array.from({ length: 10 }, () => connect({ servers, timeoutMs: 300_000 })));
  await timed("creating 10,000 queues, half of them with three members", () =>
    (apps[0] as Connection).admin.apply({ queues, topics: { things: { members: 3 } } }),
  );
  let arrived = 0;
  const onMessage = (): number => arrived++;
  await timed("giving each a consumer and passing a message through it", async () => {
    await Promise.all(names.map((name, index) => apps[index % apps.length]?.consume(name, { onMessage })));
    await Promise.all(names.map((name) => here.send(name, "hello")));
    await eventually(() => arrived === names.length);
  });
  await timed("subscribing to 10,000 of 100,000 topic names, and to all, and publishing to each", async () => {
    await here.consume("topic:things.>", { onMessage });
    await Promise.all(
      names.map((_, index) => apps[index % apps.length]?.consume(`topic:things.n${10 * index}`, { onMessage })),
    );
    for (let from = 0; from < 100_000; from += 5000)
      await Promise.all(
        Array.from({ length: 5000 }, (_, index) => here.send(`topic:things.n${from + index}`, "hello")),
      );
    await eventually(() => arrived === 120_000);
  });
  report("what all that adds at rest", (await idleShare()) - empty, "% of a core", 3);
  await Promise.all(apps.map((app) => app.close()));
}

/** Confirm times of 1 KiB sends at a fixed 1,000 a second, while the job runs. */
async function during(
  producer: Connection,
  address: string,
  job: () => Promise<unknown>,
): Promise<{ p99Ms: number; worstMs: number; seconds: number }> {
  const [body, times, startMs] = [randomBytes(1024), [] as Promise<number>[], performance.now()];
  const timer = setInterval(() => {
    while (times.length < performance.now() - startMs) {
      const dueMs = startMs + times.length;
      times.push(producer.send(address, body).then(() => performance.now() - dueMs));
    }
  }, 1);
  await job().finally(() => clearInterval(timer));
  const seconds = (performance.now() - startMs) / 1000;
  const all = await Promise.all(times);
  return { p99Ms: quantile(all, 0.99) as number, worstMs: all.reduce((worst, ms) => Math.max(worst, ms), 0), seconds };
}

async function moves({ here, there, processes }: Rig): Promise<void> {
  await here.admin.apply({ queues: { live: { shards: [0] }, backlog: { shards: [0] }, spread: { members: 3 } } });
  for (const address of ["live", "spread"]) void drain(await there.consume(address), () => {});
  await fill(here, "backlog", 20_000, 50_000);
  await during(here, "live", () => sleep(3000));
  const calm = await during(here, "live", () => sleep(10_000));
  report("99th percentile of confirms at 1,000 a second", calm.p99Ms, "ms");

  await launchPod(processes, "shard-3");
  const { replicas = [] } = (await whenWhole(here, 4)).shards[0] ?? {};
  const copying = await during(here, "live", () => here.admin.drain(replicas[1] as string));
  report(`the same while a drain copies that shard's 1 GB, in ${format(copying.seconds)} s`, copying.p99Ms, "ms");
  report("  as a multiple", copying.p99Ms / calm.p99Ms, "times", 3);

  const resizing = await during(here, "spread", async () => {
    for (const members of [1, 4, 2, 3]) {
      await there.admin.configure("spread", { members });
      await eventually(async () => (await there.show("spread")).members.every(({ state }) => state === "active"));
    }
  });
  report("the slowest confirm while a queue's members change four times", resizing.worstMs, "ms", 500);
}

/** Against a second cluster, which has TLS to clients, between pods, and to etcd and NATS, and a user with rights. */
async function tls({ here, there, directory }: Rig): Promise<void> {
  const data = join(directory, "secure");
  const { servers } = await launchRelais("cluster", data, {}, ["--secure"]);
  const options = { servers, tls: { ca: readFileSync(join(data, "tls/server/ca.crt")) } };
  const patterns = ["queue:tls.*"];
  const founder = await connect(options);
  await founder.admin.apply({
    users: { app: { password: "app", rights: { send: patterns, consume: patterns, create: patterns } } },
  });
  await founder.close();
  const logIn = (): Promise<Connection> => eventually(() => connect({ ...options, user: "app", password: "app" }));
  const pairs = [
    [here, there],
    [await logIn(), await logIn()],
  ] as const;
  for (const [bodyBytes, window] of [...loads, [1024, 1]] as const) {
    const rates: [number[], number[]] = [[], []];
    for (let round = 0; round < 3; round++) {
      for (const [index, [producer, receiver]] of pairs.entries()) {
        const path = pathThrough(producer, receiver, `queue:tls.${bodyBytes}-${window}-${round}`);
        rates[index]?.push((await measureFlow(path, { bodyBytes, window, seconds: 3, yield: 1 }, {})).value);
      }
    }
    const share = median(rates[1].map((rate, round) => rate / (rates[0][round] as number)));
    console.log(
      `${bodyBytes} bytes, ${window} unconfirmed: ${rates.map((own) => format(median(own))).join(" plain, ")} with TLS, which costs ${format(100 * (1 - share))}%`,
    );
  }
  await Promise.all(pairs[1].map((connection) => connection.close()));
}

/** Messages a second while `window` sends are kept unconfirmed for a quarter of a second. */
async function burst(path: Path, window: number): Promise<number> {
  const [body, startMs] = [randomBytes(1024), performance.now()];
  let sent = 0;
  const keepSending = async (): Promise<void> => {
    for (; performance.now() - startMs < 250; sent++) await path.send(body, "");
  };
  await Promise.all(Array.from({ length: window }, keepSending));
  return (1000 * sent) / (performance.now() - startMs);
}

/**
 * A process goes on timing its work after its first scrape, so the scraped cluster is a second one. Two clusters differ
 * by several percent anyway, so they are compared before that scrape too.
 */
async function scraping({ here, there, directory }: Rig): Promise<void> {
  const { servers, processes } = await launchRelais("cluster", join(directory, "scraped"));
  const urls = processes.flatMap(({ role, http }) => (/shard|manager/.test(role) ? `http://${http}/metrics` : []));
  const pair = [await connect({ servers, zone: "zone-0" }), await connect({ servers, zone: "zone-1" })] as const;
  for (const producer of [here, pair[0]]) await producer.admin.configure("scraped", { shards: [0] });
  const [plain, scraped] = [pathThrough(here, there, "scraped"), pathThrough(...pair, "scraped")];
  for (const path of [plain, scraped]) await path.consume(() => {});
  const scrape = (): Promise<unknown> => Promise.all(urls.map(async (url) => (await fetch(url)).text()));

  /** The logarithm of the second cluster's rate over the first's, and the variance of that figure. */
  const compare = async (window: number, isScraped: boolean, turns = 120): Promise<[number, number]> => {
    const shares: number[] = [];
    for (let turn = 0; turn < turns; turn++) {
      const before = await burst(plain, window);
      // Once in 3 s of its load, which is five times as often as the chart asks for.
      const [rate] = await Promise.all([burst(scraped, window), isScraped && turn % 12 === 0 && scrape()]);
      shares.push(Math.log(rate / before));
    }
    const mean = shares.reduce((sum, each) => sum + each) / turns;
    return [mean, shares.reduce((sum, each) => sum + (each - mean) ** 2, 0) / (turns - 1) / turns];
  };
  const windows = [1000, 16];
  const controls: [number, number][] = [];
  for (const window of windows) await compare(window, false, 20);
  for (const window of windows) controls.push(await compare(window, false));
  await scrape();
  for (const [index, window] of windows.entries()) {
    const [[control, controlVariance], [share, variance]] = [controls[index] ?? [0, 0], await compare(window, true)];
    report(`What scraping costs with ${window} sends unconfirmed`, -100 * Math.expm1(share - control), "%", 3);
    report("  its standard error", 100 * Math.sqrt(variance + controlVariance), "%");
  }
  await Promise.all(pair.map((connection) => connection.close()));
}

const parts = { links, latency, idle, moves, tls, scraping };
const { args } = new Command("npm run bench:cluster --")
  .addArgument(new Argument("[parts...]").choices(Object.keys(parts)))
  .parse();
console.log(describeMachine());
for (const [name, part] of Object.entries(parts)) {
  if (args.length > 0 && !args.includes(name)) continue;
  await inScratch(async (directory) => {
    const cluster = await launchRelais("cluster", directory);
    const { servers, processes } = cluster;
    const [here, there] = [await connect({ servers, zone: "zone-0" }), await connect({ servers, zone: "zone-1" })];
    const pidsOf = (wanted: string): number[] => processes.filter(({ role }) => role === wanted).map(({ pid }) => pid);
    await part({ ...cluster, here, there, directory, pidsOf });
    await Promise.all([here.close(), there.close()]);
  });
}
