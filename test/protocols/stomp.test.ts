import { once } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { connect as connectTls } from "node:tls";
import { describe, expect, test } from "vitest";
import { createWebSocketStream, WebSocket } from "ws";
import { jms, StreamBody } from "../../client/index.js";
import { parseEndpoint } from "../../lib/config/endpoint.js";
import { issueInto } from "../../lib/tls/certificate-folder.js";
import { eventually } from "../../scripts/launch.js";
import { startBroker } from "../../server/index.js";
import { bodiesOf, connectTo, freshName, numbers, take, useBroker } from "../support/broker.js";
import { denial, guardedBroker } from "../support/logins.js";
import { scratch } from "../support/scratch.js";
import { connectStomp, dialStomp } from "../support/stomp.js";

const broker = useBroker();

/** A queue with these messages, a STOMP client and a look at the queue's counts. */
async function queueOf(bodies: string[], connect = {}) {
  const [name, native, client] = [freshName(), await connectTo(broker), await connectStomp(broker, connect)];
  await native.admin.configure(name);
  await Promise.all(bodies.map((body) => native.send(name, body)));
  const counts = async () => {
    const { ready, inFlight } = await native.show(name);
    return { ready, inFlight };
  };
  const settlesAt = (ready: number, inFlight: number) =>
    expect.poll(counts, { timeout: 30_000 }).toEqual({ ready, inFlight });
  return { name, native, client, counts, settlesAt, destination: `/queue/${name}` };
}

describe("messages", () => {
  test("ActiveMQ's headers become the message's own, and it is persistent unless it says otherwise", async () => {
    const { name, native, client, destination } = await queueOf([]);
    const expires = Date.now() + 3_600_000;
    const headers = {
      priority: 7,
      expires,
      "correlation-id": "c",
      "reply-to": "/topic/a.b",
      type: "t",
      JMSXGroupID: "g",
    };
    await client.ask("SEND", { destination, ...headers, "odd:name": " a\\b\r\nc:d " }, "größe");
    await client.ask("SEND", { destination, persistent: "false" }, "second");
    const [first, second] = await take(await native.consume(name), 2);
    expect(first.toJSON()).toMatchObject({
      body: "größe",
      priority: 7,
      persistent: true,
      correlationId: "c",
      replyTo: "topic:a.b",
      type: "t",
      group: "g",
    });
    expect(first.properties).toEqual({ "odd:name": " a\\b\r\nc:d " });
    expect(first.expiresAtMs).toBeGreaterThanOrEqual(expires);
    expect(first.expiresAtMs).toBeLessThan(expires + 60_000);
    expect(second.persistent).toBe(false);
  });

  const bodies = {
    text: "\uFEFFtext with a \0",
    bytes: new Uint8Array([0, 255, 10]),
    json: { list: [1, 2.5, null] },
    map: new Map<unknown, unknown>([
      ["long", 2n ** 60n],
      ["float", jms.float(0.5)],
      [1, new Date(5)],
    ]),
    stream: new StreamBody([jms.byte(1), "two", jms.double(3), new Uint8Array([4])]),
    none: undefined,
  };
  test.each(Object.entries(bodies))("a %s message that is sent on as it came keeps its types", async (kind, body) => {
    const { name, native, client, destination } = await queueOf([]);
    const properties = {
      type: "not JMSType",
      destination: "/queue/forged",
      count: 3,
      total: 2n ** 62n,
      on: true,
      small: jms.short(2),
      none: null,
    };
    await native.send(name, body, { properties, type: "order", correlationId: new Uint8Array([1, 2]) });
    await client.ask("SUBSCRIBE", { id: 1, destination });
    const { headers, bytes } = await client.next();
    expect(headers).toMatchObject({ destination, type: "order", count: "3", "relais-body": kind });
    await client.ask("SEND", { ...headers, destination: `${destination}.on` }, bytes);
    const [copy] = await take(await native.consume(`${name}.on`), 1);
    expect([copy.bodyKind, copy.body, copy.id]).toEqual([kind, body, headers["message-id"]]);
    expect([copy.typedProperties, copy.correlationId]).toEqual([properties, new Uint8Array([1, 2])]);
  });

  test("a delayed message waits, and one that would recur is refused", async () => {
    const { name, native, client, destination } = await queueOf([]);
    await client.ask("SEND", { destination, AMQ_SCHEDULED_DELAY: 600_000 });
    expect(await native.show(name)).toMatchObject({ ready: 0, delayed: 1 });
    await expect(client.ask("SEND", { destination, AMQ_SCHEDULED_CRON: "* * * * *" })).rejects.toThrow(/not repeated/);
  });

  test("what is sent right before the socket closes is stored", async () => {
    const { name, settlesAt } = await queueOf([]);
    dialStomp(broker.stomp).socket.end(`CONNECT\n\n\0${`SEND\ndestination: /queue/${name}\n\nx\0\n`.repeat(5000)}`);
    await settlesAt(5000, 0);
  });

  test("no receipt follows a frame that has failed", async () => {
    const { name, native, client, destination } = await queueOf([]);
    await native.admin.configure(name, { limits: { messages: 2 } });
    for (const receipt of numbers(3)) client.write("SEND", { destination, receipt });
    client.write("SEND", { destination: `${destination}.other`, receipt: "other" });
    client.write("DISCONNECT", { receipt: "bye" });
    await client.closed;
    expect(
      client.frames.map(({ command, headers }) => [command, headers["receipt-id"], headers["relais-code"]]),
    ).toEqual([
      ["RECEIPT", "0", undefined],
      ["RECEIPT", "1", undefined],
      ["ERROR", "2", "QUEUE_FULL"],
    ]);
  });
});

