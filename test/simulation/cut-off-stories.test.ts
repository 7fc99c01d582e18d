// A connection manager that its apps can reach, and that cannot reach the cluster.
import { expect, test } from "vitest";
import { bodiesOf, numbers, take } from "../support/broker.js";
import { type SimCluster, simulate } from "./cluster.js";

function separate({ network }: SimCluster, some: string[], others: string[]) {
  for (const one of some) for (const other of others) network.cuts.add(`${one}>${other}`).add(`${other}>${one}`);
}

const managerInUse = ({ gateways }: SimCluster) => Array.from(gateways).find(([, { guests }]) => guests.size > 0)[0];

test.each([
  ["alone", [], ["pod-0", "pod-1", "pod-2", "etcd"]],
  ["with the pod of its zone", ["pod-0"], ["pod-1", "pod-2", "etcd"]],
  ["from the pods, but not from etcd", [], ["pod-0", "pod-1", "pod-2"]],
])("producers and idle consumers leave a connection manager that is cut off %s", (_, companions, others) =>
  simulate(1, async (cluster) => {
    const app = await cluster.connect(30_000);
    const consumer = await app.consume("orders");
    const manager = managerInUse(cluster);
    separate(cluster, [manager, ...companions], others);
    await app.send("orders", "goes through");
    expect((await consumer.receive()).body).toBe("goes through");
    expect(managerInUse(cluster)).not.toBe(manager);
  }),
);

test("when the pods are gone, clients stay and hear why", () =>
  simulate(1, async (cluster, world) => {
    const app = await cluster.connect(30_000);
    await app.send("orders", 1);
    for (const pod of cluster.podNames) cluster.process(pod).freeze();
    await world.sleep(6000);
    const refusal = { outcome: "refused", message: expect.stringMatching(/Shard \d is unavailable/) };
    await expect(app.send("orders", 2)).rejects.toMatchObject(refusal);
    expect(world.history.join()).not.toContain("sending clients away");
  }));

test("when every connection manager is cut off, a send's error says so", () =>
  simulate(1, async (cluster) => {
    const app = await cluster.connect(30_000);
    await app.send("orders", 1);
    separate(cluster, cluster.managerNames, [...cluster.podNames, "etcd"]);
    await expect(app.send("orders", 2)).rejects.toThrow("cut off from every shard");
  }));

test("a consumer that left while its connection manager was cut off takes nothing from its successor", () =>
  simulate(1, async (cluster, world) => {
    cluster.crash("manager-1");
    const [gone, successor] = [await cluster.connect(), await cluster.connect()];
    await Promise.all(numbers(20).map((number) => successor.send("orders", number)));
    separate(cluster, ["manager-0"], cluster.podNames);
    await world.sleep(5500);
    gone.consume("orders").catch(() => {});
    await world.sleep(500);
    gone.process.die();
    const opening = successor.consume("orders", { prefetch: 15 });
    await world.sleep(500);
    cluster.network.cuts.clear();
    expect(bodiesOf(await take(await opening, 15))).toEqual(numbers(15));
  }));
