import { readFileSync, writeFileSync } from "node:fs";
import { Agent } from "node:http";
import type { RequestOptions } from "node:https";
import { connect as connectTcp } from "node:net";
import { join } from "node:path";
import { exportJWK, generateKeyPair, SignJWT } from "jose";
import { expect, onTestFinished, test } from "vitest";
import { parseEndpoint } from "../../lib/config/endpoint.js";
import { issueInto } from "../../lib/tls/certificate-folder.js";
import { eventually, launchRelais } from "../../scripts/launch.js";
import { startBroker } from "../../server/index.js";
import { connectTo, numbers, take, useBroker } from "../support/broker.js";
import { askHttp as ask } from "../support/http.js";
import { basic, guardedBroker } from "../support/logins.js";
import { scratch } from "../support/scratch.js";

const broker = useBroker();
const json = { "content-type": "application/json" };

const apiOf =
  ({ http }: { http: string }, headers = {}, options: RequestOptions = {}) =>
  (name: string, request: unknown = {}) =>
    ask(
      http,
      `/api/${name}`,
      { method: "POST", headers: { ...json, ...headers }, ...options },
      JSON.stringify(request),
    );
const api = (name: string, request?: unknown) => apiOf(broker)(name, request);

test("a message that is sent over HTTP reaches a consumer with its types, and browsing keeps all its digits", async () => {
  const body = '{"id":12345678901234567890}';
  const properties = ["region=eu", "total:long=9007199254740993"];
  expect((await api("send", { address: "typed", body, as: "json", properties, priority: 7 })).body).toEqual({
    stored: 1,
  });
  await api("send", { address: "typed", body: "x".repeat(70_000) });
  const found = (await api("browse", { address: "typed", selector: "region = 'eu'" })).body;
  expect(found.messages).toMatchObject([
    { body, bodyKind: "json", isCut: false, properties: { region: '"eu"', total: "9007199254740993" } },
  ]);
  const [long] = (await api("browse", { address: "typed", selector: "region IS NULL", cursor: found.next })).body
    .messages;
  expect([long.isCut, long.body.length]).toEqual([true, 65_536]);
  const [message] = await take(await (await connectTo(broker)).consume("typed"), 1);
  expect([message.text, message.priority, message.properties]).toEqual([
    body,
    7,
    { region: "eu", total: 9007199254740993n },
  ]);
});

test("a queue is paged, paused, explained, purged and deleted", async () => {
  const [address, connection] = ["managed", await connectTo(broker)];
  await Promise.all(numbers(5).map((n) => connection.send(address, `${n}`, { properties: { n } })));
  const { next } = (await api("browse", { address, maxMessages: 3 })).body;
  expect((await api("browse", { address, cursor: next })).body.messages).toMatchObject([{ body: "3" }, { body: "4" }]);
  await api("pause", { address, sending: true, delivery: true });
  expect(await api("send", { address, body: "" })).toMatchObject({
    status: 409,
    body: { code: "PAUSED", outcome: "refused" },
  });
  expect((await api("explain", { address })).body.findings[0].cause).toBe("paused");
  expect((await api("purge", { address, selector: "n < 2" })).body.count).toBe(2);
  expect((await api("show", { address })).body.ready).toBe(3);
  await api("delete", { address });
  expect((await api("show", { address })).status).toBe(404);
});

test("a bad request is refused with its cause", async () => {
  const post = (body: string | Buffer, headers = json) =>
    ask(broker.http, "/api/status", { method: "POST", headers }, body);
  for (const [asking, status, cause] of [
    [api("show"), 400, "In address"],
    [api("show", []), 400, "In the request"],
    [api("purge", { address: "q", selecter: "a = 1" }), 400, "selecter"],
    [api("browse", { address: "q", cursor: { shard: -1 } }), 400, "In cursor"],
    [api("send", { address: "q", body: "{", as: "json" }), 400, "JSON"],
    [api("send", { address: "q", body: "", properties: ["n:int=x"] }), 400, "not of the type int"],
    [api("constructor"), 404, "no call"],
    [post("{"), 400, "not JSON"],
    [post(Buffer.from([0x22, 0xff, 0x22])), 400, "UTF-8"],
    [post("{}", { "content-type": "text/plain" }), 400, "Content-Type"],
    [post(" ".repeat(2 ** 20 + 1)), 413, "longer than"],
    [ask(broker.http, "/api/status"), 405, "POST"],
    [ask(broker.http, "/assets/../../package.json"), 404, "no file"],
    [ask(broker.http, "/assets/server/roles.js"), 404, "no file"],
  ] as const)
    expect(await asking).toMatchObject({ status, body: { message: expect.stringContaining(cause) } });
});