describe.each(["1.0", "1.1", "1.2"])("acknowledging in %s", (version) => {
  const naming = ({ headers }) =>
    version === "1.2"
      ? { id: headers.ack }
      : { "message-id": headers["message-id"], subscription: headers.subscription };

  test("client covers all earlier messages, and prefetch bounds the rest", async () => {
    const { client, destination, counts, settlesAt } = await queueOf([..."abcdef"], { "accept-version": version });
    await client.ask("SUBSCRIBE", { id: "s", destination, ack: "client", "activemq.prefetchSize": 3 });
    const messages = await client.take(3);
    expect(await counts()).toEqual({ ready: 3, inFlight: 3 });
    await client.ask("ACK", naming(messages[1]));
    expect(bodiesOf(await client.take(2))).toEqual(["d", "e"]);
    await settlesAt(1, 3);
    await client.leave();
    await settlesAt(4, 0);
  });

  test("client-individual covers one, and a NACK brings its message again", async () => {
    const { client, destination, counts } = await queueOf([..."abc"], { "accept-version": version });
    await client.ask("SUBSCRIBE", { id: "s", destination, ack: "client-individual" });
    const [first, second] = await client.take(3);
    await client.ask("ACK", naming(second));
    expect(await counts()).toEqual({ ready: 0, inFlight: 2 });
    await client.ask("NACK", naming(first));
    expect(await client.next()).toMatchObject({ body: "a", headers: { redelivered: "true", JMSXDeliveryCount: "2" } });
    await expect(client.ask("ACK", naming(second))).rejects.toThrow(/No message .* awaits an ACK/);
  });
});

