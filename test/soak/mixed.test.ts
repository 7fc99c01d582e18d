import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { connect } from "../../client/index.js";
import { parseDuration } from "../../lib/config/duration.js";
import { KiB } from "../../lib/message/limits.js";
import { connectRhea, sendWith } from "../support/amqp.js";
import { numbers } from "../support/broker.js";
import { askHttp } from "../support/http.js";
import { connectStomp } from "../support/stomp.js";
import { patient, startCapped } from "./capped-broker.js";
import { Flow } from "./flow.js";
import { pacer, print, watch } from "./watch.js";

const lengthMs = parseDuration(process.env.SOAK_LENGTH ?? "60s");

test("under a mixed load, memory and disk level off", { timeout: lengthMs + 600_000 }, async () => {
  const broker = await startCapped();
  const watching = await watch(broker);
  const { managers, servers, observer } = broker;
  const [sender, taker] = [await broker.connect({ zone: "zone-0" }), await broker.connect({ zone: "zone-2" })];
  const [pace, flows] = [pacer(), {} as Record<string, Flow>];
  const flowOf = (name: string, bodyBytes = 256) => (flows[name] = new Flow(bodyBytes));
  const onError = (error) => pace.errors.push(error);
  const feed = (flow: Flow, address: string, count: number, options = (_: number) => ({})) =>
    pace.every(500, () =>
      Promise.all(numbers(count).map(() => flow.send((body, number) => sender.send(address, body, options(number))))),
    );
  const drain = (flow: Flow, address: string, options = {}) =>
    taker.consume(address, { onMessage: flow.onMessage, onError, ...options });
  const queues = {
    plain: { shards: [0], dedupWindow: "5s" },
    grouped: { members: 3 },
    expiring: { shards: [1], expiryQueue: "queue:expired" },
    expired: { shards: [2] },
    failing: { redelivery: { attempts: 3, delay: "10ms" } },
    latest: { lastValueKey: "key" },
    orders: { shards: [1] },
    invoices: { shards: [2] },
  };
  await observer.admin.apply({ queues, topics: { prices: { members: 3 } } });

  await drain(flowOf("plain", 2 * KiB), "plain");
  feed(flows.plain, "plain", 250, (number) => ({ priority: number % 10, dedupId: `id-${number}` }));

  flowOf("grouped");
  for (const _ of numbers(2)) await drain(flows.grouped, "grouped");
  feed(flows.grouped, "grouped", 50, (number) => ({ group: `group-${number >> 2}` }));

  flowOf("selected");
  for (const selector of ["n < 5", "n >= 5"]) await drain(flows.selected, "selected", { selector });
  feed(flows.selected, "selected", 50, (number) => ({ properties: { n: number % 10 } }));

  await drain(flowOf("published"), "topic:prices.>", { subscription: "audit", durable: true });
  await taker.consume("topic:prices.*", { selector: "n = 1", onMessage() {}, onError });
  pace.every(500, () =>
    Promise.all(
      numbers(20).map((n) =>
        flows.published.send((body, number) => sender.send(`topic:prices.${number}`, body, { properties: { n } })),
      ),
    ),
  );

  await drain(flowOf("delayed"), "delayed");
  feed(flows.delayed, "delayed", 50, (number) => ({ delayMs: (number * 37) % 5000 }));
  await drain(flowOf("expiring"), "expired");
  feed(flows.expiring, "expiring", 50, (number) => ({ ttlMs: 1 + ((number * 37) % 5000) }));
  feed(new Flow(), "latest", 10, (number) => ({ properties: { key: number % 1000 } }));

  await taker.consume("failing", { onMessage: () => Promise.reject(new Error("It fails.")), onError() {} });
  await drain(flowOf("failing"), "failing.dlq");
  feed(flows.failing, "failing", 2);

  const session = await taker.session({ mode: "transacted" });
  const orders = await session.consume("orders");
  await drain(flowOf("transacted"), "invoices");
  let rounds = 0;
  pace.every(500, async () => {
    await Promise.all(numbers(10).map(() => flows.transacted.send((body) => sender.send("orders", body))));
    for (const ending of ++rounds % 5 === 0 ? ["rollback", "commit"] : ["commit"]) {
      for (const _ of numbers(10)) void session.send("invoices", (await orders.receive()).body);
      await session[ending]();
    }
  });

  // Each protocol sends to the next.
  const [stomp, amqp] = [await connectStomp(managers[0]), await connectRhea(managers[1])];
  const post = async (path: string, body?: object) => {
    const options = { method: "POST", headers: { "content-type": "application/json" } };
    const answer = await askHttp(managers[rounds % 2].http, `/v1${path}`, options, body && JSON.stringify(body));
    expect(answer.status).toBeLessThan(300);
    return answer.body;
  };
  for (const name of ["stomp", "amqp", "rest"]) flowOf(name);
  pace.every(200, () => flows.stomp.send((body) => stomp.ask("SEND", { destination: "to-amqp" }, body)));
  amqp.open_receiver("to-amqp").on("message", ({ message }) => flows.stomp.receive(message.body));
  const link = amqp.open_sender("to-rest");
  pace.every(200, () => flows.amqp.send(async (body) => expect(await sendWith(link, { body })).toBeUndefined()));
  const receiveOverRest = async () => {
    const { messages = [] } = await post("/queues/to-rest/receive-batch?wait=100ms");
    for (const { body } of messages) flows.amqp.receive(body);
    if (messages.length > 0) await post("/ack", { tokens: messages.map(({ token }) => token) });
    return messages.length;
  };
  pace.every(600, receiveOverRest);
  pace.every(200, () => flows.rest.send((body) => post("/queues/to-stomp/send-batch", { messages: [{ body }] })));
  const listener = await connectStomp(managers[1]);
  await listener.ask("SUBSCRIBE", { id: 1, destination: "to-stomp", ack: "client-individual" });
  listener.socket.on("data", () => {
    for (const { headers, body } of listener.frames.splice(0)) {
      flows.rest.receive(body);
      listener.write("ACK", { id: headers.ack });
    }
  });

  // Connections come and go, with what belongs to them. Those of STOMP and AMQP end with no goodbye.
  let visits = 0;
  await taker.consume("echo", { onMessage: (message) => message.reply(message.body), onError });
  pace.every(600, async () => {
    const visitor = await connect({ servers, clientId: `visitor-${++visits}`, ...patient });
    await visitor.consume("topic:prices.>", { selector: `n = ${visits}` });
    expect((await visitor.request("echo", "hello", { timeoutMs: 60_000 })).body).toBe("hello");
    await visitor.close();
  });
  pace.every(600, async () => {
    const visitor = await connectStomp(managers[++visits % 2]);
    await visitor.ask("SUBSCRIBE", { id: 1, destination: "/temp-queue/own", ack: "client" });
    await visitor.ask("SEND", { destination: "/temp-queue/own" }, "left behind");
    visitor.write("BEGIN", { transaction: "t" });
    await visitor.ask("SEND", { destination: "invoices", transaction: "t" }, "never committed");
    visitor.socket.destroy();
  });
  pace.every(600, async () => {
    const visitor = await connectRhea(managers[++visits % 2]);
    await once(visitor.open_receiver("topic:prices.>"), "receiver_open");
    visitor.socket.destroy();
  });

  await watching.levelsOff(async () => {
    for (const endMs = performance.now() + lengthMs; performance.now() < endMs && pace.errors.length === 0; )
      await sleep(1000);
  });
  await pace.stop();
  while ((await receiveOverRest()) > 0);
  for (const flow of Object.values(flows)) await flow.verify();
  const sum = (count: string) => Object.values(flows).reduce((total, flow) => total + flow[count], 0);
  print({ seconds: lengthMs / 1000, messages: sum("confirmed"), connections: visits });
  await watching.verify();
  expect(sum("repeats")).toBe(0);
});
