import { readFileSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { expect, test } from "vitest";
import { issueInto } from "../../lib/tls/certificate-folder.js";
import { startBroker } from "../../server/index.js";
import { endpoints } from "../../services/connection-manager/rest/endpoints.js";
import { numbers, useBroker } from "../support/broker.js";
import { askHttp, openHttp, queueWith, rawHttp } from "../support/http.js";
import { basic, guardedBroker } from "../support/logins.js";
import { scratch } from "../support/scratch.js";

const broker = useBroker();
const MiB = 1 << 20;
const post = (path: string, body?: string | Buffer, headers = {}, { http } = broker) =>
  askHttp(http, path, { method: "POST", headers }, body);
const head = (path: string, more: string) => `POST ${path} HTTP/1.1\r\nhost: localhost\r\n${more}\r\n\r\n`;

test("every route needs a login, and the right to what it names", async () => {
  const { broker } = await guardedBroker({
    other: { rights: { send: ["queue:own"], consume: ["queue:own"], create: [">"] } },
  });
  const as = (user: string | undefined, method: string, path: string, body?: string) =>
    askHttp(broker.http, path, { method, headers: user ? { authorization: basic(user) } : {} }, body);
  await as("admin", "PUT", "/v1/subscriptions/secret", '{"topic":"secret"}');
  for (const _ of numbers(2)) await as("admin", "POST", "/v1/queues/secret/messages", "a");
  const token = String((await as("admin", "POST", "/v1/queues/secret/receive")).headers["relais-token"]);
  const bodies = {
    subscribe: '{"topic":"secret"}',
    settleBatch: JSON.stringify({ tokens: [token] }),
    sendBatch: '{"messages":[{}]}',
  };
  for (const { template, methods } of endpoints) {
    for (const [method, operation] of Object.entries(methods)) {
      const path = template.replace("{name}", "secret").replace("{token}", token);
      const answers = [
        await as(undefined, method, path, bodies[operation]),
        await as("other", method, path, bodies[operation]),
      ];
      expect([method, template, ...answers.map(({ status }) => status)]).toEqual([method, template, 401, 403]);
    }
  }
  expect((await as("other", "POST", "/v1/queues/own/messages", "a")).status).toBe(201);
  expect((await as("other", "POST", "/v1/queues/own/receive")).body).toBe("a");
});

test("over TLS a certificate logs in, which no other site can borrow, and an allowed origin gets CORS", async () => {
  const [directory, origin] = [scratch(), "https://app.example.com"];
  const [tls, client] = [await issueInto(directory, "server", ["127.0.0.1"]), await issueInto(directory, "truck", [])];
  const [ca, cert, key] = ["ca.crt", "tls.crt", "tls.key"].map((name) => readFileSync(join(client, name)));
  const users = { truck: { certificate: true, rights: { administer: [">"] } } };
  const { broker } = await guardedBroker(users, {}, { tls, clientCa: join(tls, "ca.crt"), allowedOrigins: [origin] });
  const ask = (method: string, path: string, headers = {}) =>
    askHttp(broker.http, path, { method, headers, ca, cert, key });
  expect((await ask("POST", "/v1/queues/a/messages")).status).toBe(201);
  const embedded = { "sec-fetch-site": "cross-site", accept: "text/event-stream" };
  expect((await ask("GET", "/v1/queues/a/events?ack=auto", embedded)).status).toBe(403);
  expect((await ask("POST", "/v1/queues/a/receive", { origin: "null" })).status).toBe(403);
  const asked = "idempotency-key,relais-properties";
  const preflight = await ask("OPTIONS", "/v1/queues/a/messages", { origin, "access-control-request-headers": asked });
  expect(preflight.headers).toMatchObject({
    "access-control-allow-origin": origin,
    "access-control-allow-headers": asked,
  });
  expect((await ask("POST", "/v1/queues/a/receive", { origin, ...embedded })).headers).toMatchObject({
    "access-control-expose-headers": "*",
    "relais-delivery-count": "1",
  });
  expect((await ask("GET", "/soap?wsdl")).body).toContain(`location="https://${broker.http}/soap"`);
});

test("a full queue and a send rate say when to try again, and a batch says how much of it is stored", async () => {
  const users = { slow: { rights: { send: [">"], create: [">"] }, limits: { sendRate: 1 } } };
  const { broker } = await guardedBroker(users, { queues: { small: { limits: { messages: 2 } } } });
  const as = (user: string, path: string, body: string) => post(path, body, { authorization: basic(user) }, broker);
  expect(await as("admin", "/v1/queues/small/send-batch", '{"messages":[{},{},{}]}')).toMatchObject({
    status: 409,
    headers: { "retry-after": "1" },
    body: { code: "QUEUE_FULL", outcome: "unknown", message: expect.stringContaining("first 2 of 3") },
  });
  const many = JSON.stringify({ messages: numbers(100).map(() => ({})) });
  expect(await as("slow", "/v1/queues/a/send-batch", many)).toMatchObject({
    status: 429,
    headers: { "retry-after": "1" },
  });
});

test.each([
  ["messages", "{", { "content-type": "application/json" }, /JSON/],
  ["messages", Buffer.from([255]), { "content-type": "text/plain" }, /not UTF-8/],
  ["messages", "", { "relais-priorty": "1" }, /no header "relais-priorty"/],
  ["messages", "", { "relais-type": ["a", "b"] }, /twice/],
  ["messages", "", { "relais-type": "\xFC" }, /not UTF-8/],
  ["messages", "", { "relais-type": '"\\ud800"' }, /whole characters/],
  ["messages", "", { "relais-properties": "a=b" }, /Properties are written as/],
  ["messages", "", { "relais-properties": '{"a":[1]}' }, /propert/],
  ["send-batch", '{"messages":[{"kind":"bytes","body":"a!"}]}', {}, /Base64/],
  ["send-batch", '{"messages":[{"boddy":1}]}', {}, /boddy/],
  ["send-batch", '{"messages":[{"body":"\\ud800"}]}', {}, /surrogate/],
  ["send-batch", "[".repeat(1000), {}, /nest/],
  ["receive?wait=5", "", {}, /not a duration/],
  ["receive?wait=6m", "", {}, /at most 5m/],
  ["receive?selecter=a", "", {}, /no parameter "selecter"/],
  ["receive?selector=a%20LIKE%20'%'", "", {}, /%25/],
  ["receive?selector=a%3D", "", {}, /selector/i],
  ["receive", "selector=false", { "content-type": "application/x-www-form-urlencoded" }, /in the query/],
])("bad input %# to %s is refused with its cause, and changes nothing", async (tail, body, headers, cause) => {
  const { path, settlesAt } = await queueWith(broker, ["a"]);
  expect(await post(`${path}/${tail}`, body, headers)).toMatchObject({
    status: 400,
    body: { message: expect.stringMatching(cause), outcome: "refused" },
  });
  await settlesAt({ ready: 1, inFlight: 0 });
});

test("a body may have 16 MiB, and a longer one is refused, announced or not", async () => {
  const { path, settlesAt } = await queueWith(broker);
  expect((await post(`${path}/messages`, Buffer.alloc(16 * MiB))).status).toBe(201);
  for (const headers of [{}, { "transfer-encoding": "chunked" }])
    expect((await post(`${path}/messages`, Buffer.alloc(17 * MiB), headers)).status).toBe(413);
  const asking = rawHttp(broker.http, head(`${path}/messages`, `content-length: ${17 * MiB}\r\nexpect: 100-continue`));
  expect(await asking.answer).toMatch(/^HTTP\/1.1 413/);
  await settlesAt({ ready: 1 });
});

test("truncated and stalled bodies store nothing, and cannot fill the intake for others", async () => {
  const { name, native, path, settlesAt } = await queueWith(broker);
  rawHttp(broker.http, `${head(`${path}/messages`, "content-length: 10")}half`).socket.end();
  expect(await rawHttp(broker.http, `${head(`${path}/messages`, "transfer-encoding: chunked")}zz\r\n`).answer).toMatch(
    /^HTTP\/1.1 400/,
  );
  const soap = rawHttp(broker.http, `${head("/soap", "content-length: 10")}<a`);
  const most = Buffer.alloc(16 * MiB - 1);
  const stalled = numbers(17).map(() => rawHttp(broker.http, head(`${path}/messages`, `content-length: ${16 * MiB}`)));
  await Promise.all(stalled.map(({ socket }) => new Promise((resolve) => socket.write(most, resolve))));
  await native.send(name, "native");
  expect((await post(`${path}/messages`, "small")).status).toBe(201);
  const statuses = await Promise.all(stalled.map(async ({ answer }) => (await answer).slice(9, 12)));
  expect(new Set(statuses)).toEqual(new Set(["408", "429"]));
  expect(await soap.answer).toContain("<code>TIMEOUT</code>");
  expect((await post(`${path}/messages`, most)).status).toBe(201);
  await settlesAt({ ready: 3 });
});

test("a message that is taken for a client that has hung up is given back unseen", async () => {
  const { name, native, path } = await queueWith(broker, numbers(20));
  let answered = 0;
  for (const _ of numbers(20)) {
    const { socket, answer } = rawHttp(broker.http, head(`${path}/receive?hold=1h`, "content-length: 0"));
    socket.end();
    if ((await answer).startsWith("HTTP/1.1 200")) answered++;
  }
  await expect.poll(() => native.show(name), { timeout: 10_000 }).toMatchObject({ inFlight: answered, consumers: 0 });
  const { messages } = (await post(`${path}/receive-batch`)).body;
  expect(messages.map(({ deliveryCount }) => deliveryCount)).toEqual(Array(20 - answered).fill(1));
});

test("a broker that stops answers its long polls, its streams and a send that is on its way", async () => {
  const own = await startBroker();
  const { path, native, settlesAt } = await queueWith(own);
  const sending = rawHttp(own.http, `${head("/v1/queues/late/messages", "content-length: 2")}a`);
  const waiting = post(`${path}/receive?wait=5m`, undefined, {}, own);
  const stream = await openHttp(own.http, `${path}/events`);
  await settlesAt({ consumers: 2 });
  await native.close();
  const closing = own.close();
  expect(await waiting).toMatchObject({ status: 503, headers: { "retry-after": "1" }, body: { outcome: "refused" } });
  expect(await text(stream)).toContain('event: failure\ndata: {"code":"UNAVAILABLE"');
  sending.socket.write("b");
  expect(await sending.answer).toMatch(/^HTTP\/1.1 201/);
  await closing;
});
