import type { Examination } from "../../../gen/relais/internal/v1/inspection.js";
import type { Finding } from "../../../gen/relais/v1/operations.js";
import { wantedReplicas } from "../../../lib/coordination/cluster-view.js";
import type { ShardLink } from "../../../lib/routing/shard-link.js";
import type { Gateway } from "../gateway.js";
import { counted, finding } from "./finding.js";

export function shardAway(address: string, { shard, hindrance }: ShardLink): Finding {
  return finding(
    "shard-unavailable",
    address,
    `Shard ${shard} is not serving: ${hindrance || "it was away a moment ago, or is slow to answer"}.`,
    "It needs two replicas in sync, and etcd for a takeover. Bring back the pods that are missing in: relais status",
  );
}

export function replicaFindings(
  { view }: Gateway,
  address: string,
  { shard }: ShardLink,
  { refusal }: Examination,
): Finding[] {
  const findings: Finding[] = [];
  const row = view.shard(shard);
  const { replicas = [], inSync = [] } = row ?? {};
  const missing = replicas.filter((name) => !inSync.some(({ pod }) => pod === name));
  if (refusal !== "")
    findings.push(
      finding(
        "disk-full",
        address,
        `Shard ${shard} refuses sends. ${refusal}`,
        "Find the deepest queues with: relais top",
      ),
    );
  if (row !== undefined && inSync.length < wantedReplicas(row))
    findings.push(
      finding(
        "few-replicas",
        address,
        `Shard ${shard} has ${inSync.length} of ${replicas.length} replicas in sync, without ${missing.join(" and ")}. It serves, but stops if it loses another.`,
        "Bring that pod back, or let it catch up. Follow it with: relais status",
      ),
    );
  return findings;
}

export function linkFindings(
  gateway: Gateway,
  address: string,
  { shard, pod }: ShardLink,
  before: Examination,
  after: Examination,
): Finding[] {
  const stuck = new Map<number, number>();
  for (const { id, to, size, left } of after.links)
    if (before.links.some((link) => link.id === id && link.left === left)) stuck.set(to, size + (stuck.get(to) ?? 0));
  const noNats = "Check that NATS runs, and that the pods can reach it. Nothing is lost meanwhile.";
  const findings = Array.from(stuck, ([to, size]) => {
    const start = `Shard ${shard} has ${counted(size, "message")} for shard ${to} that it cannot pass on`;
    const { hindrance } = gateway.linkTo(to);
    if (!after.busConnected)
      return finding("link-down", address, `${start}, since ${pod} is not connected to NATS.`, noNats);
    if (hindrance !== "")
      return finding("link-down", address, `${start}, since that is not serving: ${hindrance}.`, "See: relais status");
    return finding(
      "link-down",
      address,
      `${start}. Their queue there is full, or that shard's pod has no NATS.`,
      `Consume there, or raise the limits. ${noNats}`,
    );
  });
  const isClustered = (gateway.catalog.live(address)?.layout.members.length ?? 0) > 1;
  if (findings.length === 0 && isClustered && !after.busConnected)
    findings.push(
      finding(
        "link-down",
        address,
        `${pod} is not connected to NATS, so shard ${shard} cannot share messages with the other members.`,
        noNats,
      ),
    );
  return findings;
}
