import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { eventually } from "../scripts/launch.js";
import type { Path } from "./contender.js";
import { fanOutSubscribers, regions } from "./contender.js";
import { cpuMicroseconds } from "./usage.js";

export interface Measurement {
  /** Messages a second, or milliseconds. */
  readonly value: number;
  readonly details?: Record<string, number>;
}

export interface Flow {
  readonly bodyBytes: number;
  /** How many sends the producer keeps unconfirmed. */
  readonly window: number;
  /** With this many sends a second, whatever the confirms do, latencies run from a send's due time to its delivery. */
  readonly rate?: number;
  readonly seconds: number;
  /** How many messages arrive for each send. */
  readonly yield: number;
}

export interface Sample {
  readonly received: number;
  /** Since the last sample. */
  readonly latenciesMs: number[];
}

/** A producer and its consumers at work. */
export interface Load {
  /** Of the clients' process. */
  readonly pid: number;
  readonly warmUpMs: number;
  sample(): Promise<Sample>;
  /** Stops sending, and fails unless all has arrived. */
  finish(): Promise<unknown>;
}

export type Meters = Record<string, () => number>;

export async function nodeLoad(path: Path, flow: Flow): Promise<Load> {
  const { bodyBytes, window, rate } = flow;
  const bodies = Array.from({ length: 256 }, () => randomBytes(bodyBytes));
  const latenciesMs: number[] = [];
  let [sent, received, sending] = [0, 0, true];
  await path.consume((body) => {
    if (body.length !== bodyBytes) throw new Error(`A body of ${bodyBytes} bytes arrived with ${body.length}.`);
    if (rate) latenciesMs.push(performance.now() - new DataView(body.buffer, body.byteOffset).getFloat64(0));
    received++;
  });
  const keepSending = async (timed: boolean): Promise<void> => {
    while (sending) {
      const startMs = timed ? performance.now() : 0;
      await path.send(bodies[sent % bodies.length] as Buffer, regions[sent++ % regions.length] as string);
      if (timed) latenciesMs.push(performance.now() - startMs);
      // A broker that confirms much faster than it fans out would take many minutes to catch up.
      while (flow.yield >= fanOutSubscribers && sent - received / flow.yield > 10 * window) await sleep(1);
    }
  };
  const keepPace = async (gapMs: number): Promise<void> => {
    for (const startMs = performance.now(); sending; await sleep(1)) {
      for (const nowMs = performance.now(); startMs + sent * gapMs <= nowMs; sent++) {
        const body = Buffer.from(bodies[0] as Buffer);
        body.writeDoubleBE(startMs + sent * gapMs);
        void path.send(body, regions[0] as string);
      }
    }
  };
  const senders = rate
    ? [keepPace(1000 / rate)]
    : Array.from({ length: window }, (_, index) => keepSending(index === 0));
  return {
    pid: process.pid,
    warmUpMs: 2000,
    sample: async () => ({ received, latenciesMs: latenciesMs.splice(0) }),
    async finish() {
      sending = false;
      await Promise.all(senders);
      await eventually(() => received === sent * flow.yield, 300_000);
      await sleep(200);
      await path.close();
    },
  };
}

/** Counts what the consumers get, and gives each meter's growth for one message. */
export async function measureLoad(start: () => Promise<Load>, flow: Flow, given: Meters): Promise<Measurement> {
  // What the run before has left unsynced would be written out during this one.
  execFileSync("sync");
  const load = await start();
  const meters = { ...given, clientCpuUs: () => cpuMicroseconds([load.pid]) };
  const read = ({ received }: Sample): number[] => [
    received,
    performance.now(),
    ...Object.values(meters).map((meter) => meter()),
  ];
  await sleep(load.warmUpMs);
  const before = read(await load.sample());
  await sleep(flow.seconds * 1000);
  const last = await load.sample();
  const [count = 0, elapsedMs = 0, ...used] = read(last).map((now, index) => now - (before[index] as number));
  await load.finish();
  const [p50Ms, p99Ms] = [quantile(last.latenciesMs, 0.5) ?? elapsedMs, quantile(last.latenciesMs, 0.99) ?? elapsedMs];
  const each = Object.fromEntries(Object.keys(meters).map((name, index) => [name, (used[index] as number) / count]));
  return { value: flow.rate ? p99Ms : (count * 1000) / elapsedMs, details: { p50Ms, p99Ms, ...each } };
}

export function measureFlow(path: Path, flow: Flow, meters: Meters): Promise<Measurement> {
  return measureLoad(() => nodeLoad(path, flow), flow, meters);
}

export function quantile(values: readonly number[], share: number): number | undefined {
  return values.toSorted((left, right) => left - right)[Math.floor(values.length * share)];
}

export function median(values: readonly number[]): number {
  const sorted = values.toSorted((left, right) => left - right);
  return ((sorted[(sorted.length - 1) >> 1] ?? Number.NaN) + (sorted[sorted.length >> 1] ?? Number.NaN)) / 2;
}
