import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { connect as connectNats } from "@nats-io/transport-node";
import { describe, expect, onTestFinished, test } from "vitest";
import type { Connection } from "../../client/index.js";
import { ownerOf } from "../../lib/routing/layout.js";
import { eventually } from "../../scripts/launch.js";
import { browsed, newQueue, newTopic, sendAll, unique } from "../conformance/kit.js";
import { bodiesOf, connectTo, numbers, take } from "../support/broker.js";
import { cliFor } from "../support/cli.js";
import { type Cluster, useCluster } from "../support/cluster.js";
import { grpcStub } from "../support/grpc.js";
import { allOf } from "../support/pipeline.js";

let cluster: Cluster;
let observer: Connection;
useCluster((...ready) => {
  [cluster, observer] = ready;
});

async function clustered(kind: "queue" | "topic", settings = {}) {
  const address = `${kind}:${unique()}`;
  await observer.admin.configure(address, { members: 3, ...settings });
  return address;
}

const readyOn = async (address: string) => (await observer.show(address)).members.map(({ ready }) => ready);
const sorted = (messages) => bodiesOf(messages).sort((left, right) => left - right);

/** Counts the bytes that pass through the cluster's NATS, by target shard. */
async function tapLinks() {
  const nats = await connectNats({ servers: `127.0.0.1:${cluster.named("nats-0").command.at(-1)}` });
  onTestFinished(() => nats.close());
  const bytes = [0, 0, 0];
  nats.subscribe(">", {
    callback(_, { subject, data }) {
      bytes[Number(subject.split(".").at(-1))] += data.length;
    },
  });
  await nats.flush();
  return bytes;
}

/** A subscription's name decides its member. */
function nameOn(shard: number, members = [0, 1, 2]) {
  for (let name = unique(); ; name = unique()) if (ownerOf(members, `subscription:${name}`) === shard) return name;
}