test("the page allows no outside assets, inline scripts or framing", async () => {
  const { headers } = await ask(broker.http, "/");
  expect(headers["content-security-policy"]).toMatch(/^default-src 'none';.*frame-ancestors 'none'/);
  expect(headers["content-security-policy"]).not.toMatch(/unsafe|https?:|\*/);
});

test("foreign hosts and origins are refused on every path, and allowed origins get CORS", async () => {
  const origin = "https://app.example.com";
  const own = await startBroker({ allowedOrigins: [origin] });
  onTestFinished(() => own.close());
  for (const headers of [
    { host: "example.com" },
    { host: "127.0.0.1.example.com" },
    ...["null", "http://app.example.com", `${origin}.example.org`, "http://127.0.0.1:1"].map((origin) => ({ origin })),
  ]) {
    for (const path of ["/", "/metrics"]) expect((await ask(own.http, path, { headers })).status).toBe(403);
    const refusal = await apiOf(own, headers)("send", { address: "q", body: "" });
    expect([refusal.status, refusal.headers["access-control-allow-origin"]]).toEqual([403, undefined]);
  }
  expect((await apiOf(own, { origin: `http://${own.http}` })("list")).body).toEqual({ destinations: [] });
  expect(await ask(own.http, "/api/list", { method: "OPTIONS", headers: { origin } })).toMatchObject({
    status: 204,
    headers: { "access-control-allow-origin": origin, "access-control-allow-methods": "POST" },
  });
  await expect(startBroker({ allowedOrigins: [`${origin}/`] })).rejects.toThrow(/no path/);
});

test("origins in the configuration add to the option's, change without a restart, and are for administrators", async () => {
  const [fixed, first, second] = ["fixed", "first", "second"].map((name) => `https://${name}.example.com`);
  const { broker, as } = await guardedBroker(
    { keeper: { rights: { administer: ["queue:>"] } } },
    { allowedOrigins: [first] },
    { allowedOrigins: [fixed] },
  );
  const statuses = () =>
    Promise.all(
      [fixed, first, second].map(async (origin) => (await ask(broker.http, "/", { headers: { origin } })).status),
    );
  const [{ admin }, keeper, merge] = [await as("admin"), await as("keeper"), { merge: true }];
  expect(await statuses()).toEqual([200, 200, 403]);
  await expect(keeper.admin.apply({ allowedOrigins: [second] }, merge)).rejects.toMatchObject({
    code: "PERMISSION_DENIED",
  });
  for (const allowedOrigins of [second, [`${second}/`], ["*"], ["null"], [[second]], 7])
    await expect(admin.apply({ allowedOrigins }, merge)).rejects.toThrow(/at allowedOrigins.*no path/);

  expect(await admin.apply({ allowedOrigins: [second] }, merge)).toEqual([
    `set allowedOrigins to ["${second}"] (was ["${first}"])`,
  ]);
  await admin.apply({ limits: { consumers: 5 } }, merge);
  expect(await statuses()).toEqual([200, 403, 200]);
  await admin.apply({});
  expect(await statuses()).toEqual([200, 403, 403]);
});