describe("subscribing", () => {
  test("auto takes all that the selector matches", async () => {
    const { name, native, client, destination, settlesAt } = await queueOf([]);
    await Promise.all(numbers(3000).map((n) => native.send(name, String(n), { properties: { n } })));
    await client.ask("SUBSCRIBE", { id: 1, destination, selector: "n >= 500" });
    await settlesAt(500, 0);
    expect(bodiesOf(await client.take(2500))).toEqual(numbers(2500).map((n) => String(n + 500)));
  });

  test("a NACK that forbids requeueing makes a dead letter at once", async () => {
    const { client, destination } = await queueOf(["bad"]);
    await client.ask("SUBSCRIBE", { id: 1, destination, ack: "client-individual" });
    await client.ask("NACK", { id: (await client.next()).headers.ack, requeue: false });
    await client.ask("SUBSCRIBE", { id: 2, destination: `${destination}.dlq` });
    expect(await client.next()).toMatchObject({ body: "bad", headers: { JMS_RelaisReason: "rejected" } });
  });

  test("an ACK counts after its UNSUBSCRIBE", async () => {
    const { client, destination, counts } = await queueOf(["a"]);
    await client.ask("SUBSCRIBE", { id: 1, destination, ack: "client" });
    const { headers } = await client.next();
    await client.ask("UNSUBSCRIBE", { id: 1 });
    await client.ask("ACK", { id: headers.ack });
    expect(await counts()).toEqual({ ready: 0, inFlight: 0 });
  });

  test("a browser takes nothing", async () => {
    const { client, destination, counts } = await queueOf(["a", "b"]);
    await client.ask("SUBSCRIBE", { id: 1, destination, browser: true });
    expect((await client.take(3)).map(({ body, headers }) => headers.browser ?? body)).toEqual(["a", "b", "end"]);
    expect(await counts()).toEqual({ ready: 2, inFlight: 0 });
  });

  test("a durable subscription keeps messages until it is removed, and its client id is one connection's", async () => {
    const [topic, native, login] = [freshName(), await connectTo(broker), { "client-id": freshName() }];
    const durable = { id: 1, destination: `/topic/${topic}.>`, "activemq.subscriptionName": "audit" };
    const first = await connectStomp(broker, login);
    await first.ask("SUBSCRIBE", durable);
    await expect(connectStomp(broker, login)).rejects.toMatchObject({ code: "CLIENT_ID_IN_USE" });
    await first.leave();
    await native.send(`topic:${topic}.eu`, "missed");
    const second = await connectStomp(broker, login);
    await second.ask("SUBSCRIBE", durable);
    expect(await second.next()).toMatchObject({ body: "missed", headers: { destination: `/topic/${topic}.eu` } });
    await second.ask("UNSUBSCRIBE", durable);
    await expect(native.show(`subscription:${login["client-id"]}/audit`)).rejects.toMatchObject({ code: "NOT_FOUND" });
  });

  test("a temporary queue takes replies, and goes with its connection", async () => {
    const { name, native, client, destination } = await queueOf([]);
    client.write("SEND", { destination, "reply-to": "/temp-queue/mine" }, "ping");
    client.write("SUBSCRIBE", { id: 1, destination: "/temp-queue/mine" });
    const [request] = await take(await native.consume(name), 1);
    await request.reply("pong");
    expect(await client.next()).toMatchObject({
      body: "pong",
      headers: { destination: "/temp-queue/mine", "correlation-id": request.id },
    });
    await client.leave();
    await expect(request.reply("late")).rejects.toMatchObject({ code: "NOT_FOUND" });
  });

  test("a client that does not read is given little, and holds nobody up", async () => {
    const { name, native, client, destination, counts } = await queueOf([]);
    await client.ask("SUBSCRIBE", { id: 1, destination });
    client.socket.pause();
    await Promise.all(numbers(100).map(() => native.send(name, Buffer.alloc(1 << 20))));
    expect((await counts()).ready).toBeGreaterThan(60);
    client.socket.resume();
    expect(await client.take(100)).toHaveLength(100);
  });
});

