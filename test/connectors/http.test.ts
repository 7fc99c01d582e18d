import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { eventually } from "../../scripts/launch.js";
import { freeAddress } from "../../services/cli/free-ports.js";
import { bodiesOf, connectTo, freshName, numbers, take, useBroker } from "../support/broker.js";
import { contentOf, declare, serviceThat, statusOf, whenEmpty, whenIn } from "../support/connectors.js";
import { denial, guardedBroker } from "../support/logins.js";
import { scratch } from "../support/scratch.js";

const broker = useBroker();
const quickly = { retry: { interval: "10ms" } };

async function connectorTo(answer?: Parameters<typeof serviceThat>[0], settings = {}) {
  const [name, app, service] = [freshName(), await connectTo(broker), await serviceThat(answer)];
  await declare(app, "connectors", { [name]: { type: "http", from: name, url: service.url, ...settings } });
  const aside = async (reason: string, count = 1) => take(await app.consume(`${name}.${reason}`), count);
  return { name, app, service, aside, send: (body, options?) => app.send(name, body, options) };
}

test("a call has the body, the id as its idempotency key, and secrets that were given by reference", async () => {
  const file = join(scratch(), "token");
  writeFileSync(file, "Bearer sesame\r\n");
  const { name, app, service, send } = await connectorTo(undefined, {
    headers: { Authorization: { file }, "X-Shop": "one" },
  });
  const { id } = await send({ total: 5 }, { properties: { note: "a\r\nX-Forged: yes" }, type: "é\n" });
  await whenEmpty(app, name);
  expect(service.calls).toMatchObject([
    {
      body: '{"total":5}',
      headers: {
        "idempotency-key": id,
        "content-type": "application/json",
        authorization: "Bearer sesame",
        "x-shop": "one",
      },
    },
  ]);
  const { headers } = service.calls[0];
  expect([headers["x-forged"], JSON.parse(headers["relais-properties"] as string)]).toEqual([
    undefined,
    { note: "a\r\nX-Forged: yes" },
  ]);
  expect(await statusOf(app, name)).toMatchObject({ state: "running", owner: "standalone", counts: { delivered: 1 } });
});

test("a call carries the message's trace context", async () => {
  const { name, app, service } = await connectorTo();
  const traceparent = `00-${"ab".repeat(16)}-${"cd".repeat(8)}-01`;
  await fetch(`http://${broker.http}/v1/queues/${name}/messages`, {
    method: "POST",
    body: "x",
    headers: { traceparent },
  });
  await whenEmpty(app, name);
  expect(service.calls[0].headers.traceparent).toBe(traceparent);
});

const soap = (content: string) =>
  `<e:Envelope xmlns:e="http://schemas.xmlsoap.org/soap/envelope/"><e:Body>${content}</e:Body></e:Envelope>`;
test.each([
  [400, "no such customer", "fault", 1],
  [500, soap("<e:Fault><faultstring>no</faultstring></e:Fault>"), "fault", 1],
  [200, soap("<e:Fault/>"), "fault", 1],
  [500, soap("<Fault/>"), "error", 4],
  [302, "", "error", 4],
  [408, "", "error", 4],
  [429, "", "error", 4],
  [503, "busy", "error", 4],
  [504, "", "timeout", 4],
])("the answer %i %s goes to the %s queue after %i calls", async (status, reply, reason, calls) => {
  const { name, app, service, send, aside } = await connectorTo(
    (_, response) => response.writeHead(status, { "content-type": "text/xml", location: "/other" }).end(reply),
    quickly,
  );
  const { id } = await send("order", { properties: { region: "eu" }, ttlMs: 600_000 });
  const [message] = await aside(reason);
  expect(message.toJSON()).toMatchObject({ id, body: "order" });
  expect(message.properties).toMatchObject({
    region: "eu",
    relais_reason: reason,
    relais_status: status,
    relais_reply: reply,
  });
  expect([message.expiresAtMs, service.calls.length]).toEqual([undefined, calls]);
  await whenEmpty(app, name);
});

test("retries wait longer each time, and as long as the service asks, while other messages pass", async () => {
  const { service, send, aside } = await connectorTo(
    ({ body }, response) =>
      response.writeHead(body === "fine" ? 200 : 503, body === "patient" ? { "retry-after": "1" } : {}).end(),
    { concurrency: 1, retry: { interval: "100ms", retries: 2 } },
  );
  await Promise.all(["plain", "patient", "fine"].map((body) => send(body)));
  await aside("error", 2);
  const gapsOf = (wanted: string) =>
    service.calls
      .filter(({ body }) => body === wanted)
      .flatMap(({ atMs }, index, own) => (index > 0 ? atMs - own[index - 1].atMs : []));
  expect(service.bodies().slice(0, 3)).toEqual(["plain", "patient", "fine"]);
  expect([...gapsOf("plain"), ...gapsOf("patient")].map((ms, index) => ms >= [100, 300, 1000, 1000][index])).toEqual([
    true,
    true,
    true,
    true,
  ]);
});

