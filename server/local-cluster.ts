import { configRow } from "../lib/coordination/cluster-view.js";
import { Assembly } from "./assembly.js";
import { applyAsBroker } from "./check-config.js";
import { createLog } from "./node-host.js";
import type { ClusterAccess } from "./roles.js";
import { joinCluster } from "./roles.js";

/** Resolves once the cluster has a route or a connector. It follows etcd until the assembly stops. */
export async function whenConnectorsNeeded(assembly: Assembly, access: ClusterAccess): Promise<void> {
  const view = await joinCluster(assembly, access, createLog("cluster", "silent"));
  await new Promise<void>((resolve) =>
    view.onChange(() => Object.keys(view.tables.config.get(configRow)?.connectors ?? {}).length > 0 && resolve()),
  );
}

/**
 * Joins a cluster as a connection manager does, since it may have users, and configures it once it serves.
 * `awaitServing` is given a test for that, and says whether it came true.
 */
export async function setUpCluster(
  access: ClusterAccess,
  configJson: string | undefined,
  awaitServing: (isWhole: (shardCount: number) => boolean) => Promise<boolean>,
): Promise<boolean> {
  return Assembly.start(async (assembly) => {
    await joinCluster(assembly, access, createLog("cluster", "silent"));
    const gateway = assembly.addGateway();
    const isServing = await awaitServing((shardCount) => {
      const shards = Array.from(gateway.view.tables.shards.values());
      return (
        gateway.allShardsServe &&
        shards.length >= shardCount &&
        shards.every(({ inSync, replicas }) => inSync.length === replicas.length)
      );
    });
    if (isServing && configJson !== undefined) await applyAsBroker(gateway, configJson);
    await assembly.stop();
    return isServing;
  });
}
