import { chmodSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { userInfo } from "node:os";
import { join } from "node:path";
import { ImapFlow } from "imapflow";
import { expect, onTestFinished, test } from "vitest";
import { parseEndpoint } from "../../lib/config/endpoint.js";
import { eventually } from "../../scripts/launch.js";
import { freeAddress } from "../../services/cli/free-ports.js";
import { connectTo, freshName, numbers, take, useBroker } from "../support/broker.js";
import { contentOf, declare, linkTo, whenIn } from "../support/connectors.js";
import { scratch } from "../support/scratch.js";
import { credentials, farServer, mortalBroker } from "./far-servers.js";
import { run } from "./toolchains.js";

const broker = useBroker();
const { folder: certificates, tls, login } = await credentials();
// Dovecot does not serve as root.
const user = userInfo().uid === 0 ? "nobody" : userInfo().username;
const group = (await run("id", ["-gn", user])).trim();
const mail = (subject: unknown, body = "hello") => `From: a@a.example\r\nSubject: ${subject}\r\n\r\n${body}\r\n`;

async function dovecot(more = "") {
  const [home, secure] = [scratch(), parseEndpoint(await freeAddress())];
  mkdirSync(join(home, "mail"));
  chmodSync(home, 0o755);
  chmodSync(join(home, "mail"), 0o777);
  const server = await farServer((port) => {
    const config = `
      base_dir = ${home}/run\nstate_dir = ${home}/state\nlog_path = ${home}/log
      protocols = imap\nlisten = 127.0.0.1\nmail_location = maildir:~/box\nmail_fsync = never\nfirst_valid_uid = 1
      default_login_user = ${user}\ndefault_internal_user = ${user}\ndefault_internal_group = ${group}
      ssl_cert = <${certificates}/tls.crt\nssl_key = <${certificates}/tls.key\nmail_max_userip_connections = 100
      passdb {\ndriver = static\nargs = password=sesame\n}
      userdb {\ndriver = static\nargs = uid=${user} gid=${group} home=${home}/mail\n}
      service anvil {\nchroot =\n}
      service imap-login {\nchroot =
        inet_listener imap {\nport = ${port}\n}
        inet_listener imaps {\nport = ${secure.port}\n}
      }\n${more}\n`;
    writeFileSync(join(home, "dovecot.conf"), config);
    return ["/usr/sbin/dovecot", "-F", "-c", join(home, "dovecot.conf")];
  });
  async function asPerson<Result>(act: (client: ImapFlow) => Promise<Result>, mailbox = "INBOX") {
    const auth = { user: "shop", pass: "sesame" };
    const client = new ImapFlow({ ...parseEndpoint(server.address), auth, doSTARTTLS: false, logger: false });
    await client.connect();
    await client.mailboxOpen(mailbox);
    return act(client).finally(() => client.logout());
  }
  return {
    ...{ ...server, asPerson, maildir: join(home, "mail/box/cur"), secureUrl: `imaps://127.0.0.1:${secure.port}` },
    log: () => readFileSync(join(home, "log"), "utf8"),
    settings: { type: "imap", url: `imap://${server.address}`, ...login },
    add: (mails: (string | Buffer)[], flags: string[] = []) =>
      asPerson(async (client) => {
        for (const each of mails) await client.append("INBOX", each, flags);
      }),
    flags: (mailbox?: string) =>
      asPerson(async (client) => {
        const all = await client.fetchAll("1:*", { flags: true });
        return all.map(({ flags = [] }) =>
          [...flags]
            .filter((flag) => flag !== "\\Recent")
            .sort()
            .join(" "),
        );
      }, mailbox),
  };
}

async function connectorTo(server, settings = {}) {
  const [name, app] = [freshName(), await connectTo(broker)];
  await declare(app, "connectors", { [name]: { ...server.settings, to: name, keyword: "taken", ...settings } });
  return { name, app, taken: async (count, suffix = "") => take(await app.consume(name + suffix), count) };
}

test.each(["none", "upgrade", "implicit"])("mail comes in, read or not, and by IDLE (TLS: %s)", async (security) => {
  const server = await dovecot();
  await server.add([mail("=?koi8-r?B?8NLJ18XU?=")], ["\\Seen"]);
  const secured = { none: {}, upgrade: { tls }, implicit: { tls, url: server.secureUrl } }[security];
  const { taken } = await connectorTo(server, { poll: "1h", timeout: "1h", ...secured });
  await eventually(async () => (await server.flags())[0] === "\\Seen taken");
  await server.add([mail("new")]);
  expect(await taken(2)).toMatchObject([
    { type: "relais.mail", body: { subject: "Привет", sender: { address: "a@a.example" }, text: "hello\n" } },
    { properties: { subject: "new", uid: 2 } },
  ]);
  await eventually(async () => (await server.flags())[1] === "taken");
});

test("an unknown authority is refused, and so is a server that offers no TLS", async () => {
  for (const [more, cause] of [
    ["", /certificate/],
    ["ssl = no", /STARTTLS/],
  ] as const) {
    const { app, name } = await connectorTo(await dovecot(more), { tls: {} });
    expect((await whenIn(app, name, "failing")).fault).toMatch(cause);
  }
});

test("without IDLE it polls, and moves what the selector takes", async () => {
  const server = await dovecot("imap_capability = IMAP4rev1 UIDPLUS");
  const settings = { poll: "100ms", afterwards: "move", moveTo: "Erledigt ✓", selector: "subject = 'mine'" };
  const { app, name, taken } = await connectorTo(server, settings);
  await whenIn(app, name, "running");
  await server.add([mail("other"), mail("mine")]);
  expect((await taken(1))[0].properties.subject).toBe("mine");
  await expect
    .poll(async () => [await server.flags(), await server.flags("Erledigt ✓")], { timeout: 30_000 })
    .toEqual([[""], [""]]);
});

test("an oversized or unparsable mail is reported and never deleted", async () => {
  const server = await dovecot();
  const broken = "Content-Type: multipart/mixed; boundary=b\r\n\r\nNo boundary follows.\r\n";
  await server.add([mail("large", "x".repeat(200_000)), broken, mail("fine")]);
  const { taken } = await connectorTo(server, { afterwards: "delete", maxSize: "100KiB" });
  expect((await taken(1))[0].properties.subject).toBe("fine");
  const [large, unparsable] = await taken(2, ".fault");
  expect(large.properties).toMatchObject({ uid: 1, relais_cause: expect.stringMatching(/larger than 102400/) });
  expect(Buffer.from(unparsable.body as Uint8Array).toString()).toBe(broken);
  await expect.poll(server.flags, { timeout: 30_000 }).toEqual(["taken", "taken"]);
});

test.each(["no-after", "disconnect-immediately"])(
  "a mail that the server cannot read holds nothing up, and comes once it can (%s)",
  async (failure) => {
    const server = await dovecot(`imap_fetch_failure = ${failure}`);
    await server.add([mail("locked")], ["\\Seen"]);
    const file = join(server.maildir, readdirSync(server.maildir)[0]);
    chmodSync(file, 0);
    await server.add([mail("fine")]);
    const { app, name, taken } = await connectorTo(server, { poll: "100ms" });
    await eventually(async () => /UID 1/.test((await whenIn(app, name, "failing")).fault));
    await server.add([mail("later")]);
    await eventually(async () => (await app.show(name)).ready === 2);
    chmodSync(file, 0o600);
    expect((await taken(3)).map(({ properties }) => properties.subject)).toEqual(["fine", "later", "locked"]);
    await whenIn(app, name, "running");
  },
);

test("a server that goes silent during IDLE is given up", async () => {
  const server = await dovecot();
  const { app, name, taken } = await connectorTo(server, { poll: "1h", timeout: "1s" });
  await whenIn(app, name, "running");
  const [, session] =
    /Login:.* mpid=(\d+)/.exec(await eventually(() => /mpid=/.test(server.log()) && server.log())) ?? [];
  process.kill(Number(session), "SIGSTOP");
  onTestFinished(() => void process.kill(Number(session), "SIGKILL"));
  await server.add([mail("meanwhile")]);
  expect((await taken(1))[0].properties.subject).toBe("meanwhile");
});

test("a mail stays until it is stored, and is stored once although its mark is lost", async () => {
  const server = await dovecot();
  const { app, name } = await connectorTo(server);
  await app.admin.configure(name, { limits: { messages: 1 } });
  await server.add([mail(1), mail(2)]);
  await eventually(async () => (await server.flags())[0] === "taken");
  await whenIn(app, name, "failing");
  expect(await server.flags()).toEqual(["taken", ""]);
  await app.admin.stopConnector(name, { sending: true });
  await server.asPerson((client) => client.messageFlagsRemove("1", ["taken"]));
  await app.admin.configure(name, { limits: { messages: 10 } });
  await app.admin.startConnector(name, { sending: true });
  await expect.poll(server.flags, { timeout: 30_000 }).toEqual(["taken", "taken"]);
  expect((await contentOf(app, name)).map(({ properties }) => properties.subject)).toEqual(["1", "2"]);
});

test("with the server down and the connector killed, each mail comes in once", async () => {
  const [server, own] = [await dovecot(), await mortalBroker()];
  // Dovecot's sessions outlive it, so they are cut too.
  const link = await linkTo(server.address);
  await server.add(numbers(150).map((n) => mail(n)));
  const settings = { ...server.settings, url: `imap://${link.address}`, to: "in", afterwards: "delete" };
  await own.app.admin.apply({ connectors: { in: settings } });
  const whenAt = (count) => eventually(async () => (await own.app.show("in")).ready >= count, 60_000, 1);
  await whenAt(10);
  link.cut();
  await whenIn(own.app, "in", "failing");
  await link.mend();
  await whenAt(50);
  await own.crash();
  await eventually(() => server.asPerson(async ({ mailbox }) => mailbox && mailbox.exists === 0));
  expect((await contentOf(own.app, "in")).map(({ properties }) => Number(properties.subject))).toEqual(numbers(150));
});
