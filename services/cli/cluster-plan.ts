import { join } from "node:path";
import { defaultPorts, eachPort } from "../../lib/config/client-ports.js";
import { parseEndpoint } from "../../lib/config/endpoint.js";
import { tlsFileNames } from "../../lib/tls/certificates.js";
import type { ClusterAccess } from "../../server/roles.js";
import { requireProgram } from "./find-program.js";
import { checkFree, chooseAddress } from "./free-ports.js";
import { ownCommand, type RunningProcess } from "./running-file.js";

export interface PlanFlags {
  readonly freePorts?: boolean;
  readonly secure?: boolean;
  readonly allowedOrigins?: readonly string[];
  readonly logLevel: string;
}

export type PlannedProcess = Omit<RunningProcess, "pid">;

/** The processes of a local cluster, in the order in which they start. */
export async function planCluster(
  directory: string,
  { freePorts, logLevel, secure, allowedOrigins }: PlanFlags,
): Promise<{ plans: PlannedProcess[]; access: ClusterAccess; planConnectors(): Promise<PlannedProcess[]> }> {
  const address = async (defaultPort: number): Promise<string> =>
    checkFree(await chooseAddress(defaultPort, freePorts));
  const [etcdProgram, natsProgram] = [requireProgram("etcd"), requireProgram("nats-server")];
  const [etcd, etcdPeer, nats] = [await address(7779), await address(7780), await address(7722)];
  const tls = secure ? await makeCertificates(join(directory, "tls")) : undefined;
  const [cert, key, ca] = Object.values(tlsFileNames).map((name) => join(tls?.peer ?? "", name));
  const client = `${tls ? "https" : "http"}://${etcd}`;
  const natsTls = tls ? ["--tlsverify", ...asArguments({ tlscert: cert, tlskey: key, tlscacert: ca })] : [];
  const etcdFlags = {
    ...(tls && { "cert-file": cert, "key-file": key, "trusted-ca-file": ca, "client-cert-auth": "true" }),
    name: "etcd-0",
    "data-dir": join(directory, "etcd-0"),
    "listen-client-urls": client,
    "advertise-client-urls": client,
    "listen-peer-urls": `http://${etcdPeer}`,
    "initial-advertise-peer-urls": `http://${etcdPeer}`,
    "initial-cluster": `etcd-0=http://${etcdPeer}`,
    "auto-compaction-retention": "1h",
    // As in the chart. Above this, etcd doubles the pods' leases.
    "election-timeout": "700",
    // Its JSON gateway would take requests from any web page that the user opens.
    "enable-grpc-gateway": "false",
    logger: "zap",
  };
  const plan: PlannedProcess[] = [
    { name: "etcd-0", role: "etcd", command: [etcdProgram, ...asArguments(etcdFlags)] },
    {
      name: "nats-0",
      role: "nats",
      command: [natsProgram, ...natsTls, "-a", "127.0.0.1", "-p", String(parseEndpoint(nats).port)],
    },
  ];
  const common = { etcd, "log-level": logLevel, "peer-tls": tls?.peer, "etcd-tls": tls?.peer };
  for (const index of [0, 1, 2]) {
    const name = `shard-${index}`;
    const own = { http: await address(7690 + index), data: join(directory, name) };
    const flags = {
      name,
      zone: `zone-${index}`,
      ...own,
      listen: await address(7700 + index),
      nats,
      "nats-tls": tls?.peer,
      ...common,
    };
    plan.push({ name, role: "shard", command: [...ownCommand, "shard", ...asArguments(flags)], ...own });
  }
  for (const index of [0, 1]) {
    const name = `connection-manager-${index}`;
    const own = await eachPort((port) => address(defaultPorts[port] + index));
    const command = [
      ...ownCommand,
      "connection-manager",
      ...asArguments({ name, ...own, tls: tls?.server, "allowed-origins": allowedOrigins?.join(","), ...common }),
    ];
    plan.push({ name, role: "connection-manager", command, ...own });
  }
  const planConnector = async (index: number): Promise<PlannedProcess> => {
    const own = { name: `connector-${index}`, http: await address(7670 + index) };
    return { ...own, role: "connector", command: [...ownCommand, "connector", ...asArguments({ ...own, ...common })] };
  };
  const planConnectors = (): Promise<PlannedProcess[]> => Promise.all([0, 1].map(planConnector));
  return { planConnectors, plans: plan, access: { etcd: [etcd], peerTls: tls?.peer, etcdTls: tls?.peer } };
}

/** Two authorities, so that a client's certificate is no good between pods. */
async function makeCertificates(directory: string): Promise<{ peer: string; server: string }> {
  const { issueInto } = await import("../../lib/tls/certificate-folder.js");
  return {
    peer: await issueInto(join(directory, "internal"), "peer", ["relais-peer", "localhost", "127.0.0.1"]),
    server: await issueInto(directory, "server", ["localhost", "127.0.0.1"]),
  };
}

function asArguments(flags: Record<string, string | undefined>): string[] {
  return Object.entries(flags).flatMap(([name, value]) => (value === undefined ? [] : `--${name}=${value}`));
}