test("the retries are the connector's, whatever the queue's own limit of attempts", async () => {
  const { name, app, service, send, aside } = await connectorTo((_, response) => response.writeHead(500).end(), {
    retry: { interval: "0s", retries: 14 },
  });
  await send("x");
  expect((await aside("error"))[0].properties.relais_attempts).toBe(15);
  expect([service.calls.length, (await app.show(`${name}.dlq`)).ready]).toEqual([15, 0]);
});

test("a group stays in order through its retries, and concurrency is bounded", async () => {
  const [done, failed] = [[], new Set()];
  let [open, most] = [0, 0];
  const { name, app, send } = await connectorTo(
    ({ body }, response) => {
      most = Math.max(most, ++open);
      const fails = Number(body) % 7 === 0 && !failed.has(body) && failed.add(body);
      if (!fails) done.push(Number(body));
      setTimeout(() => open-- && response.writeHead(fails ? 500 : 200).end(), 3);
    },
    { ...quickly, concurrency: 3 },
  );
  await Promise.all(numbers(100).map((number) => send(String(number), { group: `g${number % 5}` })));
  await whenEmpty(app, name);
  for (const group of numbers(5))
    expect(done.filter((number) => number % 5 === group)).toEqual(numbers(20).map((index) => 5 * index + group));
  expect(most).toBe(3);
});

test("the rate is bounded", async () => {
  const { name, app, service, send } = await connectorTo(undefined, { rate: 20 });
  const startMs = Date.now();
  await Promise.all(numbers(11).map(() => send("x")));
  await whenEmpty(app, name);
  expect(service.calls[10].atMs - startMs).toBeGreaterThanOrEqual(490);
});

test.each([
  ["gives no answer", () => {}],
  ["hangs up", (_, response) => response.destroy()],
])("a service that %s is called again only if that is idempotent", async (_, answer) => {
  const [safe, unsafe] = [
    await connectorTo(answer, { ...quickly, timeout: "300ms" }),
    await connectorTo(answer, { ...quickly, timeout: "300ms", idempotent: false }),
  ];
  await Promise.all([safe.send("x"), unsafe.send("x")]);
  await unsafe.aside("timeout");
  await whenEmpty(safe.app, safe.name);
  expect([safe.service.calls.length, unsafe.service.calls.length]).toEqual([4, 1]);
});

test("a call that is known to have failed is retried even if it is not idempotent", async () => {
  const refusing = await connectorTo((_, response) => response.writeHead(503).end(), { ...quickly, idempotent: false });
  const absent = await connectorTo(undefined, { ...quickly, idempotent: false, url: `http://${await freeAddress()}/` });
  for (const { send, aside } of [refusing, absent]) {
    await send("x");
    expect((await aside("error"))[0].properties.relais_attempts).toBe(4);
  }
});

test("a message past its own or the connector's time to live goes to the expired queue, also while it waits for a retry", async () => {
  const { send, aside } = await connectorTo((_, response) => response.writeHead(503).end(), {
    ttl: "1s",
    retry: { interval: "1h" },
  });
  await Promise.all([send("own", { ttlMs: 300 }), send("the connector's")]);
  expect(bodiesOf(await aside("expired", 2)).sort()).toEqual(["own", "the connector's"]);
});

test("a reply goes to replyTo, and one for a requester that has gone is dropped", async () => {
  const { name, app, send } = await connectorTo(({ body }, response) =>
    response.setHeader("content-type", "application/json").end(`{"got":${body}}`),
  );
  expect((await app.request(name, 5)).toJSON()).toMatchObject({ body: { got: 5 }, properties: { relais_status: 200 } });
  await send("not JSON", { replyTo: `${name}.replies`, correlationId: "mine" });
  expect((await take(await app.consume(`${name}.replies`), 1))[0].toJSON()).toMatchObject({
    body: new Uint8Array(Buffer.from('{"got":not JSON}')),
    correlationId: "mine",
  });
  const gone = await connectTo(broker);
  const replyTo = await gone.temporaryQueue();
  await gone.close();
  await send(6, { replyTo });
  await whenEmpty(app, name);
  expect(await contentOf(app, `${name}.fault`)).toEqual([]);
});

test("a full fault queue holds the message up, and its call is not repeated", async () => {
  const { name, app, service, send } = await connectorTo((_, response) => response.writeHead(400).end());
  await app.admin.pause(`${name}.fault`, { sending: true });
  await send("x");
  expect((await whenIn(app, name, "failing")).fault).toMatch(/paused/);
  await app.admin.resume(`${name}.fault`);
  await whenEmpty(app, name);
  expect([service.calls.length, (await app.show(`${name}.fault`)).ready]).toEqual([1, 1]);
});

