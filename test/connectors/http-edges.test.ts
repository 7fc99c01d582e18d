import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { expect, onTestFinished, test } from "vitest";
import { eventually } from "../../scripts/launch.js";
import { startBroker } from "../../server/index.js";
import { credentials } from "../interop/far-servers.js";
import { bodiesOf, connectTo, freshName, take, useBroker } from "../support/broker.js";
import { contentOf, converse, declare, serviceThat, statusOf, whenEmpty } from "../support/connectors.js";
import { scratch } from "../support/scratch.js";

const broker = useBroker();

async function connectorTo(url: string, settings = {}, queue = {}) {
  const [name, app] = [freshName(), await connectTo(broker)];
  await app.admin.configure(name, queue);
  await declare(app, "connectors", { [name]: { type: "http", from: name, url, retry: { retries: 0 }, ...settings } });
  const outcome = () =>
    eventually(
      async () => Object.entries((await statusOf(app, name)).counts ?? {}).find(([, n]) => n > 0)?.[0] ?? false,
    );
  return { name, app, outcome };
}

const fault =
  '<e:Envelope xmlns:e="http://schemas.xmlsoap.org/soap/envelope/"><e:Body><e:Fault/></e:Body></e:Envelope>';
const xml = { "content-type": "text/xml" };
test.each([
  [
    "early hints",
    "delivered",
    (response) => response.writeEarlyHints({ link: "</a>; rel=preload" }, () => response.end()),
  ],
  ["only a 102", "timeout", (response) => response.writeProcessing()],
  ["a 101", "error", (response) => response.writeHead(101, { connection: "upgrade", upgrade: "x" }).end()],
  [
    "no end",
    "delivered",
    (response) => {
      const pour = () => response.write(Buffer.alloc(1 << 20));
      response.on("drain", pour);
      pour();
    },
  ],
  [
    "a compressed SOAP fault",
    "fault",
    (response) => response.writeHead(200, { ...xml, "content-encoding": "gzip" }).end(gzipSync(fault)),
  ],
  [
    "a SOAP fault that unpacks to 64 MiB",
    "fault",
    (response) => response.writeHead(200, { ...xml, "content-encoding": "gzip" }).end(gzipSync(fault.padEnd(64 << 20))),
  ],
  ["a SOAP fault of 17 MiB", "fault", (response) => response.writeHead(200, xml).end(fault.padEnd(17 << 20))],
  [
    "a SOAP fault in UTF-16",
    "fault",
    (response) =>
      response
        .writeHead(200, { "content-type": "text/xml; charset=utf-16" })
        .end(Buffer.from(`\ufeff${fault}`, "utf16le")),
  ],
])("an answer with %s counts as %s", async (_, wanted, answer) => {
  const service = await serviceThat((_, response) => answer(response));
  const { name, app, outcome } = await connectorTo(service.url, wanted === "timeout" ? { timeout: "300ms" } : {});
  await app.send(name, "x");
  expect(await outcome()).toBe(wanted);
});

test("an HTTPS service is called only if its certificate is trusted", async () => {
  const { folder, tls } = await credentials();
  const [cert, key] = ["tls.crt", "tls.key"].map((file) => readFileSync(join(folder, file)));
  const server = createServer({ cert, key }, (_, response) => response.end());
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  for (const [settings, wanted] of [
    [{ tls }, "delivered"],
    [{ idempotent: false }, "error"],
  ] as const) {
    const url = `https://127.0.0.1:${(server.address() as AddressInfo).port}/`;
    const { name, app, outcome } = await connectorTo(url, settings);
    await app.send(name, "x");
    expect(await outcome()).toBe(wanted);
  }
});

test("messages without ids have idempotency keys of their own, which a retry keeps", async () => {
  const service = await serviceThat((_, response) => response.writeHead(503).end());
  const { name, app } = await connectorTo(service.url, { retry: { retries: 1, interval: "0s" } });
  const sender = await converse(broker);
  const send = () =>
    new Promise((done) => sender.send(name, { body: { $case: "text", value: "same" } }, undefined, done));
  await Promise.all([send(), send()]);
  await whenEmpty(app, name);
  const keys = service.calls.map(({ headers }) => headers["idempotency-key"]);
  expect([keys.length, new Set(keys).size]).toEqual([4, 2]);
});

test("a call may take longer than its queue's ack deadline", async () => {
  const service = await serviceThat((_, response) => setTimeout(() => response.end(), 1500));
  const queue = { ackDeadline: "100ms", redelivery: { attempts: 1 } };
  const { name, app, outcome } = await connectorTo(service.url, { idempotent: false }, queue);
  await app.send(name, "x");
  expect([await outcome(), await contentOf(app, `${name}.dlq`), service.calls.length]).toEqual(["delivered", [], 1]);
});

test("a call whose outcome is unknown goes to the timeout queue, also after a restart and the end of its life", async () => {
  const [data, service] = [scratch(), await serviceThat(() => {})];
  const connectors = { pay: { type: "http", from: "pay", url: service.url, idempotent: false, stopTimeout: "0s" } };
  const first = await startBroker({ data, config: { connectors } });
  const before = await connectTo(first);
  await before.send("pay", "lasting");
  await before.send("pay", "brief", { ttlMs: 1500 });
  await eventually(() => service.calls.length === 2);
  await before.admin.stopConnector("pay");
  await before.send("pay", "uncalled", { ttlMs: 1500 });
  await before.close();
  await first.close();
  const again = await startBroker({ data });
  onTestFinished(() => again.close());
  const app = await connectTo(again);
  await eventually(async () => bodiesOf(await contentOf(app, "pay.expired")).includes("uncalled"));
  await app.admin.startConnector("pay");
  await whenEmpty(app, "pay");
  expect(bodiesOf(await contentOf(app, "pay.timeout")).sort()).toEqual(["brief", "lasting"]);
  expect([bodiesOf(await take(await app.consume("pay.expired"), 1)), service.calls.length]).toEqual([["uncalled"], 2]);
});
