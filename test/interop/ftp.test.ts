import { createHash, randomBytes } from "node:crypto";
import {
  appendFileSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmSync,
  utimesSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { Readable } from "node:stream";
import { expect, onTestFinished, test } from "vitest";
import { parseEndpoint } from "../../lib/config/endpoint.js";
import { eventually } from "../../scripts/launch.js";
import { Folder } from "../../services/connector/ftp/folder.js";
import { connectTo, freshName, numbers, take, useBroker } from "../support/broker.js";
import { contentOf, declare, linkTo, statusOf, whenEmpty, whenIn } from "../support/connectors.js";
import { scratch } from "../support/scratch.js";
import { credentials, debianPython, farServer, mortalBroker } from "./far-servers.js";

const broker = useBroker();
const { folder: certificates, tls, login } = await credentials();
const quickly = { poll: "100ms", settle: "1s" };
const sha256 = (bytes) => createHash("sha256").update(bytes).digest("hex");
const textOf = ({ body }) => Buffer.from(body).toString();

function folderAt(root: string) {
  return {
    root,
    names: (folder = ".") =>
      readdirSync(join(root, folder))
        .filter((name) => name !== "done")
        .sort(),
    read: (name: string) => readFileSync(join(root, name)),
    write: (name: string, content: string | Buffer) => writeFileSync(join(root, name), content),
  };
}

async function vsftpd(security = "none", more = "") {
  const [root, file] = [scratch(), join(scratch(), "vsftpd.conf")];
  const server = await farServer((port) => {
    const config = `listen=YES listen_address=127.0.0.1 listen_port=${port} background=NO run_as_launching_user=YES
      seccomp_sandbox=NO isolate=NO isolate_network=NO anonymous_enable=YES anon_root=${root} write_enable=YES
      anon_upload_enable=YES anon_mkdir_write_enable=YES anon_other_write_enable=YES anon_world_readable_only=NO
      ssl_enable=${security !== "none"} implicit_ssl=${security === "implicit"} allow_anon_ssl=YES
      force_anon_logins_ssl=${security !== "none"} force_anon_data_ssl=${security !== "none"}
      rsa_cert_file=${certificates}/tls.crt rsa_private_key_file=${certificates}/tls.key ${more}`;
    writeFileSync(file, `${config.trim().replace(/\s+/g, "\n")}\n`);
    return ["/usr/sbin/vsftpd", file];
  });
  const url = `${security === "implicit" ? "ftps" : "ftp"}://${server.address}`;
  return { ...server, ...folderAt(root), settings: { url, folder: root, ...(security !== "none" && { tls }) } };
}

async function pyftpdlib(...pasv: string[]) {
  const [root, script] = [scratch(), join(import.meta.dirname, "ftp_server.py")];
  const server = await farServer((port) => [debianPython, script, `${port}`, root, ...pasv]);
  return { ...server, ...folderAt(root), settings: { url: `ftp://${server.address}`, ...login } };
}

async function connectorTo(server, way: "from" | "to", settings = {}, name = freshName()) {
  const app = await connectTo(broker);
  await declare(app, "connectors", {
    [name]: { type: "ftp", ...server.settings, [way]: name, ...(way === "to" && quickly), ...settings },
  });
  return { name, app, taken: async (count, suffix = "") => take(await app.consume(name + suffix), count) };
}

test.each([
  ["vsftpd", () => vsftpd()],
  ["vsftpd with AUTH TLS", () => vsftpd("upgrade")],
  ["vsftpd with implicit TLS", () => vsftpd("implicit")],
  ["pyftpdlib", () => pyftpdlib()],
])("messages go out as files and come back in, with %s", async (_, start) => {
  const server = await start();
  const { app, name } = await connectorTo(server, "from");
  const wishes = ["a.csv", "a.csv", "../up\r\nDELE x.txt", "請求書 é.pdf", "n".repeat(400)];
  const bodies = wishes.map((_, index) => randomBytes(index * 100_000));
  for (const [index, filename] of wishes.entries()) await app.send(name, bodies[index], { properties: { filename } });
  await whenEmpty(app, name);
  expect(server.names().map((each) => each.replace(/-[0-9a-f]{32}/, ""))).toEqual([
    "_._up__DELE x.txt",
    "a.csv",
    "a.csv",
    "n".repeat(180),
    "請求書 é.pdf",
  ]);
  const names = server.names();
  const messages = await (await connectorTo(server, "to")).taken(5);
  expect(messages.map(({ body }) => sha256(body)).sort()).toEqual(bodies.map(sha256).sort());
  expect(messages.map(({ properties }) => properties.filename).sort()).toEqual(names);
  await eventually(() => server.names().length === 0 && server.names("done").length === 5);
});

test.each([
  ["an unknown authority", () => vsftpd("upgrade"), { tls: {} }, /certificate/],
  ["no TLS", () => vsftpd(), { tls }, /^5\d\d/],
])("with %s, messages wait", async (_, start, settings, cause) => {
  const server = await start();
  const { app, name } = await connectorTo(server, "from", settings);
  await app.send(name, "waits");
  expect((await whenIn(app, name, "failing")).fault).toMatch(cause);
  expect([server.names(), (await app.show(name)).ready]).toEqual([[], 1]);
});

test("empty files go out over TLS, although they end before their handshake would", async () => {
  const server = await vsftpd("upgrade");
  const secure = { security: "upgrade", tls: { ca: readFileSync(tls.ca.file) }, timeoutMs: 30_000 };
  const folder = new Folder({ ...parseEndpoint(server.address), ...secure });
  onTestFinished(() => folder.close());
  await folder.open(server.root);
  for (const number of numbers(60)) await folder.write(`${number}`, Readable.from([Buffer.alloc(0)]));
  expect(server.names().length).toBe(60);
});

test("a PASV answer cannot lead to another host", async () => {
  // Nothing listens there, so the file arrives only if the address is ignored.
  const server = await pyftpdlib("127.0.0.2");
  const { app, name } = await connectorTo(server, "from");
  await app.send(name, "here");
  await whenEmpty(app, name);
  expect(server.names().map((each) => String(server.read(each)))).toEqual(["here"]);
});

test("a server that hangs costs no attempt", async () => {
  const server = await pyftpdlib();
  const { app, name } = await connectorTo(server, "from", { timeout: "1s", retry: { retries: 0 } });
  await whenIn(app, name, "running");
  server.signal("SIGSTOP");
  await app.send(name, "patient");
  expect((await whenIn(app, name, "failing")).fault).toMatch(/Timeout/);
  server.signal("SIGCONT");
  await whenEmpty(app, name);
  expect(server.names().map((each) => String(server.read(each)))).toEqual(["patient"]);
});

test("a repeat makes no second file, and a refused name holds nothing up", async () => {
  const server = await vsftpd("none", "deny_file=*.exe");
  const [name, topic] = [freshName(), `topic:${freshName()}`];
  const { app, taken } = await connectorTo(server, "from", {}, name);
  await declare(app, "routes", { [`${name}-a`]: { from: topic, to: name }, [`${name}-b`]: { from: topic, to: name } });
  await app.send(name, "bad", { properties: { filename: "a.exe" } });
  await app.send(topic, "twice");
  await eventually(async () => (await statusOf(app, name))?.counts?.delivered === 2);
  expect((await taken(1, ".fault"))[0].properties.relais_cause).toMatch(/refused its name/);
  expect(server.names().map((each) => String(server.read(each)))).toEqual(["twice"]);
});

test("only complete files come in, whatever their names, and one that cannot be read is reported", async () => {
  const server = await vsftpd();
  const odd = [" lead", "trail ", "-l", "~x", "a*[b]", "a\\b", "100% é"];
  for (const name of [...odd, ".hidden", "a.part", "line\nbreak"]) server.write(name, name);
  writeFileSync(Buffer.from(`${server.root}/caf\xe9`, "latin1"), "latin");
  mkdirSync(join(server.root, "folder"));
  server.write("growing", "");
  const writer = setInterval(() => appendFileSync(join(server.root, "growing"), "x"), 20);
  const { app, name, taken } = await connectorTo(server, "to", { afterwards: "delete" });
  await eventually(async () => (await app.show(name)).ready >= 8).finally(() => clearInterval(writer));
  appendFileSync(join(server.root, "growing"), "end");
  const texts = (await taken(9)).map(textOf);
  expect([texts.pop(), texts.sort()]).toEqual([expect.stringMatching(/^x+end$/), [...odd, "latin"].sort()]);
  await eventually(() => server.names().length === 4);
  expect(server.names()).toEqual([".hidden", "a.part", "folder", "line\nbreak"]);
  expect((await taken(1, ".fault"))[0].properties.filename).toMatch(/^line/);
});

test("a marker releases its file, and the same file again is new", async () => {
  const server = await vsftpd();
  for (const name of ["unmarked", "stale", "stale.ready"]) server.write(name, "");
  utimesSync(join(server.root, "stale.ready"), 1000, 1000);
  const { app, name } = await connectorTo(server, "to", { marker: ".ready" });
  for (const _ of numbers(2)) {
    server.write("a", "same");
    utimesSync(join(server.root, "a"), 1000, 1000);
    server.write("a.ready", "");
    await eventually(() => !existsSync(join(server.root, "a.ready")));
  }
  expect((await contentOf(app, name)).map(textOf)).toEqual(["same", "same"]);
  expect([server.names(), server.names("done").length]).toEqual([["stale", "stale.ready", "unmarked"], 2]);
});

test("a file stays until its message is stored, and one that has changed meanwhile is not deleted", async () => {
  const server = await pyftpdlib();
  const { app, name } = await connectorTo(server, "to", { afterwards: "delete" });
  await app.admin.configure(name, { limits: { messages: 1 } });
  await app.send(name, Buffer.from("filler"));
  server.write("a", "waits");
  await whenIn(app, name, "failing");
  expect(server.names()).toEqual(["a"]);
  await app.admin.configure(name, { limits: { messages: 10 } });
  await eventually(() => server.names().length === 0);
  server.write("fickle", "old");
  await eventually(() => server.names().length === 0);
  expect((await contentOf(app, name)).map(textOf)).toEqual(["filler", "waits", "old", "new"]);
});

test("a large file travels by reference, and a forged reference reaches nothing", async () => {
  const [near, far, large] = [await vsftpd("upgrade"), await pyftpdlib(), randomBytes(20_000_000)];
  near.write("large.bin", large);
  near.write(".secret", "secret");
  const { app, name: queue } = await connectorTo(near, "to", { afterwards: "delete" });
  const { body, type, properties } = (await take(await app.consume(queue), 1))[0] as never as Record<string, never>;
  const { folder, name: kept, ...facts } = body as Record<string, string>;
  expect(facts).toEqual({ url: `${near.settings.url}/`, size: large.length, sha256: sha256(large) });
  await eventually(() => readFileSync(join(folder, kept)).equals(large));
  const source = { ...near.settings, folder };
  const { name, taken } = await connectorTo(far, "from", { source, retry: { retries: 0 } });
  const secret = { size: 6, sha256: sha256("secret") };
  const forged = [
    { ...secret, name: "../.secret" },
    { ...secret, name: ".secret", folder: near.root },
    { ...secret, name: `${kept}\r\nDELE ${kept}` },
    { ...secret, name: kept, size: large.length },
  ];
  for (const each of [...forged, body]) await app.send(name, each, { type, properties });
  await whenEmpty(app, name);
  expect((await taken(4, ".fault")).map((each) => each.body)).toEqual(forged);
  expect(far.names()).toEqual([expect.stringMatching(/^large-\w+\.bin$/)]);
  expect(far.read(far.names()[0]).equals(large)).toBe(true);
});

test("with the server down and the connectors killed, each message is one file and each file one message", async () => {
  const [outbox, inbox, own] = [await pyftpdlib(), await vsftpd(), await mortalBroker()];
  // The sessions of vsftpd outlive it.
  const link = await linkTo(inbox.address);
  const texts = numbers(100).map(String).sort();
  for (const text of texts) inbox.write(text, text);
  outbox.write(".relais.out.left-behind.part", "half");
  await Promise.all(texts.map((text) => own.app.send("out", text)));
  const connectors = {
    out: { type: "ftp", ...outbox.settings, from: "out", rate: 30, retry: { retries: 0 } },
    in: { type: "ftp", ...inbox.settings, ...quickly, url: `ftp://${link.address}`, to: "in" },
  };
  await own.app.admin.apply({ connectors }, { merge: true });
  await eventually(() => inbox.names().length <= 90, 60_000, 1);
  link.cut();
  await outbox.kill();
  for (const name of ["in", "out"]) await whenIn(own.app, name, "failing");
  await Promise.all([link.mend(), outbox.start()]);
  await eventually(() => inbox.names().length <= 70, 60_000, 1);
  await own.crash();
  await whenEmpty(own.app, "out");
  await eventually(() => inbox.names().length === 0);
  expect(
    outbox
      .names()
      .map((name) => String(outbox.read(name)))
      .sort(),
  ).toEqual(texts);
  expect((await contentOf(own.app, "in")).map(textOf).sort()).toEqual(texts);
});

test("without a tag a file has its exact name, and waits for one of that name to be taken away", async () => {
  const server = await vsftpd();
  const { app, name, taken } = await connectorTo(server, "from", {
    tag: false,
    retry: { interval: "50ms", factor: 1, retries: 1000 },
  });
  for (const [body, filename] of [
    ["one", "a.csv"],
    ["two", "a.csv"],
    ["out", "../a.csv"],
  ])
    await app.send(name, body, { properties: { filename } });
  expect((await taken(1, ".fault"))[0].body).toBe("out");
  expect([server.names().filter((each) => !each.endsWith(".part")), String(server.read("a.csv"))]).toEqual([
    ["a.csv"],
    "one",
  ]);
  rmSync(join(server.root, "a.csv"));
  await whenEmpty(app, name);
  expect(String(server.read("a.csv"))).toBe("two");
});

test("without a tag nothing is overwritten on a server that hides its files", async () => {
  const server = await vsftpd("none", "cmds_denied=SIZE");
  server.write("a.csv", "theirs");
  const { app, name, taken } = await connectorTo(server, "from", { tag: false });
  await app.send(name, "mine", { properties: { filename: "a.csv" } });
  expect([(await taken(1, ".fault"))[0].body, String(server.read("a.csv"))]).toEqual(["mine", "theirs"]);
});
