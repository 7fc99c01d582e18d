import { onTestFinished } from "vitest";
import { memoryBus } from "../../lib/bus/bus.js";
import type { Coordinator } from "../../lib/coordination/coordinator.js";
import { FileCoordinator } from "../../lib/coordination/file-coordinator.js";
import { memoryNetwork } from "../../lib/host/memory-network.js";
import { nodeDisk } from "../../lib/host/node-disk.js";
import { Assembly } from "../../server/assembly.js";
import { createLog, nodeHost } from "../../server/node-host.js";
import { scratch } from "../support/scratch.js";

export const podNames = ["shard-0", "shard-1", "shard-2"];

/** Holds the same keys and values as etcd would. */
export async function etcdWith(dump: Record<string, string>) {
  const store = await FileCoordinator.open(nodeDisk, scratch());
  for (const [key, value] of Object.entries(dump)) await store.swap(key, 0, value);
  return Object.assign(store, { isLocal: false });
}

/** Without the keys under a lease. */
export function dumpOf(coordinator: Coordinator) {
  const dump: Record<string, string> = {};
  coordinator.watch({
    onListing(entries) {
      for (const [key, { value }] of entries) if (!/^(alive|workers)\//.test(key)) dump[key] = value;
    },
    onChange() {},
  });
  return dump;
}

/** Pods on these directories and a connection manager, in this process, so that no real address gets into a record. */
export async function startSite(coordinator: Coordinator, directories: Record<string, string>) {
  const [network, bus, assemblies, pods] = [memoryNetwork(), memoryBus(), [], []];
  const assemble = () => {
    const assembly = new Assembly();
    assembly.join(nodeHost(network, coordinator, createLog("site", "silent")));
    assemblies.push(assembly);
    return assembly;
  };
  const stop = () => Promise.all(assemblies.map((assembly) => assembly.stop()));
  onTestFinished(async () => void (await stop()));
  const replicaCount = Object.keys(directories).length;
  for (const [name, directory] of Object.entries(directories))
    pods.push(await assemble().addPod(bus, { name, directory, listen: name, segmentBytes: 65_536 }, { replicaCount }));
  const front = assemble();
  const gateway = front.addGateway({ name: "manager" });
  const { grpc } = await front.addClientPorts(gateway, { grpc: "127.0.0.1:0", stomp: "off", amqp: "off" }, undefined);
  return { pods, front, gateway, servers: [grpc], stop, failures: assemblies.map(({ failed }) => failed) };
}
