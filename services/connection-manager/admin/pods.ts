import type { DrainRequest, DrainResponse, StatusRequest, StatusResponse } from "../../../gen/relais/v1/admin.js";
import type { PodRecord, ShardRecord } from "../../../lib/coordination/cluster-view.js";
import { byPodName, clusterReplicaCount, withoutRevision } from "../../../lib/coordination/cluster-view.js";
import { quote, RelaisError } from "../../../lib/errors/relais-error.js";
import type { Asker } from "../catalog.js";
import type { Gateway } from "../gateway.js";

export function status(gateway: Gateway, _: StatusRequest, { pass }: Asker): StatusResponse {
  pass.requireAdministrator("see the pods and shards");
  const { view } = gateway;
  const pods = Array.from(view.tables.pods, ([name, { address, zone, draining = false }]) => {
    return { name, address, zone, draining, alive: view.tables.alive.has(name) };
  })
    .filter(({ name, alive, draining }) => alive || !draining || view.shardsOn(name).length > 0)
    .sort((left, right) => byPodName(left.name, right.name));
  const shards = view.shardIds().map((shard) => {
    const { epoch, primary, replicas, inSync, leaving = "" } = view.shard(shard) as ShardRecord;
    const { hindrance: reason, copies } = gateway.linkTo(shard);
    const members = {
      replicas: [...replicas],
      inSync: replicas.filter((name) => inSync.some(({ pod }) => pod === name)),
    };
    return { shard, epoch, primary: primary.pod, ...members, serving: reason === "", reason, leaving, copies };
  });
  return { clusterId: view.clusterId ?? "", pods, shards };
}

export async function drain(
  { catalog, view }: Gateway,
  { pod, cancel }: DrainRequest,
  { pass, timeoutMs }: Asker,
): Promise<DrainResponse> {
  pass.requireAdministrator("drain a pod");
  const { pods, alive } = view.tables;
  let row = await catalog.fetch("pods", pod);
  if (row === undefined) {
    const names = Array.from(pods.keys()).sort(byPodName).join(", ");
    throw new RelaisError("NOT_FOUND", `There is no pod ${quote(pod)}. The pods are: ${names}.`);
  }
  const others = Array.from(pods).flatMap(([name, { draining }]) => (name === pod || draining ? [] : name));
  const absent = others.filter((name) => !alive.has(name)).sort(byPodName);
  const inUse = others.length - absent.length;
  if (!cancel && !row.draining && inUse < clusterReplicaCount && view.shardsOn(pod).length > 0) {
    const remedy = others.length < clusterReplicaCount ? "Add a pod" : `Wait for ${absent.join(" or ")}, or add a pod,`;
    throw new RelaisError(
      "ILLEGAL_STATE",
      `Each shard needs ${clusterReplicaCount} pods, and only ${inUse} others are in use. ${remedy} before you drain ${pod}.`,
    );
  }
  while ((row.draining ?? false) === cancel)
    row = await view.swap(
      "pods",
      pod,
      row.revision,
      { ...withoutRevision<PodRecord>(row), draining: !cancel },
      timeoutMs,
    );
  return {};
}