test("accepting and sending start stopped and are switched apart, and an apply leaves the switches alone", async () => {
  const { name, app, service, send } = await connectorTo(undefined, { accepting: false, sending: false });
  await expect(send("refused")).rejects.toMatchObject({ code: "PAUSED" });
  await app.admin.startConnector(name, { accepting: true });
  await send("kept");
  await app.admin.apply({ connectors: { [name]: { concurrency: 2 } } }, { merge: true });
  expect([await whenIn(app, name, "stopped"), service.calls]).toMatchObject([{ accepting: true, sending: false }, []]);
  await app.admin.stopConnector(name, { accepting: true });
  await app.admin.startConnector(name);
  await whenEmpty(app, name);
  expect([await statusOf(app, name), service.bodies()]).toMatchObject([{ accepting: false, sending: true }, ["kept"]]);
});

test("a stop waits for calls in progress, up to its timeout", async () => {
  const responses = new Map();
  const { name, app, service, send, aside } = await connectorTo(({ body }, response) => responses.set(body, response), {
    concurrency: 2,
    stopTimeout: "2s",
    idempotent: false,
  });
  await Promise.all(["slow", "hung", "unseen"].map((body) => send(body)));
  await eventually(() => responses.size === 2);
  const stopped = app.admin.stopConnector(name);
  await whenIn(app, name, "stopping");
  responses.get("slow").end();
  await stopped;
  expect((await contentOf(app, name)).map(({ body, deliveryCount }) => [body, deliveryCount])).toEqual([
    ["hung", 2],
    ["unseen", 1],
  ]);
  await app.admin.startConnector(name);
  expect(bodiesOf(await aside("timeout"))).toEqual(["hung"]);
  await eventually(() => responses.get("unseen").end());
  expect(service.bodies().sort()).toEqual(["hung", "slow", "unseen"]);
});

test("a secret that is missing stops the connector, and no message", async () => {
  const { name, app, send } = await connectorTo(undefined, { user: "shop", password: { env: "RELAIS_TEST_UNSET" } });
  await send("x");
  expect((await whenIn(app, name, "failing")).fault).toBe('The variable "RELAIS_TEST_UNSET" is not set.');
  expect(await app.show(name)).toMatchObject({ ready: 1 });
});

test("with a folder for secrets, no other file is read", async () => {
  const [home, service] = [scratch(), await serviceThat()];
  const secrets = join(home, "secrets");
  mkdirSync(secrets);
  for (const path of [join(secrets, "token"), `${secrets}.key`]) writeFileSync(path, "sesame");
  const reading = (file: string) => ({
    type: "http",
    from: "in",
    url: service.url,
    headers: { Authorization: { file } },
  });
  const connectors = {
    inside: reading(`${secrets}/token`),
    beside: reading(`${secrets}.key`),
    above: reading(`${secrets}/../secrets.key`),
  };
  const admin = await (await guardedBroker({}, { connectors }, { secrets })).as("admin");
  await whenIn(admin, "inside", "running");
  for (const name of ["beside", "above"])
    expect((await whenIn(admin, name, "failing")).fault).toMatch(/the only folder/);
});

test("only an administrator declares one, and a producer cannot have replies put where it likes", async () => {
  const service = await serviceThat();
  const connectors = { billing: { type: "http", from: "invoices", url: service.url, replyTo: ["queue:answers.*"] } };
  const { as } = await guardedBroker({ shop: { rights: { administer: ["queue:*"] } } }, { connectors });
  const [shop, admin] = [await as("shop"), await as("admin")];
  await expect(shop.admin.apply({ connectors }, { merge: true })).rejects.toMatchObject(denial);
  await Promise.all(["answers.shop", "payroll.in"].map((replyTo) => shop.send("invoices", replyTo, { replyTo })));
  await whenEmpty(admin, "invoices");
  expect([service.bodies(), bodiesOf(await contentOf(admin, "invoices.fault"))]).toEqual([
    ["answers.shop"],
    ["payroll.in"],
  ]);
});

test.each([
  [{ type: "pigeon" }, /type: it must be one of/],
  [{ url: null }, /it needs url/],
  [{ url: "ftp://host/" }, /url: it must be a URL that starts with http/],
  [{ url: "http://me:sesame@host/" }, /^(?!.*sesame).*must not hold a login/],
  [{ password: "sesame" }, /^(?!.*sesame).*password: it must be \{ env/],
  [{ headers: { Authorization: "Bearer sesame" } }, /it is a secret/],
  [{ headers: { "X-A": "a\r\nb" } }, /headers.X-A/],
  [{ selector: "a ==" }, /selector/],
  [{ errorQueue: "source" }, /must not be the source/],
  [{ from: "topic:news", accepting: false }, /only a connector that takes from a queue/],
  [{ retries: 3 }, /there is no setting "retries"/],
])("the settings %j are refused", async (settings, cause) => {
  const { admin } = await connectTo(broker);
  const connectors = { bad: { type: "http", from: "source", url: "http://127.0.0.1:1/", ...settings } };
  await expect(admin.apply({ connectors }, { merge: true })).rejects.toThrow(cause);
});
