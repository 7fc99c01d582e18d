import { expect, test } from "vitest";
import type { Connection } from "../../client/index.js";
import { eventually } from "../../scripts/launch.js";
import { bodiesOf, connectTo, freshName, numbers, useBroker } from "../support/broker.js";
import { type Cluster, primaryOf, useCluster } from "../support/cluster.js";
import { contentOf, declare, serviceThat, whenEmpty, whenIn } from "../support/connectors.js";

const far = useBroker();
let cluster: Cluster;
let app: Connection;
useCluster((...ready) => {
  [cluster, app] = ready;
});

const reshape = (shards: number[], ...names: string[]) =>
  app.admin.apply({ queues: Object.fromEntries(names.map((name) => [name, { shards }])) }, { merge: true });

test("a route, two bridges and a delivery stay exactly once, with groups in order, while their queues change members and a pod is drained", async () => {
  const [name, service] = [freshName(), await serviceThat()];
  const queues = [name, `${name}.out`, `${name}.back`];
  await reshape([0, 1, 2], ...queues);
  const bridge = { type: "relais", servers: far.servers, remote: name };
  await declare(app, "routes", { [name]: { from: name, to: queues[1] } });
  await declare(app, "connectors", {
    [`${name}-out`]: { ...bridge, from: queues[1] },
    [`${name}-back`]: { ...bridge, to: queues[2] },
    [`${name}-http`]: { type: "http", from: queues[2], url: service.url, idempotent: false },
  });
  let [sent, isSending] = [0, true];
  const sending = (async () => {
    while (isSending) {
      await Promise.all(numbers(20).map(() => app.send(name, String(sent), { group: `g${sent++ % 20}` })));
      await eventually(() => !isSending || service.calls.length > sent - 200);
    }
  })();
  for (const shards of [[0, 1], [2], [1], [0, 1, 2]]) {
    const { length } = service.calls;
    await eventually(() => service.calls.length > length + 100);
    await reshape(shards, ...queues);
  }
  await cluster.addPod("shard-3");
  await eventually(async () => (await app.status()).pods.filter(({ alive }) => alive).length === 4);
  await app.admin.drain(await primaryOf(app, name));
  isSending = false;
  await sending;
  for (const queue of queues) await whenEmpty(app, queue);
  await whenEmpty(await connectTo(far), name);
  await whenEmpty(app, queues[2]);
  expect(bodiesOf(await contentOf(app, `${queues[2]}.timeout`))).toEqual([]);
  const called = service.bodies().map(Number);
  expect(called.toSorted((left, right) => (left % 20) - (right % 20))).toEqual(
    numbers(sent).sort((left, right) => (left % 20) - (right % 20)),
  );
});

test("a stop waits for a call, and the record of one that it gave up moves with the queue", async () => {
  const [name, responses] = [freshName(), new Map()];
  const service = await serviceThat(({ body }, response) => responses.set(body, response));
  await reshape([0], name);
  await declare(app, "connectors", {
    [name]: { type: "http", from: name, url: service.url, idempotent: false, stopTimeout: "2s" },
  });
  await Promise.all(["slow", "hung"].map((body) => app.send(name, body)));
  await eventually(() => responses.size === 2);
  const stopped = app.admin.stopConnector(name);
  await whenIn(app, name, "stopping");
  responses.get("slow").end();
  await stopped;
  expect(await app.show(name)).toMatchObject({ ready: 1, inFlight: 0 });
  await reshape([1], name);
  await eventually(async () => (await app.show(name)).members.some(({ shard, ready }) => shard === 1 && ready === 1));
  await app.admin.startConnector(name);
  await whenEmpty(app, name);

  expect([bodiesOf(await contentOf(app, `${name}.timeout`)), service.calls.length]).toEqual([["hung"], 2]);
});

test("a route goes on without etcd", async () => {
  const name = freshName();
  await declare(app, "routes", { [name]: { from: name, to: `${name}.out` } });
  await whenIn(app, name, "running");
  const consumer = await app.consume(`${name}.out`);
  await app.send(name, "before");
  const etcds = cluster.processes.filter((each) => each.name.startsWith("etcd"));
  expect(etcds).not.toEqual([]);
  for (const each of etcds) cluster.signal(each.name, "SIGSTOP");
  try {
    // Longer than a lease.
    await new Promise((resolve) => setTimeout(resolve, 4000));
    await app.send(name, "during");
    await eventually(async () => (await app.show(name)).ready === 0);
    expect([(await consumer.receive()).body, (await consumer.receive()).body]).toEqual(["before", "during"]);
  } finally {
    for (const each of etcds) cluster.signal(each.name, "SIGCONT");
  }
  await app.send(name, "after");
  expect((await consumer.receive()).body).toBe("after");
});