test("a transaction's sends and acks take effect together, or not at all", async () => {
  const { name, native, client, destination, counts } = await queueOf([..."abc"]);
  await client.ask("SUBSCRIBE", { id: 1, destination, ack: "client", "activemq.prefetchSize": 1 });
  const work = async (transaction: string, messages) => {
    await client.ask("BEGIN", { transaction });
    for (const index of numbers(2)) {
      messages[index] ??= await client.next();
      await client.ask("ACK", { id: messages[index].headers.ack, transaction });
      await client.ask("SEND", { destination: `${destination}.out`, transaction }, transaction);
    }
    return messages;
  };
  const messages = await work("aborted", []);
  await client.next();
  await client.ask("ABORT", { transaction: "aborted" });
  await work("kept", messages);
  expect([await counts(), (await native.show(`${name}.out`)).ready]).toEqual([{ ready: 0, inFlight: 3 }, 0]);
  await client.ask("COMMIT", { transaction: "kept" });
  expect([await counts(), (await native.show(`${name}.out`)).ready]).toEqual([{ ready: 0, inFlight: 1 }, 2]);
  expect(bodiesOf(await take(await native.consume(`${name}.out`), 2))).toEqual(["kept", "kept"]);
});

test("heartbeats go both ways, and a late one is forgiven", async () => {
  const client = await connectStomp(broker, { "heart-beat": "1000,100" });
  expect(client.connected["heart-beat"]).toBe("500,1000");
  await sleep(1200);
  await client.ask("BEGIN", { transaction: "alive" });
  expect(await client.next("ERROR")).toMatchObject({ body: "No heartbeat came for 3000 ms." });
  expect(client.heartbeats()).toBeGreaterThan(1);
});

