import { configRow } from "../../lib/coordination/cluster-view.js";
import type { Metrics } from "../../lib/telemetry/metrics.js";
import type { Gateway } from "./gateway.js";

export function addGatewayMetrics(metrics: Metrics, gateway: Gateway): void {
  const connections = metrics.gauge("connections", "Streams and calls that are open.");
  const connectionsMax = metrics.gauge("connections_limit", "How many there may be.");
  const failures = metrics.counter("login_failures", "Logins that were refused.");
  const sends = metrics.counter("sends", "Messages that producers have sent, by their answer.", "outcome");
  const serving = metrics.gauge(
    "shard_serving",
    "1 while the shard takes this connection manager's requests.",
    "shard",
  );
  const pods = metrics.gauge("pods", "Shard pods that hold replicas or a lease.", "state");
  const owned = metrics.gauge("connector_owned", "1 while a process with a lease owns the connector.", "connector");
  const confirms = metrics.histogram(
    "confirm_duration",
    "From passing a batch of sends to its shard until the answer.",
  );
  gateway.onConfirm = (ms) => confirms.observe(ms / 1000);

  metrics.onScrape(() => {
    const { gatekeeper, view } = gateway;
    connections.set(gatekeeper.connectionCount);
    connectionsMax.set(gatekeeper.connectionsMax);
    failures.inc(gatekeeper.failureCount);
    for (const [outcome, count] of Object.entries(gateway.sendCounts)) sends.inc({ outcome }, count);
    for (const shard of view.shardIds()) serving.set({ shard }, Number(gateway.linkTo(shard).hindrance === ""));
    const absent = Array.from(view.tables.pods.keys()).filter(
      (pod) => !view.tables.alive.has(pod) && view.shardsOn(pod).length > 0,
    );
    pods.set({ state: "alive" }, view.tables.alive.size);
    pods.set({ state: "absent" }, absent.length);
    const { config, owners, workers } = view.tables;
    for (const connector of Object.keys(config.get(configRow)?.connectors ?? {}))
      owned.set({ connector }, Number(workers.has(owners.get(connector)?.worker ?? "")));
  });
}
