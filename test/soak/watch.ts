import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFailed, onTestFinished } from "vitest";
import { cpuMicroseconds, residentBytes } from "../../bench/usage.js";
import { MiB } from "../../lib/message/limits.js";
import type { CappedBroker } from "./capped-broker.js";
import { Flow } from "./flow.js";

export const inMiB = (bytes: number) => `${Math.round(bytes / MiB).toLocaleString("en")} MiB`;

export function print(figures: Record<string, unknown>) {
  for (const [name, value] of Object.entries(figures)) console.log(`    ${name}: ${value.toLocaleString("en")}`);
}

/** Repeats actions, each with its pause, until `stop`. That throws the first error of any. */
export function pacer() {
  const [loops, errors]: [Promise<unknown>[], unknown[]] = [[], []];
  let isStopped = false;
  onTestFinished(() => {
    isStopped = true;
  });
  return {
    errors,
    every(pauseMs: number, action: () => unknown) {
      const loop = async () => {
        while (!isStopped) await Promise.all([action(), sleep(pauseMs)]);
      };
      loops.push(loop().catch((error) => errors.push(error)));
    },
    async stop() {
      isStopped = true;
      await Promise.all(loops);
      if (errors.length > 0) throw errors[0];
    },
  };
}

/** A small flow on a queue of its own, for each shard and connection manager. No step of it may fail or time out. */
async function startBystanders(broker: CappedBroker, shards: number[]) {
  const [pace, flow] = [pacer(), new Flow()];
  let waitMsMax = 0;
  for (const [index, server] of broker.servers.entries()) {
    const connection = await broker.connect({ servers: [server] });
    for (const shard of shards) {
      const queue = `bystander-${index}-${shard}`;
      await connection.admin.configure(queue, { shards: [shard] });
      const consumer = await connection.consume(queue);
      pace.every(500, async () => {
        const startMs = performance.now();
        await flow.send((body) => connection.send(queue, body));
        const message = await consumer.receive({ timeoutMs: 30_000 });
        if (message === undefined) throw new Error(`The consumer of ${queue} is starved.`);
        flow.receive(message.body);
        await message.ack();
        waitMsMax = Math.max(waitMsMax, performance.now() - startMs);
      });
    }
  }
  return async () => {
    await pace.stop();
    await flow.verify();
    return `${flow.arrived.toLocaleString("en")} round trips, the longest ${Math.round(waitMsMax)} ms`;
  };
}

/** Holds what every overload must keep, from now until `verify`. */
export async function watch(broker: CappedBroker, { bystanders = true } = {}) {
  const { processes, pods, managers, observer } = broker;
  const ours = Array.from(new Set([...pods, ...managers]));
  const pids = processes.map(({ launched }) => launched.pid);
  const epochs = async () => (await observer.status()).shards.map(({ epoch }) => epoch);
  const [epochsBefore, startMs, cpuBefore] = [await epochs(), performance.now(), cpuMicroseconds(pids)];
  const stopBystanders = bystanders ? await startBystanders(broker, [...epochsBefore.keys()]) : undefined;
  onTestFailed(() => {
    for (const { name, launched } of ours) console.log(`--- ${name}\n${launched.output.slice(-1200)}`);
  });

  // The load may take long to notice.
  let isOver = false;
  onTestFinished(() => {
    isOver = true;
  });
  for (const { name, launched } of processes) launched.exited.then(() => isOver || print({ ended: name }));

  const samples: Record<string, number>[] = [];
  const sampling = pacer();
  sampling.every(500, () => {
    const memory = ours.map(({ name, launched }) => [`memory of ${name}`, residentBytes(launched.pid)]);
    samples.push(Object.fromEntries([...memory, ...pods.map((pod) => [`disk of ${pod.name}`, pod.diskBytes()])]));
  });
  const peakOf = (group: typeof ours) =>
    Math.max(
      ...group.map(
        ({ launched }) => /VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${launched.pid}/status`, "utf8"))[1] * 1024,
      ),
    );

  return {
    /**
     * Runs a steady load. Its last third may not need much more than the two before it did. The allowance is for
     * garbage, which comes and goes in steps: of the heap, and of segments that wait for a checkpoint.
     */
    async levelsOff(load: () => Promise<unknown>) {
      const first = samples.length;
      await load();
      const third = (samples.length - first) / 3;
      for (const name of Object.keys(samples[0])) {
        const peaks = [0, 1, 2].map((part) =>
          Math.max(...samples.slice(first + part * third, first + (part + 1) * third).map((sample) => sample[name])),
        );
        print({ [`${name}, by thirds`]: peaks.map(inMiB).join(", ") });
        expect.soft(peaks[2], name).toBeLessThan(1.2 * Math.max(peaks[0], peaks[1]) + 48 * MiB);
      }
    },

    async verify() {
      isOver = true;
      const ended = processes.filter(({ launched }) => !launched.running);
      expect(
        ended.map(({ name, launched }) => `${name}: ${launched.child.signalCode ?? launched.child.exitCode}`),
      ).toEqual([]);
      await sampling.stop();
      const elapsedMs = performance.now() - startMs;
      const diskBytes = samples.flatMap((sample) => pods.map(({ name }) => sample[`disk of ${name}`]));
      print({
        "peak memory of a pod": inMiB(peakOf(pods)),
        "peak memory of a connection manager": inMiB(peakOf(managers)),
        "peak disk of a pod": inMiB(diskBytes.reduce((left, right) => Math.max(left, right))),
        "cores in use": ((cpuMicroseconds(pids) - cpuBefore) / 1000 / elapsedMs).toFixed(2),
        ...(stopBystanders && { bystanders: await stopBystanders() }),
      });
      expect(await epochs(), "the shards' epochs").toEqual(epochsBefore);
    },
  };
}
