// What a backlog costs in memory and restart time, and what one held message costs in disk. Exits with 1 on a miss.
import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { connect } from "../client/index.js";
import { sumOf } from "../lib/collections/sum.js";
import { eventually, Launched, launchRelais, whenWhole } from "../scripts/launch.js";
import type { RunningProcess } from "../services/cli/running-file.js";
import { pathThrough } from "./brokers/relais.js";
import { fill, report } from "./figures.js";
import { measureFlow } from "./flow.js";
import { describeMachine, inScratch } from "./scratch.js";
import { residentBytes } from "./usage.js";

const backlog = 10_000_000;
const passingBytes = 5e9;
const MB = 1e6;

/** Without the ballast, which takes the same whatever passes. */
function diskBytes(directory: string): number {
  const sizes = readdirSync(directory, { recursive: true, encoding: "utf8" }).map((name) => {
    const stat = name.endsWith("ballast") ? undefined : statSync(join(directory, name), { throwIfNoEntry: false });
    return (stat?.blocks ?? 0) * 512;
  });
  return sumOf(sizes);
}

/** All growth of resident memory counts, from an idle process, with the buffers and caches of the traffic itself. */
async function backlogMemory(directory: string): Promise<void> {
  const { processes, servers } = await launchRelais("cluster", directory);
  const pods = processes.filter(({ role }) => role === "shard");
  const before = pods.map(({ pid }) => residentBytes(pid));
  const connection = await connect({ servers });
  await fill(connection, "backlog", backlog, 128);
  const each = pods.map(({ pid }, index) => (residentBytes(pid) - (before[index] as number)) / backlog);
  report("Memory for each queued message, on the replica that grew most", Math.max(...each), "bytes", 32);

  const { primary } = (await connection.show("backlog")).members[0] ?? {};
  const victim = pods.find(({ name }) => name === primary) as RunningProcess;
  process.kill(victim.pid, "SIGKILL");
  const killedAtMs = performance.now();
  await sleep(5);
  await connection.send("backlog", "after");
  report("Outage after kill -9 of that backlog's primary", performance.now() - killedAtMs, "ms", 100);
  new Launched(victim.command);
  await whenWhole(connection);
  await eventually(async () => (await connection.show("backlog")).members[0]?.primary === primary);

  const flow = { bodyBytes: 128, window: 1000, seconds: 5, yield: 1 };
  const receiver = await connect({ servers });
  const { value: liveRate } = await measureFlow(pathThrough(connection, receiver, "live"), flow, {});
  const drainMs = performance.now();
  let left = backlog;
  for await (const message of await receiver.consume("backlog")) {
    const acked = message.ack();
    if (--left > 0) continue;
    await acked;
    break;
  }
  const drainRate = (1000 * backlog) / (performance.now() - drainMs);
  report("Draining it", drainRate, "messages/s");
  report("The live rate, as a share of that", (100 * liveRate) / drainRate, "%", 100);
  await Promise.all([connection.close(), receiver.close()]);
}

async function restart(directory: string): Promise<void> {
  const first = await launchRelais("start", directory);
  const producer = await connect({ servers: first.servers });
  await fill(producer, "backlog", backlog, 128);
  await producer.close();
  await first.launched.kill();

  const startMs = performance.now();
  const connection = await connect({ servers: (await launchRelais("start", directory)).servers });
  const { ready } = await connection.show("backlog");
  await (await connection.consume("backlog")).receive();
  report(
    "From a standalone start after kill -9 to the backlog's first message",
    performance.now() - startMs,
    "ms",
    5000,
  );
  if (ready !== backlog) throw new Error(`${ready} of ${backlog} messages are there.`);
  await connection.close();
}

async function heldMessage(directory: string): Promise<void> {
  const { processes, servers } = await launchRelais("cluster", directory);
  const largest = (): number =>
    Math.max(...processes.flatMap(({ data }) => (data === undefined ? [] : diskBytes(data))));
  const connection = await connect({ servers });
  const consumer = await connection.consume("flow");
  await connection.send("flow", "held");
  await consumer.receive();
  let peak = 0;
  const sampler = setInterval(() => {
    peak = Math.max(peak, largest());
  }, 200);
  void (async () => {
    for await (const message of consumer) void message.ack();
  })();
  await fill(connection, "flow", passingBytes / 50_000, 50_000);
  await eventually(async () => {
    const { ready, inFlight } = await connection.show("flow");
    return ready + inFlight === 1;
  });
  clearInterval(sampler);
  report("Disk of a pod at its peak, while 5 GB pass one held message", peak / MB, "MB", 300);
  await sleep(10_000);
  report("The same, 10 s later", largest() / MB, "MB", 100);
  await connection.close();
}

console.log(describeMachine());
for (const measure of [backlogMemory, restart, heldMessage])
  if (measure.name.includes(process.argv[2] ?? "")) await inScratch(measure);
