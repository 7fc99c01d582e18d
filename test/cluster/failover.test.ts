import { once } from "node:events";
import { rmSync } from "node:fs";
import { connect as connectTcp } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { type Connection, connect } from "../../client/index.js";
import { eventually, launchRelais, whenWhole } from "../../scripts/launch.js";
import { connectTo, numbers, take } from "../support/broker.js";
import { run } from "../support/cli.js";
import { type Cluster, primaryOf, startCluster, useCluster } from "../support/cluster.js";
import { Ledger } from "../support/ledger.js";

let cluster: Cluster;
let observer: Connection;
useCluster((...ready) => {
  [cluster, observer] = ready;
});

/** Numbered messages, with up to 200 unconfirmed at any moment. */
async function startFlow(queue: string) {
  const ledger = new Ledger();
  const [producer, receiver] = [await connectTo(cluster), await connectTo(cluster)];
  const consumer = await receiver.consume(queue);
  void (async () => {
    for await (const message of consumer) void ledger.ack(message, ledger.received(message));
  })();
  let [running, number] = [true, 0];
  const senders = numbers(200).map(async (index) => {
    for (await sleep(index % 20); running; await sleep(20)) {
      const name = `p/${++number}`;
      await producer.send(queue, `${name}/${"x".repeat(200)}`).then(
        () => ledger.confirmed.add(name),
        (error) => ledger.faults.push(`${name}: ${error}`),
      );
    }
  });
  return {
    async goesOn() {
      const target = number + 500;
      await eventually(() => ledger.faults.length > 0 || ledger.acked.has(`p/${target}`));
    },
    async finish() {
      running = false;
      await Promise.all(senders);
      await eventually(() => ledger.settled);
      ledger.verify();
      expect(await observer.show(queue)).toMatchObject({ ready: 0, inFlight: 0 });
    },
  };
}

test("each pod leads one shard, and new queues are spread over them", async () => {
  const { shards } = await observer.status();
  expect(shards.map(({ primary }) => primary).sort()).toEqual(["shard-0", "shard-1", "shard-2"]);
  for (const queue of ["a", "b", "c"]) await observer.send(queue, "x");
  expect(new Set(await Promise.all(["a", "b", "c"].map((queue) => primaryOf(observer, queue)))).size).toBe(3);
});

test("nothing is lost, doubled or reordered while the primary, a backup, the connection managers and etcd are killed", async () => {
  const flow = await startFlow("killing");
  const aBackup = async () => ((await primaryOf(observer, "killing")) === "shard-1" ? "shard-2" : "shard-1");
  const victims = [
    () => primaryOf(observer, "killing"),
    aBackup,
    () => "connection-manager-0",
    () => "connection-manager-1",
    () => "etcd-0",
  ];
  for (const choose of [...victims, victims[0]]) {
    await flow.goesOn();
    const victim = await choose();
    await cluster.end(victim);
    await flow.goesOn();
    await cluster.restart(victim);
    await whenWhole(observer);
  }
  await flow.finish();
});

test("the same holds when the primary is frozen and later thawed", async () => {
  const flow = await startFlow("freezing");
  await flow.goesOn();
  const frozen = await primaryOf(observer, "freezing");
  cluster.signal(frozen, "SIGSTOP");
  await flow.goesOn();
  expect(await primaryOf(observer, "freezing")).not.toBe(frozen);
  cluster.signal(frozen, "SIGCONT");
  await whenWhole(observer);
  await flow.goesOn();
  await flow.finish();
});

test("and when each pod in turn hands over on SIGTERM, and returns with a wiped volume", async () => {
  const flow = await startFlow("wiping");
  await observer.send("kept", "from before");
  for (const name of ["shard-0", "shard-1", "shard-2", "connection-manager-0"]) {
    await cluster.end(name, "SIGTERM");
    await flow.goesOn();
    const { data } = cluster.named(name);
    if (data !== undefined) rmSync(data, { recursive: true });
    await cluster.restart(name);
    await whenWhole(observer);
  }
  await flow.finish();
  expect(await take(await observer.consume("kept"), 1)).toMatchObject([{ body: "from before" }]);
});

test("a pod refuses bytes that are no frame, and serves on", async () => {
  const [host, port] = (await observer.status()).pods[0].address.split(":");
  const [answer] = await once(connectTcp(Number(port), host).end("GET / HTTP/1.1\r\n\r\n"), "data");
  expect(String(answer)).toContain("is impossible");
  for (const queue of ["a", "b", "c"]) await observer.send(queue, "y");
});

test("a pod refuses another pod's directory", async () => {
  await cluster.end("shard-2", "SIGTERM");
  expect(await run([...cluster.named("shard-2").command, "--name=shard-7"])).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('belongs to the pod "shard-2"'),
  });
  await cluster.restart("shard-2");
});

test("SIGTERM stops all of a cluster, and it starts again with its messages", async () => {
  const other = await startCluster();
  const before = await connect({ servers: other.servers });
  await before.send("q", "kept");
  await before.close();
  expect(await other.launched.stop()).toBe(0);
  expect(other.processes.filter(({ pid }) => other.exists(pid))).toEqual([]);
  const after = await connectTo(await launchRelais("cluster", other.data));
  expect(await take(await after.consume("q"), 1)).toMatchObject([{ body: "kept" }]);
});
