import type { QueueStats, StatsResponse } from "../../gen/relais/v1/operations.js";
import { addUp, depthOf, ratesBetween } from "../../lib/telemetry/rates.js";
import { call } from "./api.js";
import { isDeadLetters } from "./format.js";

/** No address is empty, so this can stand for the sum of all but dead letters. */
export const everything = "";
const historyMs = 180_000;

export interface Point {
  readonly atMs: number;
  readonly depth: number;
  readonly received: number;
  readonly acked: number;
}

export interface Traffic {
  readonly stats: StatsResponse;
  /** By address, deepest first. The counters are rates, and a topic has the sum of its subscriptions. */
  readonly now: ReadonlyMap<string, QueueStats>;
  readonly history: ReadonlyMap<string, readonly Point[]>;
}

export async function loadTraffic(last?: Traffic): Promise<Traffic> {
  const stats = await call("stats");
  const now = new Map<string, QueueStats>();
  for (const queue of ratesBetween(last?.stats, stats)) {
    const sums = isDeadLetters(queue.address) ? [] : [queue.destination, everything];
    for (const address of new Set([queue.address, ...sums]))
      now.set(address, addUp(now.get(address), { ...queue, address }));
  }
  const atMs = Date.now();
  const history = new Map<string, Point[]>();
  // An address whose shard is away keeps its past.
  for (const [address, points] of last?.history ?? []) {
    const recent = points.filter((point) => point.atMs > atMs - historyMs);
    if (recent.length > 0) history.set(address, recent);
  }
  // The first sample has no rates.
  for (const [address, queue] of last ? now : []) {
    const points = history.get(address) ?? [];
    points.push({ atMs, depth: depthOf(queue), received: queue.received, acked: queue.acked });
    history.set(address, points);
  }
  return { stats, now, history };
}