test.each(
  [
    ["SEND\n\n\0", /needs the header destination/],
    ["FLY\n\n\0", /"FLY" is not a command/],
    ["SEND\ndestination:/exchange/x\n\n\0", /must start with \/queue\//],
    ["SEND\ndestination:q\npriority:high\n\n\0", /priority must be a whole number/],
    ["SEND\ndestination:q\na:\\t\n\n\0", /no escape/],
    ["SEND\ndestination:q\nn:x\nrelais-types:n=int\n\n\0", /"x" is not of the type int/],
    ["SEND\ndestination:q\ncontent-type:application/json\n\n{\0", /JSON/],
    ["SEND\ndestination:q\ncontent-length:1\n\né\0", /must count bytes/],
    ["SEND\ndestination:q\ncontent-length:99999999999\n\n", /over the limit of 16 MiB/],
    [`SEND\ndestination:q\n\n${"x".repeat(17 << 20)}`, /over the limit of 16 MiB/],
    [`SEND\n${"a:b\n".repeat(20_000)}`, /headers take more than 65536 bytes/],
    ["SEND\ndestination:q\n\ncut", /ends in the middle of a frame/],
    ["SUBSCRIBE\nid:1\ndestination:q\nselector:a ==\n\n\0", /selector/],
    ["COMMIT\ntransaction:t\n\n\0", /has not begun/],
  ].map(([input, cause]) => [cause, input]),
)("bad input gets an ERROR that names the cause: %s", async (cause, input) => {
  const client = await connectStomp(broker);
  client.socket.end(input as string);
  expect((await client.next("ERROR")).headers.message).toMatch(cause);
  await client.closed;
});

test("logins, rights and revocations hold", async () => {
  const { broker, as } = await guardedBroker({ shop: { rights: { send: ["orders"] } } }, { queues: { orders: {} } });
  await expect(connectStomp(broker)).rejects.toMatchObject({ code: "UNAUTHENTICATED" });
  await expect(connectStomp(broker, { login: "shop", passcode: "wrong" })).rejects.toMatchObject({
    code: "UNAUTHENTICATED",
  });
  const logIn = () => connectStomp(broker, { login: "shop", passcode: "shop" });
  await expect((await logIn()).ask("SUBSCRIBE", { id: 1, destination: "orders" })).rejects.toMatchObject(denial);
  await expect((await logIn()).ask("SEND", { destination: "other" })).rejects.toMatchObject(denial);
  const [client, { admin }] = [await logIn(), await as("admin")];
  await client.ask("SEND", { destination: "orders" });
  expect((await admin.connections()).connections).toContainEqual(
    expect.objectContaining({ id: client.connected.session, user: "shop", protocol: "stomp", sent: 1 }),
  );
  await admin.apply({ users: {} });
  expect((await client.next("ERROR")).body).toMatch(/login is no longer valid/);
});

test("over TLS a client certificate logs in, on TCP and on a WebSocket", async () => {
  const authority = scratch();
  const [server, shop] = [await issueInto(authority, "server", ["127.0.0.1"]), await issueInto(authority, "shop", [])];
  const users = { shop: { certificate: true, rights: { send: ["orders"] } } };
  const { broker } = await guardedBroker(
    users,
    { queues: { orders: {} } },
    { tls: server, clientCa: join(shop, "ca.crt") },
  );
  const [ca, cert, key] = ["ca.crt", "tls.crt", "tls.key"].map((name) => readFileSync(join(shop, name)));
  const dial = (own: object) => connectTls({ ...parseEndpoint(broker.stomp), ca, ...own });
  await expect(connectStomp(broker, {}, dial({}))).rejects.toMatchObject({ code: "UNAUTHENTICATED" });
  const overWebSocket = createWebSocketStream(new WebSocket(`wss://${broker.http}/stomp`, { ca, cert, key }));
  for (const stream of [dial({ cert, key }), overWebSocket]) {
    const client = await connectStomp(broker, {}, stream);
    await client.ask("SEND", { destination: "orders" });
    await expect(client.ask("SEND", { destination: "other" })).rejects.toThrow(/shop/);
  }
});

test("a client that never finishes its CONNECT is sent away", async () => {
  const client = dialStomp(broker.stomp);
  client.socket.write("CONNECT\naccept-ver");
  expect((await client.next("ERROR")).body).toMatch(/not opened within/);
});

test("a broker that stops says so", async () => {
  const own = await startBroker();
  const client = await connectStomp(own);
  await own.close();
  expect((await client.next("ERROR")).headers["relais-code"]).toBe("UNAVAILABLE");
});

describe("over WebSocket", () => {
  test("each frame is one message, and only what is not UTF-8 is binary", async () => {
    const { name, native } = await queueOf(["text"]);
    await native.send(name, new Uint8Array([255]));
    const socket = new WebSocket(`ws://${broker.http}/stomp`, ["v10.stomp", "v12.stomp"]);
    const heard = [];
    socket.on("message", (bytes, isBinary) => heard.push([bytes.toString().split("\n")[0], isBinary]));
    await once(socket, "open");
    for (const part of ["CONNECT\n\n\0SUBSC", `RIBE\ndestination:/queue/${name}\n\n\0`]) socket.send(part);
    await eventually(() => heard.length === 3);
    socket.close();
    expect([socket.protocol, ...heard]).toEqual([
      "v12.stomp",
      ["CONNECTED", false],
      ["MESSAGE", false],
      ["MESSAGE", true],
    ]);
  });

  test("a foreign page is refused", async () => {
    const [error] = await once(
      new WebSocket(`ws://${broker.http}/stomp`, { origin: "https://elsewhere.example" }),
      "error",
    );
    expect(error.message).toMatch(/403/);
  });

  test("an offer of another upgrade leaves a request as it is", async () => {
    const { socket } = dialStomp(broker.http);
    const head =
      "Host: localhost\r\nConnection: Upgrade\r\nUpgrade: h2c\r\nContent-Type: application/json\r\nContent-Length: 2";
    socket.removeAllListeners("data").write(`POST /api/whoami HTTP/1.1\r\n${head}\r\n\r\n{}`);
    expect(String(await once(socket, "data"))).toMatch(/^HTTP\/1.1 200/);
  });
});
