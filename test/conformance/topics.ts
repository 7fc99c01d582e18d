import { expect, test } from "vitest";
import { eventually } from "../../scripts/launch.js";
import { bodiesOf, numbers, take } from "../support/broker.js";
import { browsed, type Kit, newQueue, newTopic, sendAll, unique, untilEnd } from "./kit.js";

export function topics({ open }: Kit) {
  test("each subscriber gets every message that is sent while it subscribes, in order", async () => {
    const [publisher, topic] = [await open(), newTopic()];
    await publisher.send(topic, "before");
    const consumers = [await (await open()).consume(topic), await (await open()).consume(topic)];
    await sendAll(publisher, topic, [...numbers(1000), "end"]);
    for (const consumer of consumers) expect(await untilEnd(consumer)).toEqual(numbers(1000));
    for (const consumer of consumers) await consumer.close();
    expect((await publisher.show(topic)).subscriptions).toEqual([]);
  });

  test('"*" matches one word and ">" one or more, and a message names its own topic', async () => {
    const [connection, root] = [await open(), newTopic()];
    const expected = {
      ".*": [".eu"],
      ".>": [".eu", ".eu.gold", ".us.gold"],
      ".*.gold": [".eu.gold", ".us.gold"],
      "": [""],
    };
    for (const pattern of Object.keys(expected))
      await (
        await connection.consume(root + pattern, { subscription: root.slice(6) + pattern, durable: true })
      ).close();
    for (const suffix of ["", ".eu", ".eu.gold", ".us.gold"]) await connection.send(root + suffix, suffix);
    for (const [pattern, bodies] of Object.entries(expected))
      expect(await browsed(connection, `subscription:${root.slice(6)}${pattern}`)).toEqual(bodies);
    expect(await take(await connection.consume(`subscription:${root.slice(6)}.*`), 1)).toMatchObject([
      { address: `${root}.eu` },
    ]);
    await expect(connection.consume("topic:*.gold")).rejects.toThrow(/first word/);
    await expect(connection.consume(`${root}.>.gold`)).rejects.toThrow(/last word/);
    await expect(connection.send(`${root}.*`, "x")).rejects.toThrow(/only a consumer/);
  });

  test("a durable subscription keeps messages for its client id until it is unsubscribed", async () => {
    const [publisher, topic, clientId] = [await open(), newTopic(), `ID:${unique()}/1`];
    const options = { subscription: "audit", durable: true };
    const first = await open({ clientId });
    await first.consume(topic, options);
    await first.close();
    await sendAll(publisher, topic, [1, 2, "end"]);

    const stranger = await open({ clientId: unique() });
    await expect(stranger.unsubscribe("audit")).rejects.toMatchObject({ code: "NOT_FOUND" });
    const second = await open({ clientId });
    const consumer = await second.consume(topic, options);
    expect(await untilEnd(consumer)).toEqual([1, 2]);
    await expect(second.consume(topic, options)).rejects.toMatchObject({ code: "SUBSCRIPTION_IN_USE" });
    await expect(second.unsubscribe("audit")).rejects.toMatchObject({ code: "SUBSCRIPTION_IN_USE" });
    await consumer.close();
    await second.unsubscribe("audit");
    expect((await publisher.show(topic)).subscriptions).toEqual([]);
  });

  test.each(["selector", "topic"])(
    "a durable subscription starts empty when its %s changes, unless it is in use",
    async (what) => {
      const [connection, topic, other, subscription] = [await open(), newTopic(), newTopic(), unique()];
      const options = { subscription, durable: true, shared: true };
      const first = await connection.consume(topic, options);
      await connection.send(topic, "old");
      const change = () =>
        what === "topic"
          ? connection.consume(other, options)
          : connection.consume(topic, { ...options, selector: "TRUE" });
      await expect(change()).rejects.toMatchObject({ code: "SUBSCRIPTION_IN_USE" });
      await first.close();
      const second = await change();
      await connection.send(second.address, "end");
      expect(await untilEnd(second)).toEqual([]);
      expect((await connection.show(topic)).subscriptions).toHaveLength(what === "topic" ? 0 : 1);
    },
  );

  test.each([false, true])(
    "the consumers of a shared subscription divide its messages (durable: %s)",
    async (durable) => {
      const [publisher, topic] = [await open(), newTopic()];
      const options = { subscription: unique(), shared: true, durable, prefetch: 1 };
      const consumers = [await (await open()).consume(topic, options), await (await open()).consume(topic, options)];
      await sendAll(publisher, topic, [0, 1]);
      expect(bodiesOf([...(await take(consumers[0], 1)), ...(await take(consumers[1], 1))]).sort()).toEqual([0, 1]);
      await consumers[0].close();
      expect(await publisher.show(topic)).toMatchObject({ ready: 1, inFlight: 1 });
      await consumers[1].close();
      expect((await publisher.show(topic)).subscriptions).toHaveLength(Number(durable));
    },
  );

  test("a durable subscription cannot be both shared and unshared", async () => {
    const [connection, topic, subscription] = [await open(), newTopic(), unique()];
    await (await connection.consume(topic, { subscription, durable: true })).close();
    for (const address of [topic, newTopic()])
      await expect(connection.consume(address, { subscription, durable: true, shared: true })).rejects.toMatchObject({
        code: "ILLEGAL_STATE",
      });
  });

  test("noLocal leaves out the connection's own messages, and for a durable subscription those of its client id", async () => {
    const [other, topic, clientId] = [await open(), newTopic(), unique()];
    const durable = { subscription: "s", durable: true, noLocal: true };
    const first = await open({ clientId });
    await (await first.consume(topic, durable)).close();
    const plain = await first.consume(topic, { noLocal: true });
    await first.send(topic, "own");
    await sendAll(other, topic, ["foreign"]);
    expect(bodiesOf(await take(plain, 1))).toEqual(["foreign"]);
    await first.close();
    const second = await open({ clientId });
    await second.send(topic, "own again");
    await other.send(topic, "end");
    expect(await untilEnd(await second.consume(topic, durable))).toEqual(["foreign"]);
    await expect(other.consume(topic, { subscription: "s", shared: true, noLocal: true })).rejects.toThrow(
      /cannot have noLocal/,
    );
  });

  test("a client id belongs to one connection at a time", async () => {
    const clientId = unique();
    const holder = await open({ clientId });
    await expect(open({ clientId })).rejects.toMatchObject({ code: "CLIENT_ID_IN_USE", outcome: "refused" });
    await holder.close();
    await open({ clientId });
  });

  test("at its limit a non-durable subscriber is closed with an error, and the publisher goes on", async () => {
    const [connection, topic] = [await open(), newTopic()];
    await connection.admin.configure(topic, { limits: { messages: 3, whenFull: "drop-oldest" } });
    const slow = await connection.consume(topic);
    const session = await connection.session({ mode: "transacted" });
    await sendAll(session, topic, numbers(9));
    await session.rollback();
    expect(await connection.show(topic)).toMatchObject({ consumers: 1 });
    for (const number of numbers(5)) await connection.send(topic, number);
    await expect(take(slow, 5)).rejects.toMatchObject({
      code: "SUBSCRIPTION_LOST",
      message: expect.stringContaining("3 messages"),
    });
  });

  test("at its limit a durable subscription makes publishers get a refusal that names it, or drops its oldest", async () => {
    const [connection, topic, subscription] = [await open(), newTopic(), unique()];
    await connection.admin.configure(topic, { limits: { messages: 2 } });
    await (await connection.consume(topic, { subscription, durable: true })).close();
    const results = await Promise.allSettled(numbers(3).map((number) => connection.send(topic, number)));
    expect(results).toMatchObject([
      {},
      { status: "fulfilled" },
      { reason: { code: "QUEUE_FULL", message: expect.stringContaining(subscription) } },
    ]);
    await connection.admin.configure(topic, { limits: { whenFull: "drop-oldest" } });
    await connection.send(topic, 3);
    expect(await browsed(connection, `subscription:${subscription}`)).toEqual([1, 3]);
  });

  test("an idle durable subscription expires, and one in use does not", async () => {
    const [connection, topic] = [await open(), newTopic()];
    await connection.admin.configure(topic, { idleExpiry: "50ms" });
    await connection.consume(topic, { subscription: unique(), durable: true });
    await (await connection.consume(topic, { subscription: unique(), durable: true })).close();
    await eventually(async () => (await connection.show(topic)).subscriptions.length === 1);
    expect(await connection.show(topic)).toMatchObject({ consumers: 1 });
  });

  test("a request gets its own reply, and expires with its timeout", async () => {
    const [client, server, queue] = [await open(), await open(), newQueue()];
    await client.admin.configure(queue);
    await expect(client.request(queue, -1, { timeoutMs: 30 })).rejects.toMatchObject({ code: "TIMEOUT" });
    await eventually(async () => (await server.show(queue)).ready === 0);
    await server.consume(queue, {
      concurrency: 10,
      onMessage: (message) => message.reply(2 * (message.body as number)),
    });
    expect(bodiesOf(await Promise.all(numbers(50).map((number) => client.request(queue, number))))).toEqual(
      numbers(50).map((number) => 2 * number),
    );
    // The first cannot be encoded, so the second gets the id that it would have had.
    const [unfit, fit] = await Promise.allSettled([client.request(queue, () => {}), client.request(queue, 4)]);
    expect([unfit.status, fit.value?.body]).toEqual(["rejected", 8]);
  });

  test.each(["temporaryQueue", "temporaryTopic"])(
    "a %s is its connection's to consume, and goes with it",
    async (kind) => {
      const [owner, other] = [await open(), await open()];
      const [address, deleted] = [await owner[kind](), await owner[kind]()];
      const consumer = await owner.consume(address);
      await expect(other.consume(address)).rejects.toMatchObject({ code: "ILLEGAL_STATE" });
      await other.send(address, "x");
      expect(bodiesOf(await take(consumer, 1))).toEqual(["x"]);
      await owner.admin.delete(deleted);
      await expect(other.send(deleted, "x")).rejects.toMatchObject({ code: "NOT_FOUND" });
      await owner.close();
      await expect(other.send(address, "x")).rejects.toMatchObject({ code: "NOT_FOUND", outcome: "refused" });
    },
  );
}