describe("a clustered queue", () => {
  test("brings what is sent to one member to a consumer on another, a message over NATS's payload limit too", async () => {
    const queue = await clustered("queue");
    const [producer, consumer] = [await cluster.near(0), await (await cluster.near(1)).consume(queue)];
    const large = randomBytes(16 * 1024 * 1024);
    await producer.send(queue, large);
    await sendAll(producer, queue, numbers(3000));
    const [first, ...rest] = await take(consumer, 3001);
    expect(large.equals(first.body)).toBe(true);
    expect(sorted(rest)).toEqual(numbers(3000));
    expect(new Set(rest.map(({ origin, redelivered }) => `${origin.queue.shard} ${redelivered}`))).toEqual(
      new Set(["1 false"]),
    );
    expect(await observer.show(queue)).toMatchObject({
      consumers: 1,
      members: [{ consumers: 0 }, { consumers: 1, zone: "zone-1" }, {}],
    });
  });

  test("gives red to the consumer here and blue to the one elsewhere, and leaves the rest where it is", async () => {
    const queue = await clustered("queue");
    const [here, elsewhere] = [await cluster.near(0), await cluster.near(2)];
    const colours = ["red", "blue", "green"];
    await Promise.all(
      numbers(3000).map((number) => here.send(queue, number, { properties: { colour: colours[number % 3] } })),
    );
    const consumers = [
      await here.consume(queue, { selector: "colour = 'red'" }),
      await elsewhere.consume(queue, { selector: "colour = 'blue'" }),
    ];
    for (const [index, consumer] of consumers.entries()) {
      const messages = await take(consumer, 1000);
      expect(sorted(messages)).toEqual(numbers(1000).map((number) => 3 * number + index));
      await Promise.all(messages.map((message) => message.ack()));
    }
    await eventually(async () => (await observer.show(queue)).inFlight === 0);
    expect(await readyOn(queue)).toEqual([1000, 0, 0]);
  });

  test("spreads a burst of 100,000 that nobody consumes, and then the links fall silent", async () => {
    const [queue, producer, bytes] = [await clustered("queue"), await cluster.near(0), await tapLinks()];
    for (const thousand of numbers(100))
      await sendAll(
        producer,
        queue,
        numbers(1000).map((number) => 1000 * thousand + number),
      );
    await eventually(async () => (await observer.show(queue)).ready === 100_000);
    for (const ready of await readyOn(queue)) expect(Math.abs(ready - 33_333)).toBeLessThan(5000);
    await eventually(async () => {
      const before = `${bytes}`;
      await sleep(2500);
      return `${bytes}` === before;
    });
    expect(bytes[1]).toBeGreaterThan(1_000_000);
    expect(await allOf(observer, queue)).toEqual(numbers(100_000));
    expect(await observer.admin.purge(queue)).toBe(100_000);
  });

  test("keeps groups in order and dedup ids unique whichever members they are sent to, and dead letters on any", async () => {
    const queue = await clustered("queue", { redelivery: { attempts: 1 } });
    const [left, right] = [await cluster.near(0), await cluster.near(1)];
    for (const producer of [left, right])
      await Promise.all(
        numbers(300).map((number) => producer.send(queue, number, { group: `g${number % 30}`, dedupId: `${number}` })),
      );
    await eventually(async () => (await observer.show(queue)).inFlight === 0);
    expect((await readyOn(queue)).every((ready) => ready > 0)).toBe(true);
    const seen = [];
    await right.consume(queue, {
      onMessage: (message) => seen.push(message.body) && message.body < 30 && message.nack(),
    });
    await eventually(async () => (await observer.show(queue)).bytes === 0);
    for (const group of numbers(30))
      expect(seen.filter((number) => number % 30 === group)).toEqual(numbers(10).map((turn) => 30 * turn + group));
    expect(await allOf(observer, `${queue}.dlq`)).toEqual(numbers(30));
    expect(await observer.show(queue)).toMatchObject({ deadLetters: 30 });
    const plain = newQueue();
    expect(await observer.admin.move(`${queue}.dlq`, plain)).toBe(30);
    expect(await allOf(observer, plain)).toEqual(numbers(30));
  });

  test("gives a consumer elsewhere the highest priorities first", async () => {
    const [queue, producer] = [await clustered("queue"), await cluster.near(0)];
    await Promise.all(numbers(10).map((priority) => producer.send(queue, priority, { priority })));
    const seen = [];
    await (await cluster.near(1)).consume(queue, { prefetch: 1, onMessage: ({ body }) => seen.push(body) });
    await eventually(() => seen.length === 10);
    expect(seen).toEqual(numbers(10).reverse());
  });

  test("shows a transaction's messages on all members at its commit, and none after a rollback", async () => {
    const queue = await clustered("queue", { producerThreshold: 10 });
    const session = await (await cluster.near(0)).session({ mode: "transacted" });
    const fill = () =>
      Promise.all(
        numbers(90).map((number) => session.send(queue, number, { group: number < 30 ? `g${number}` : undefined })),
      );
    await fill();
    expect(await observer.show(queue)).toMatchObject({ ready: 0, inTransaction: 90 });
    await session.rollback();
    await fill();
    await session.commit();
    const consumer = await session.consume(queue);
    await take(consumer, 90);
    await session.rollback();
    const again = await take(consumer, 90);
    expect(sorted(again)).toEqual(numbers(90));
    expect(again.every(({ deliveryCount }) => deliveryCount === 2)).toBe(true);
    await session.commit();
    await eventually(async () => (await observer.show(queue)).bytes === 0);
  });

  test("is pinned, unpinned and shrunk with its messages, and refuses an exclusive consumer", async () => {
    const queue = await clustered("queue", { members: null, shards: [2] });
    const shardsOf = async () => (await observer.show(queue)).members.map(({ shard, state }) => `${shard} ${state}`);
    await sendAll(observer, queue, numbers(500));
    await observer.admin.configure(queue, { shards: [0] });
    await eventually(async () => `${await shardsOf()}` === "0 active");
    expect(await browsed(observer, queue)).toEqual(numbers(500));
    await observer.admin.configure(queue, { shards: null, members: 5 });
    await eventually(async () => `${await shardsOf()}` === "0 active,1 active,2 active");
    await expect(observer.consume(queue, { exclusive: true })).rejects.toThrow(/several members/);
    expect((await cliFor(cluster)(["show", queue])).stdout).toMatch(/shard 0 +led by shard-0, active, 500 ready/);
  });

  test("serves its members' own traffic while NATS is down, and bounds what waits", async () => {
    const queue = await clustered("queue", { limits: { messages: 50 } });
    const group = numbers(99)
      .map(String)
      .find((name) => ownerOf([0, 1, 2], name) === 1);
    const here = await cluster.near(0);
    const consumer = await here.consume(queue, { selector: "JMSXGroupID IS NULL" });
    await cluster.end("nats-0");
    const results = await Promise.allSettled(numbers(60).map((number) => here.send(queue, number, { group })));
    expect(results.filter(({ status }) => status === "fulfilled")).toHaveLength(50);
    expect(results[50].reason).toMatchObject({
      code: "QUEUE_FULL",
      message: expect.stringMatching(/outbox .* on shard 1 .* NATS is down/),
    });
    await here.send(queue, "local");
    expect(bodiesOf(await take(consumer, 1))).toEqual(["local"]);
    expect(await observer.show(queue)).toMatchObject({ members: [{ outgoing: 50 }, { ready: 0 }, {}] });
    await cluster.restart("nats-0");
    await eventually(async () => (await readyOn(queue))[1] === 50);
    expect(await browsed(observer, queue)).toEqual(numbers(50));
  });
});

