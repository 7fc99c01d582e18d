import type { Metrics } from "../../lib/telemetry/metrics.js";
import type { Worker } from "./worker.js";

const states = ["starting", "running", "failing", "stopping", "stopped"];

/** The configuration bounds the connectors, and no label comes from a message or a fault. */
export function addWorkerMetrics(metrics: Metrics, worker: Worker): void {
  const messages = metrics.counter(
    "connector_messages",
    "Messages by what became of them, since this process took the connector over.",
    "connector",
    "outcome",
  );
  const working = metrics.gauge("connector_in_progress", "Messages that it is working on.", "connector");
  const inState = metrics.gauge("connector_state", "1 for the state that it is in.", "connector", "state");

  metrics.onScrape(() => {
    for (const { name: connector, state, counts, inProgress } of worker.report()) {
      for (const [outcome, count] of Object.entries(counts ?? {})) messages.inc({ connector, outcome }, count);
      working.set({ connector }, inProgress);
      for (const each of states) inState.set({ connector, state: each }, Number(each === state));
    }
  });
}