test("calls need a login, keep to its rights and limits, and wrong passwords lock out", async () => {
  const shopper = { rights: { send: ["queue:orders"] }, limits: { connections: 1 } };
  const { broker, as } = await guardedBroker({ shop: shopper }, { queues: { orders: {}, secret: {} } });
  const shop = apiOf(broker, { authorization: basic("shop") });
  expect(await apiOf(broker)("list")).toMatchObject({ status: 401, headers: { "www-authenticate": "Bearer" } });
  expect((await shop("whoami")).body).toMatchObject({ user: "shop", isAdministrator: false });
  expect((await shop("send", { address: "orders", body: "" })).status).toBe(200);
  expect((await shop("list")).body.destinations).toMatchObject([{ address: "queue:orders" }]);
  for (const name of ["browse", "purge", "redrive", "pause", "delete"])
    expect((await shop(name, { address: "orders" })).status, name).toBe(403);
  for (const [name, request] of Object.entries({
    status: {},
    disconnect: { id: "x" },
    send: { address: "secret", body: "" },
  }))
    expect((await shop(name, request)).status, name).toBe(403);
  await as("shop");
  expect(await shop("list")).toMatchObject({ status: 429, body: { message: expect.stringContaining("connections") } });
  for (const guess of numbers(10)) await apiOf(broker, { authorization: basic("admin", `${guess}`) })("list");
  expect((await apiOf(broker, { authorization: basic("admin") })("list")).status).toBe(429);
});

test("with TLS the port is HTTPS, and a certificate or a token logs in", async () => {
  const directory = scratch();
  const [tls, client] = [
    await issueInto(directory, "server", ["127.0.0.1"]),
    await issueInto(directory, "scanner", []),
  ];
  const [ca, cert, key] = ["ca.crt", "tls.crt", "tls.key"].map((name) => readFileSync(join(client, name)));
  const { publicKey, privateKey } = await generateKeyPair("ES256");
  const [rights, issuer] = [{ send: [">"] }, "https://id.example.com"];
  const { broker } = await guardedBroker(
    { scanner: { certificate: true, rights }, billing: { token: { issuer: "company", subject: "b" }, rights } },
    { issuers: { company: { issuer, jwks: { keys: [await exportJWK(publicKey)] } } } },
    { tls, clientCa: join(tls, "ca.crt") },
  );
  const token = await new SignJWT({ iss: issuer, sub: "b", aud: "relais" })
    .setProtectedHeader({ alg: "ES256" })
    .setExpirationTime("1h")
    .sign(privateKey);
  expect((await apiOf(broker, {}, { ca, cert, key })("whoami")).body.user).toBe("scanner");
  expect((await apiOf(broker, { authorization: `Bearer ${token}` }, { ca })("whoami")).body.user).toBe("billing");
  expect((await apiOf(broker, {}, { ca })("whoami")).status).toBe(401);
  expect((await apiOf(broker, { origin: `http://${broker.http}` }, { ca, cert, key })("whoami")).status).toBe(403);
  for (const path of ["/healthz", "/readyz", "/metrics"])
    expect((await ask(broker.http, path, { ca })).status).toBe(200);
  await expect(ask(broker.http, "/healthz")).rejects.toThrow();
});

test("beyond loopback the port needs TLS, as gRPC does", () =>
  expect(guardedBroker({}, {}, { http: "0.0.0.0:0" })).rejects.toThrow(/no TLS/));

test("a silent stranger is cut off, a scraper is told to reconnect, and a user keeps its connection", async () => {
  const { broker } = await guardedBroker({});
  const agent = new Agent({ keepAlive: true, maxSockets: 1 });
  onTestFinished(() => agent.destroy());
  expect((await ask(broker.http, "/metrics", { agent })).headers.connection).toBe("close");
  const admin = apiOf(broker, { authorization: basic("admin") }, { agent });
  const sockets = new Set();
  agent.on("free", (socket) => sockets.add(socket));
  await admin("list");
  const stranger = connectTcp(parseEndpoint(broker.http)).resume();
  await eventually(async () => (await admin("list")) && stranger.closed, 30_000, 500);
  expect(sockets.size).toBe(1);
});

test("the flag allows origins, and administration over HTTP is audited", async () => {
  const [data, origin] = [scratch(), "https://app.example.com"];
  writeFileSync(join(data, "admin"), "admin");
  const flags = ["--admin-password-file", join(data, "admin"), "--allowed-origins", origin];
  const { launched, processes } = await launchRelais("start", join(data, "data"), {}, flags);
  const admin = apiOf(processes[0], { authorization: basic("admin"), origin });
  await admin("send", { address: "q", body: "" });
  expect((await admin("purge", { address: "q" })).body.count).toBe(1);
  await eventually(() => /"user":"admin".*"call":"sift".*"purge"/.test(launched.output), 10_000);
  expect(processes[0].command).toContain(origin);
});