describe("a clustered topic", () => {
  test("gives each subscription each match once and in order, and forwards nothing to a member without one", async () => {
    const topic = await clustered("topic");
    const [publisher, receiver] = [await cluster.near(0), await cluster.near(1)];
    const named = (shard, selector?) =>
      receiver.consume(`${topic}.>`, { subscription: nameOn(shard), durable: true, selector });
    const all = [await receiver.consume(`${topic}.*`), await named(0), await named(1)];
    const [odd, none] = [await named(1, "odd"), await named(2, "odd IS NULL")];
    await publisher.consume(`${topic}.*`, { noLocal: true });
    const bytes = await tapLinks();
    await Promise.all(
      numbers(2000).map((number) =>
        publisher.send(`${topic}.eu`, `${number}`.padEnd(1000), { properties: { odd: number % 2 === 1 } }),
      ),
    );
    for (const consumer of all) expect(bodiesOf(await take(consumer, 2000)).map(Number)).toEqual(numbers(2000));
    expect(bodiesOf(await take(odd, 1000)).map(Number)).toEqual(numbers(1000).map((number) => 2 * number + 1));
    expect(none.receiveNow()).toBeUndefined();
    expect(bytes[2]).toBeLessThan(1000);
    // Three subscriptions on one member share one copy.
    expect(bytes[1]).toBeLessThan(2 * 2000 * 1000);
  });

  test("refuses publishers on every member while a durable subscription is full, and names it", async () => {
    const [topic, subscription] = [await clustered("topic", { limits: { messages: 5 } }), nameOn(2)];
    const publisher = await cluster.near(0);
    await (await publisher.consume(topic, { subscription, durable: true })).close();
    let stored = 0;
    const refusal = await eventually(() =>
      publisher.send(topic, stored).then(
        () => ++stored < 0,
        (error) => error.message.includes(subscription) && error,
      ),
    );
    expect(refusal).toMatchObject({ code: "QUEUE_FULL" });
    const messages = await take(await publisher.consume(`subscription:${subscription}`), stored);
    expect(bodiesOf(messages)).toEqual(numbers(stored));
    await Promise.all(messages.map((message) => message.ack()));
    await eventually(() => publisher.send(topic, "again"));
  });

  const orders = (steps: string[]) =>
    steps.length === 0
      ? [[]]
      : steps.flatMap((step) => orders(steps.filter((other) => other !== step)).map((rest) => [step, ...rest]));
  test.each(orders(["create", "subscribe", "publish", "add a member"]))(
    "delivers correctly after %s, %s, %s and %s",
    async (...steps) => {
      const [topic, queue] = [newTopic(), newQueue()];
      const apps = [await cluster.near(0), await cluster.near(1), await cluster.near(2)];
      const configure = (settings) =>
        observer.admin.apply(
          { topics: { [topic.slice(6)]: settings }, queues: { [queue.slice(6)]: settings } },
          { merge: true },
        );
      const publish = (body) =>
        Promise.all(
          apps.flatMap((app, index) => [topic, queue].map((address) => app.send(address, `${body} ${index}`))),
        );
      let [subscribers, worker, members] = [[], undefined, 1];
      const actions = {
        create: () => configure({ members: ++members }),
        "add a member": () => configure({ members: ++members }),
        publish: () => publish("early"),
        async subscribe() {
          subscribers = await Promise.all(apps.map((app) => app.consume(topic)));
          worker = await apps[2].consume(queue);
        },
      };
      for (const step of steps) await actions[step]();
      await publish("late");
      const bodies = (...kinds) => kinds.flatMap((kind) => numbers(3).map((index) => `${kind} ${index}`));
      const expected = steps.indexOf("subscribe") < steps.indexOf("publish") ? bodies("early", "late") : bodies("late");
      for (const subscriber of subscribers)
        expect(bodiesOf(await take(subscriber, expected.length)).sort()).toEqual(expected);
      expect(bodiesOf(await take(worker, 6)).sort()).toEqual(bodies("early", "late"));
      await eventually(async () => (await observer.show(topic)).inFlight === 3 * expected.length);
      expect(await observer.show(topic)).toMatchObject({ ready: 0, members: [{}, {}, {}] });
    },
  );
});

test("unary calls find a clustered queue's messages on any member", async () => {
  const queue = await clustered("queue");
  const client = grpcStub(cluster.servers[0]);
  const receive = async (waitMs) => (await client.call("receive", { address: queue, waitMs })).messages ?? [];
  for (const shard of numbers(3)) await (await cluster.near(shard)).send(queue, `${shard}`);
  const found = [...(await receive(0)), ...(await receive(0)), ...(await receive(0))];
  expect(found.map(({ message }) => message.text).sort()).toEqual(["0", "1", "2"]);
  expect(await receive(0)).toEqual([]);
  const waiting = receive(60_000);
  await eventually(async () => (await observer.show(queue)).consumers === 3);
  await client.call("send", {
    address: queue,
    messages: numbers(9).map((number) => ({ text: `${number}`, group: `${number}` })),
  });
  await client.call("ack", { tokens: [...found, ...(await waiting)].map(({ token }) => token) });
  await eventually(async () => (await observer.show(queue)).ready === 8);
  for await (const message of observer.browse(queue)) expect(message.redelivered).toBe(false);
});

test("a thousand queues can be created by their consumers at once", async () => {
  const names = numbers(1000).map(() => unique());
  const connection = await connectTo(cluster);
  const consumers = await Promise.all(names.map((name) => connection.consume(name)));
  await Promise.all(names.map((name) => connection.send(name, name)));
  expect(bodiesOf((await Promise.all(consumers.map((consumer) => take(consumer, 1)))).flat())).toEqual(names);
});
