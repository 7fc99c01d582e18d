import { expect } from "vitest";
import { connectTo } from "../support/broker.js";
import { primaryOf, startCluster } from "../support/cluster.js";

/** A cluster with the queue "orders", and a way to kill its primary while a client waits for a message. */
export async function clusterForHttp() {
  const cluster = await startCluster();
  const native = await connectTo(cluster);
  await native.admin.configure("orders");
  const settlesAt = (counts: object) =>
    expect.poll(() => native.show("orders"), { timeout: 60_000 }).toMatchObject(counts);
  return {
    native,
    settlesAt,
    urls: cluster.processes.filter(({ role }) => role === "connection-manager").map(({ http }) => `http://${http}`),
    /** Resolves once it is dead, and before another has taken over. */
    async killPrimary() {
      const isWhole = async () => (await native.status()).shards.every(({ inSync }) => inSync.length === 3);
      await expect.poll(isWhole, { timeout: 60_000 }).toBe(true);
      await cluster.end(await primaryOf(native, "orders"));
    },
  };
}
