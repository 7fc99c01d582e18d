import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { eventually } from "../../scripts/launch.js";
import { connectTo, freshName, numbers, take, useBroker } from "../support/broker.js";
import { contentOf, declare, whenEmpty, whenIn } from "../support/connectors.js";
import { scratch } from "../support/scratch.js";
import { credentials, debianPython, farServer, mortalBroker } from "./far-servers.js";

const broker = useBroker();
const { folder: certificates, tls, login } = await credentials();
const script = join(import.meta.dirname, "smtp_server.py");

async function mailServer(security = "none") {
  const folder = scratch();
  writeFileSync(join(folder, "mails"), "");
  const server = await farServer((port) => [debianPython, script, `${port}`, folder, security, certificates]);
  const url = `${security === "implicit" ? "smtps" : "smtp"}://${server.address}`;
  const lines = () => readFileSync(join(folder, "mails"), "utf8").split("\n").slice(0, -1);
  const settings = { type: "smtp", url, sender: "shop@a.example", recipients: ["desk@b.example"] };
  return { ...server, settings, hang: join(folder, "hang"), mails: () => lines().map((line) => JSON.parse(line)) };
}

async function connectorTo(security: string, settings = {}) {
  const [name, app, server] = [freshName(), await connectTo(broker), await mailServer(security)];
  await declare(app, "connectors", {
    [name]: { ...server.settings, from: name, retry: { interval: "10ms", retries: 2 }, ...settings },
  });
  const send = (subject: string, body: unknown = "hello") => app.send(name, body, { properties: { subject } });
  return { name, app, server, send, faults: async (count) => take(await app.consume(`${name}.fault`), count) };
}

test.each(["none", "upgrade", "implicit"])("a mail goes out, only as configured (TLS: %s)", async (security) => {
  const { name, app, server } = await connectorTo(security, { ...login, ...(security !== "none" && { tls }) });
  const content = Buffer.from(numbers(256)).toString("base64");
  const mail = {
    ...{ subject: "Grüße 請求書\r\nBcc: thief@c.example", text: "één\n.\n€", html: "<b>привет</b>" },
    ...{ recipients: [{ address: "thief@c.example" }], bcc: "thief@c.example", headers: { "x-forged": "yes" } },
    attachments: [{ filename: 'résumé "1".bin', content, path: script, contentType: "a/b\r\nX-Forged: yes" }],
  };
  await app.send(name, mail, { type: "relais.mail" });
  await whenEmpty(app, name);
  const [got, ...more] = server.mails();
  expect([got.recipients, got.subject, more]).toEqual([["desk@b.example"], "Grüße 請求書 Bcc: thief@c.example", []]);
  expect(got.texts.map((text) => text.replaceAll("\r", ""))).toEqual([mail.text, mail.html]);
  expect(got.files).toEqual({ 'résumé "1".bin': content });
  expect(Object.keys(got.headers).sort().join(" ")).toBe(
    "auto-submitted content-type date from message-id mime-version subject to",
  );
});

test.each([
  ["an unknown authority", "upgrade", { ...login, tls: {} }, /certificate/],
  ["another name", "implicit", { tls: { ...tls, servername: "other.example" } }, /altnames/],
  ["no TLS", "none", { ...login, tls }, /STARTTLS/],
  ["a wrong login", "upgrade", { ...login, user: "other", tls }, /535/],
  ["no login", "upgrade", { tls }, /530/],
])("with %s, messages wait", async (_, security, settings, cause) => {
  const { name, app, server, send } = await connectorTo(security, settings);
  await send("waits");
  expect((await whenIn(app, name, "failing")).fault).toMatch(cause);
  expect([server.mails(), await contentOf(app, `${name}.fault`)]).toEqual([[], []]);
});

test("4xx is retried, and what is refused for good holds nothing up", async () => {
  const { name, app, server, send, faults } = await connectorTo("none");
  await Promise.all([send("later"), send("spam"), send("large", Buffer.alloc(1_000_000))]);
  await app.send(name, { text: { path: script } }, { type: "relais.mail" });
  await send("fine");
  await whenEmpty(app, name);
  expect(
    server
      .mails()
      .map(({ subject }) => subject)
      .sort(),
  ).toEqual(["fine", "later"]);
  expect((await faults(3)).map(({ properties }) => properties.relais_cause)).toEqual(
    [/554/, /size/, /no relais.mail: text/].map((cause) => expect.stringMatching(cause)),
  );
});

test("each recipient gets a mail once, or is named in the fault queue", async () => {
  const recipients = ["desk", "grey", "unknown", "full"].map((name) => `${name}@b.example`);
  const { server, send, faults } = await connectorTo("none", { recipients });
  await send("all");
  expect((await faults(1))[0].properties.relais_refused).toBe("unknown@b.example, full@b.example");
  expect(server.mails().map((mail) => mail.recipients)).toEqual([recipients.slice(0, 2)]);
});

test("a server that hangs or is down and a killed connector lose nothing, and a repeat has its Message-ID", async () => {
  const [server, own] = [await mailServer(), await mortalBroker()];
  const out = { ...server.settings, from: "out", timeout: "1s", retry: { retries: 0 } };
  await own.app.admin.apply({ connectors: { out } });
  writeFileSync(server.hang, "");
  await Promise.all(numbers(100).map((n) => own.app.send("out", "same", { properties: { subject: `${n}` } })));
  await eventually(() => server.mails().length >= 2);
  await server.kill();
  await eventually(async () => /ECONNREFUSED/.test((await whenIn(own.app, "out", "failing")).fault));
  rmSync(server.hang);
  await server.start();
  await eventually(() => server.mails().length > 10, 60_000, 1);
  writeFileSync(server.hang, "");
  await own.crash(async () => rmSync(server.hang));
  await whenEmpty(own.app, "out");
  const mails = server.mails();
  const distinct = (key) => new Set(mails.map(key)).size;
  expect([distinct((mail) => mail.subject), distinct((mail) => mail.headers["message-id"])]).toEqual([100, 100]);
  // The first was in progress while the server hung, and one more when the connector was killed.
  expect(mails.filter(({ subject }) => subject !== "0").length).toBeLessThanOrEqual(100);
  expect(await contentOf(own.app, "out.fault")).toEqual([]);
});
