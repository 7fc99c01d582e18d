import { setTimeout as sleep } from "node:timers/promises";
import { NatsBus } from "../lib/bus/nats-bus.js";
import type { ClientAddresses } from "../lib/config/client-ports.js";
import { parseEndpoint } from "../lib/config/endpoint.js";
import type { ClusterView } from "../lib/coordination/cluster-view.js";
import { clusterReplicaCount } from "../lib/coordination/cluster-view.js";
import { EtcdCoordinator } from "../lib/coordination/etcd-coordinator.js";
import { RelaisError } from "../lib/errors/relais-error.js";
import { aLabel, checkValue } from "../lib/errors/settings.js";
import type { Disk } from "../lib/host/disk.js";
import type { Log } from "../lib/host/host.js";
import { checkExposure } from "../lib/host/listen.js";
import { mutualTlsNetwork, nodeNetwork } from "../lib/host/node-network.js";
import { callKubernetes } from "../lib/kubernetes/api.js";
import { watchCertificates } from "../lib/tls/certificates.js";
import { Assembly } from "./assembly.js";
import type { ClientPortOptions } from "./client-port.js";
import { openClientPort } from "./client-port.js";
import type { LogLevel } from "./log-level.js";
import { createLog, nodeHost } from "./node-host.js";

/** Its users are in etcd, without which it cannot tell whether it may listen. */
const usersWaitMs = 30_000;
const foundingMs = 5000;

/** How a process reaches the others. Certificates are in folders with ca.crt, tls.crt and tls.key. */
export interface ClusterAccess {
  readonly etcd: readonly string[];
  readonly peerTls?: string;
  readonly etcdTls?: string;
}

interface RoleSettings extends ClusterAccess {
  readonly name: string;
  readonly http: string;
  readonly zone?: string;
  readonly zoneOfNode?: string;
  readonly plaintext?: boolean;
  readonly logLevel: LogLevel;
}

interface ShardPodSettings extends RoleSettings {
  readonly data: string;
  readonly listen: string;
  readonly nats: readonly string[];
  readonly natsTls?: string;
  readonly rebuildAfter?: number;
  readonly catchUpRate?: number;
  readonly stopWait?: number;
}

export function startShardPod(settings: ShardPodSettings): Promise<Assembly> {
  const { name, data: directory, listen, nats, natsTls, peerTls, plaintext } = settings;
  const { rebuildAfter: rebuildAfterMs, catchUpRate: catchUpBytesPerSecond, stopWait: stopWaitMs } = settings;
  return Assembly.start(async (assembly) => {
    nats.forEach(parseEndpoint);
    if (/^(0\.0\.0\.0|::)$/.test(parseEndpoint(listen).host))
      throw new RelaisError(
        "INVALID_ARGUMENT",
        `The other pods could not dial ${listen}. Give --listen this machine's own address.`,
      );
    checkExposure(
      listen,
      !peerTls &&
        !plaintext &&
        "anyone could read and write its shards. Give --peer-tls, or --plaintext on a network that is protected.",
    );
    const disk = await assembly.lock(directory);
    const [log, zone] = [logFor(settings), await zoneOf(settings)];
    await joinCluster(assembly, settings, log, disk);
    const certificates =
      natsTls === undefined ? undefined : assembly.keep(await watchCertificates(natsTls, ["ca"], log));
    const bus = assembly.keep(new NatsBus(nats, name, log, certificates));
    let ready = (): boolean => false;
    const http = await assembly.addHttp(settings.http, () => ready());
    const own = { name, directory, listen, zone, catchUpBytesPerSecond, stopWaitMs };
    const pod = await assembly.addPod(bus, own, { replicaCount: clusterReplicaCount, rebuildAfterMs });
    // Readiness latches, so that a peer's fault does not make this pod look unready too.
    let wasInSync = false;
    ready = () => {
      wasInSync ||= pod.inSync;
      // A rollout that mends a failed install replaces the next pod only once this one is ready.
      return wasInSync || (pod.awaitsFounding && performance.now() > foundingMs);
    };
    log.info({ listen: pod.address, http, zone }, "the shard pod has started");
    return assembly;
  });
}

export function startConnectionManager(
  settings: RoleSettings & ClientPortOptions & ClientAddresses & { stopWait?: number },
): Promise<Assembly> {
  return Assembly.start(async (assembly) => {
    const [log, zone] = [logFor(settings), await zoneOf(settings)];
    const port = await openClientPort(assembly, settings, settings, log);
    await joinCluster(assembly, settings, log);
    const gateway = assembly.addGateway({ ...port.access, name: settings.name, zone });
    let addresses: object | undefined;
    const http = await assembly.addHttp(settings.http, () => addresses !== undefined && gateway.ready, {
      gateway,
      tls: port.tls,
      allowedOrigins: settings.allowedOrigins,
    });
    if (port.access.isExposed && !gateway.gatekeeper.hasUsers)
      await Promise.race([gateway.view.firstListing, sleep(usersWaitMs, undefined, { ref: false })]);
    port.checkUsers(gateway.gatekeeper.hasUsers);
    addresses = await assembly.addClientPorts(gateway, settings, port.tls);
    // A load balancer goes on sending clients here for a moment, and those that are sent away must not come back.
    assembly.atStop(() => sleep(settings.stopWait ?? 0));
    log.info({ ...addresses, http, zone }, "the connection manager has started");
    return assembly;
  });
}

/** It has no port for clients, and reaches the shards as a connection manager does. */
export function startConnectorPod(settings: RoleSettings & { secrets?: string }): Promise<Assembly> {
  return Assembly.start(async (assembly) => {
    const [log, zone] = [logFor(settings), await zoneOf(settings)];
    await joinCluster(assembly, settings, log);
    const gateway = assembly.addGateway({ name: settings.name, zone });
    const http = await assembly.addHttp(settings.http, () => gateway.ready);
    assembly.addWorker(gateway, settings.secrets);
    log.info({ http, zone }, "the connector pod has started");
    return assembly;
  });
}

export async function joinCluster(
  assembly: Assembly,
  { etcd, etcdTls, peerTls }: ClusterAccess,
  log: Log,
  disk?: Disk,
): Promise<ClusterView> {
  etcd.forEach(parseEndpoint);
  const peers =
    peerTls === undefined ? undefined : assembly.keep(await watchCertificates(peerTls, ["ca", "cert", "key"], log));
  const network = peers === undefined ? nodeNetwork : mutualTlsNetwork(peers);
  const certificates = etcdTls === undefined ? undefined : assembly.keep(await watchCertificates(etcdTls, ["ca"], log));
  return assembly.join(nodeHost(network, new EtcdCoordinator(etcd, log, certificates), log, disk));
}

function logFor({ name, logLevel }: RoleSettings): Log {
  checkValue("The name", name, aLabel);
  return createLog(name, logLevel);
}

async function zoneOf({ zone, zoneOfNode }: RoleSettings): Promise<string | undefined> {
  if (zone) checkValue("The zone", zone, aLabel);
  if (zone || zoneOfNode === undefined) return zone;
  const node = await callKubernetes<{ metadata: { labels?: Record<string, string> } }>(
    "GET",
    `/api/v1/nodes/${encodeURIComponent(zoneOfNode)}`,
  );
  return node?.metadata.labels?.["topology.kubernetes.io/zone"];
}
