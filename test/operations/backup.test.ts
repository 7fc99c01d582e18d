import { existsSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { exportJWK, generateKeyPair, SignJWT } from "jose";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import type { Connection, QueuedMessage } from "../../client/index.js";
import { eventually, launchRelais } from "../../scripts/launch.js";
import { startBroker } from "../../server/index.js";
import { Step } from "../../services/shard/engine/step.js";
import { BackupDesk } from "../../services/shard/serving/backup-desk.js";
import { ShardState } from "../../services/shard/state/shard-state.js";
import { bodiesOf, connectTo, numbers, take } from "../support/broker.js";
import { cliFor } from "../support/cli.js";
import { type Cluster, primaryOf, startCluster } from "../support/cluster.js";
import { grpcStub } from "../support/grpc.js";
import { guardedBroker } from "../support/logins.js";
import { allOf, runWorker } from "../support/pipeline.js";
import { scratch } from "../support/scratch.js";

const freshFile = () => join(scratch(), "backup.relais");
const sendEach = (connection: Connection, address: string, bodies: unknown[], options = (_: number) => ({})) =>
  Promise.all(bodies.map((body, index) => connection.send(address, body, options(index))));

async function emptyBroker() {
  const broker = await startBroker({ logLevel: "silent" });
  onTestFinished(() => broker.close());
  return connectTo(broker);
}

async function contentsOf(connection: Connection, address: string) {
  const messages: QueuedMessage[] = [];
  for await (const message of connection.browse(address, { all: true })) messages.push(message);
  return messages;
}

describe("a standalone broker", () => {
  test("that is killed and wiped comes back from its backup with all that it had", async () => {
    const [file, lost] = [freshFile(), await launchRelais("start", scratch())];
    const source = await connectTo(lost, { clientId: "app", timeoutMs: 2000 });
    await source.admin.apply({
      queues: {
        orders: { limits: { messages: 50 } },
        failing: { redelivery: { attempts: 1 } },
        last: { lastValueKey: "k" },
      },
      directory: { entry: { destination: "queue:orders" } },
    });
    await source.send("orders", "held", { priority: 9 });
    await take(await source.consume("orders", { prefetch: 1 }), 1);
    await source.send("orders", "low", { priority: 1, ttlMs: 3_600_000, group: "g", properties: { a: 1 } });
    await source.send("orders", "late", { delayMs: 3_600_000 });
    await source.send("failing", "dead");
    await (await take(await source.consume("failing"), 1))[0].nack();
    await source.send("last", "old", { properties: { k: "x" } });
    await (await source.consume("topic:news.>", { subscription: "s", durable: true, selector: "a = 1" })).close();
    await source.send("topic:news.eu", "kept", { properties: { a: 1 } });
    const [open, branch] = [await source.session({ mode: "transacted" }), await source.session({ mode: "xa" })];
    await open.send("failing", "uncommitted");
    await source.send("input", "taken by the branch");
    branch.start("in doubt");
    await take(await branch.consume("input"), 1);
    await branch.send("failing", "prepared");
    branch.end();
    await source.xa.prepare("in doubt");
    await source.admin.pause("failing", { sending: true });
    const facts = async (connection: Connection) => {
      const addresses = ["orders", "failing", "failing.dlq", "last", "subscription:app/s"];
      return (await Promise.all(addresses.map((address) => contentsOf(connection, address))))
        .flat()
        .map(({ id, body, priority, properties, group, expiresAtMs, dueAtMs, deadLetter, destination }) => ({
          ...{ id, body, priority, properties, group, expiresAtMs, dueAtMs, deadLetter, destination },
        }));
    };
    const before = await facts(source);
    expect(before.map(({ body }) => body)).toEqual(["held", "late", "low", "dead", "old", "kept"]);

    expect(await cliFor(lost)(["backup", file])).toMatchObject({
      status: 0,
      stdout: expect.stringMatching(/7 messages.*\n.*"in doubt"/),
    });
    expect(statSync(file).mode & 0o777).toBe(0o600);
    await source.close();
    process.kill(lost.launched.pid, "SIGKILL");

    const fresh = await launchRelais("start", scratch());
    expect(await cliFor(fresh)(["restore", file])).toMatchObject({
      status: 0,
      stderr: expect.stringContaining("of 7 messages"),
    });
    const target = await connectTo(fresh);
    expect(await facts(target)).toEqual(before);
    expect(await target.lookup("entry")).toBe("queue:orders");
    expect(JSON.parse((await target.show("orders")).settingsJson)).toEqual({ limits: { messages: 50 } });
    expect(await target.show("failing")).toMatchObject({ sendingPaused: true, deliveryPaused: false });
    expect(await take(await target.consume("orders"), 2)).toMatchObject([
      { body: "held", redelivered: true },
      { body: "low", redelivered: false },
    ]);
    expect(bodiesOf(await contentsOf(target, "input"))).toEqual(["taken by the branch"]);
    await target.send("last", "new", { properties: { k: "x" } });
    expect(bodiesOf(await contentsOf(target, "last"))).toEqual(["new"]);
    await sendEach(target, "topic:news.us", ["no", "yes"], (a) => ({ properties: { a } }));
    expect(bodiesOf(await contentsOf(target, "subscription:app/s"))).toEqual(["kept", "yes"]);
  });

  test("gets users with their passwords, keeps those that it has, and audits without hashes", async () => {
    const [file, rights] = [freshFile(), { send: ["orders"], create: ["orders"] }];
    const source = await guardedBroker(
      { shop: { rights }, both: { rights }, boss: { rights: { administer: [">"] } } },
      { limits: { consumers: 7 } },
    );
    await (await source.as("admin")).admin.backup(file);

    const guarded = await guardedBroker({ both: { rights, password: "newer" } });
    const { notes } = await (await guarded.as("admin")).admin.restore(file);
    expect(notes).toEqual(["The user both exists, and was left as it is."]);
    await (await guarded.as("shop")).send("orders", 1);
    await (await guarded.open({ user: "both", password: "newer" })).send("orders", 2);

    const open = await launchRelais("start", scratch());
    expect(await cliFor(open)(["restore", file])).toMatchObject({
      status: 0,
    });
    await expect(connectTo(open)).rejects.toMatchObject({ code: "UNAUTHENTICATED" });
    const { admin } = await connectTo(open, { user: "boss", password: "boss" });
    await admin.backup(file);
    await admin.restore(file);
    await eventually(() => open.launched.output.includes("accessJson"), 5000);
    expect(open.launched.output).toMatch(/"boss".*"beginBackup"/);
    expect(open.launched.output).not.toContain("passwordHash");
    await (await connectTo(open, { user: "shop", password: "shop" })).send("orders", 1);
  });

  test("gets the issuers that its tokens need, and adds the allowed origins to its own", async () => {
    const [file, { publicKey, privateKey }] = [freshFile(), await generateKeyPair("ES256")];
    const issuers = {
      company: { issuer: "https://id.example.com", audience: "shop", jwks: { keys: [await exportJWK(publicKey)] } },
    };
    const app = { password: undefined, token: { issuer: "company", subject: "app" }, rights: { administer: [">"] } };
    const [saved, own] = ["https://saved.example.com", "https://own.example.com"];
    const source = await guardedBroker({ app }, { issuers, allowedOrigins: [saved] });
    await (await source.as("admin")).admin.backup(file);

    const target = await guardedBroker({}, { allowedOrigins: [own] });
    const token = await new SignJWT({ iss: issuers.company.issuer, sub: "app", aud: "shop" })
      .setProtectedHeader({ alg: "ES256" })
      .setExpirationTime("10m")
      .sign(privateKey);
    await expect(target.open({ token })).rejects.toMatchObject({ code: "UNAUTHENTICATED" });
    await (await target.as("admin")).admin.restore(file);
    const { admin } = await target.open({ token });
    expect(await admin.apply({ users: { app }, issuers, allowedOrigins: [own, saved] }, { dryRun: true })).toEqual([]);
  });

  test("restores a message that the id from its broker has taken over the limit for headers", async () => {
    const [file, broker, target] = [freshFile(), await startBroker({ logLevel: "silent" }), await emptyBroker()];
    const source = await connectTo(broker);
    const messages = [{ text: "x", properties: { long: { string: "x".repeat(65_536 - 25) } } }];
    await grpcStub(broker.grpc).call("send", { address: "big", messages });
    await source.admin.backup(file);
    await source.close();
    await broker.close();
    expect(await target.admin.restore(file)).toMatchObject({ messages: 1 });
  });

  test("keeps the segments that a backup has yet to read, and frees them afterwards", async () => {
    const [file, data] = [freshFile(), scratch()];
    const source = await connectTo(await launchRelais("start", data));
    const bodies = numbers(90).map((index) => Buffer.alloc(2 ** 20, index));
    await sendEach(source, "large", bodies);
    const shard = join(data, "shard-0");
    const segmentCount = () => readdirSync(shard).filter((name) => name.endsWith(".segment")).length;
    const consumeAll = async () => {
      await source.admin.purge("large");
      await eventually(() => existsSync(join(shard, "checkpoint")));
      await sleep(300);
    };
    await source.admin.backup(file, { onProgress: ({ messages }) => messages === 1 && consumeAll() });
    await eventually(() => segmentCount() <= 2, 10_000);
    await source.admin.restore(file);
    const restored = bodiesOf(await contentsOf(source, "large")) as Uint8Array[];
    expect(restored.map((body, index) => bodies[index].equals(body))).toEqual(bodies.map(() => true));
  });

  test("neither replaces a newer last value nor trims a drop-oldest queue in a restore", async () => {
    const [file, source, target] = [freshFile(), await emptyBroker(), await emptyBroker()];
    await source.admin.apply({
      queues: { last: { lastValueKey: "k" }, drop: { limits: { messages: 3, whenFull: "drop-oldest" } } },
    });
    await source.send("last", "old", { properties: { k: 1 } });
    await sendEach(source, "drop", [0, 1, 2]);
    await take(await source.consume("drop", { prefetch: 3 }), 3);
    await sendEach(source, "drop", [3, 4, 5]);
    await source.admin.backup(file);
    await source.send("last", "new", { properties: { k: 1 } });
    await expect(source.admin.restore(file, { append: true })).rejects.toThrow(/in queue:last, so.*last values/);
    expect(bodiesOf(await contentsOf(source, "last"))).toEqual(["new"]);
    await target.admin.restore(file);
    expect(bodiesOf(await contentsOf(target, "drop"))).toEqual(numbers(6));
  });

  test("refuses a bad file before it changes anything", async () => {
    const [file, source, target] = [freshFile(), await emptyBroker(), await emptyBroker()];
    await sendEach(source, "orders", numbers(100));
    await source.admin.backup(file);
    const good = readFileSync(file);
    const changed = (offset: number, value: number) => Buffer.from(good).fill(value, offset, offset + 1);
    for (const [bytes, cause] of [
      [good.subarray(0, -10), "is cut short"],
      [good.subarray(0, 500), "is cut short"],
      [changed(good.length - 50, good[good.length - 50] ^ 1), "does not match its checksum"],
      [changed(11, 255), "length is impossible"],
      [changed(4, 2), "has format 2"],
      [Buffer.concat([good, good]), "follows its end"],
      [Buffer.from("queues: {}"), "is not a Relais backup"],
    ] as const) {
      writeFileSync(file, bytes);
      await expect(target.admin.restore(file)).rejects.toThrow(cause);
    }
    expect(await target.admin.list()).toEqual([]);
  });

  test("goes on where a restore stopped, never doubles, and mixes only when told to", async () => {
    const [file, source, target] = [freshFile(), await emptyBroker(), await emptyBroker()];
    await sendEach(source, "orders", numbers(9000));
    // A backup is one moment, so it keeps what goes while it is being read.
    await source.admin.backup(file, { onProgress: () => source.admin.purge("orders") });
    await expect(source.send("orders", -1).then(() => source.admin.restore(file))).rejects.toThrow(
      "There are messages in queue:orders",
    );
    expect(await allOf(source, "orders")).toEqual([-1]);
    await source.admin.restore(file, { append: true });
    expect(bodiesOf(await contentsOf(source, "orders"))).toEqual([-1, ...numbers(9000)]);

    const interrupt = new AbortController();
    await expect(
      target.admin.restore(file, { signal: interrupt.signal, onProgress: () => interrupt.abort() }),
    ).rejects.toThrow("4096 of 9000");
    const twins = await Promise.all([target.admin.restore(file), target.admin.restore(file)]);
    expect(twins).toMatchObject([{ messages: 9000 }, { messages: 9000 }]);
    expect(bodiesOf(await contentsOf(target, "orders"))).toEqual(numbers(9000));
    await target.admin.purge("orders");
    expect(await target.admin.restore(file)).toMatchObject({ skipped: 9000 });
    expect(await allOf(target, "orders")).toEqual([]);
    await target.admin.restore(file, { run: "again" });
    expect(await allOf(target, "orders")).toEqual(numbers(9000));
  });
});

// Real shards are cut within microseconds of each other, so no story with processes shows this reliably.
test("a shard takes nothing in between its hold and its cut, and gives the backup up rather than wait long", () => {
  const [desk, step, taken] = [new BackupDesk(new Set()), new Step(new ShardState(), 0, 0, 0), []];
  const ask = ($case: "hold" | "cut", value: string) => desk.handle(step, 1, 1, { kind: { $case, value } });
  ask("hold", "prompt");
  for (const input of [1, 2]) desk.admit(() => taken.push(input));
  expect(taken).toEqual([]);
  ask("cut", "prompt");
  expect(taken).toEqual([1, 2]);

  ask("hold", "slow");
  desk.admit(() => taken.push(3));
  desk.tick(1100);
  expect(taken).toEqual([1, 2, 3]);
  ask("cut", "slow");
  expect(step.outputs.at(-1)).toMatchObject({ frame: { value: { result: { $case: "failure" } } } });
});

describe("a cluster", () => {
  let cluster: Cluster;
  beforeAll(async () => {
    cluster = await startCluster();
  });
  afterAll(() => cluster.signal("nats-0", "SIGCONT"));

  test("is backed up at one moment while transactions and messages cross its shards", async () => {
    const [source, target] = [await connectTo(cluster), await emptyBroker()];
    const queues = { in: { shards: [0] }, left: { shards: [1] }, right: { members: 3, producerThreshold: 1 } };
    await source.admin.apply({ queues, topics: { copies: { members: 3 } } }, { merge: true });
    for (const subscription of ["a", "b", "c"])
      await (await source.consume("topic:copies", { subscription, durable: true })).close();
    const inputs = numbers(4000);
    await sendEach(source, "in", inputs);
    const [errors, workers] = [[], await Promise.all(numbers(4).map(() => connectTo(cluster)))];
    await Promise.all(
      workers.map((worker) => runWorker(worker, "in", ["left", "right", "topic:copies"], () => 2, errors)),
    );
    const files = numbers(8).map(freshFile);
    for (const [index, file] of files.entries()) {
      if (index === 4) await source.admin.configure("left", { shards: [2] });
      await sleep(30);
      await source.admin.backup(file);
    }
    await Promise.all(workers.map((worker) => worker.close()));

    const doneCounts = new Set<number>();
    for (const file of files) {
      expect((await target.admin.restore(file)).notes).toEqual([
        expect.stringContaining("queue:left is no longer pinned"),
      ]);
      const [waiting, done] = [await allOf(target, "in"), await allOf(target, "left")];
      expect([...waiting, ...done].sort((left, right) => left - right)).toEqual(inputs);
      for (const output of ["right", "subscription:a", "subscription:b", "subscription:c"])
        expect(await allOf(target, output)).toEqual(done);
      doneCounts.add(done.length);
      for (const { address } of await target.admin.list()) await target.admin.delete(address);
    }
    // Otherwise there was no load.
    expect(doneCounts.size).toBeGreaterThan(2);
    for (const { address } of await source.admin.list()) await source.admin.delete(address);
  });

  test("is restored into a second cluster, where limits neither trim nor hold back what goes to a group's owner", async () => {
    const [file, source, second] = [freshFile(), await connectTo(cluster), await startCluster()];
    onTestFinished(() => void second.launched.kill());
    const queues = { dropping: { members: 3 }, refusing: { members: 3 }, pinned: { shards: [2] } };
    await source.admin.apply({ queues, topics: { news: { members: 3 } } }, { merge: true });
    await (await source.consume("topic:news", { subscription: "s", durable: true })).close();
    const [all, addresses] = [numbers(9000), [...Object.keys(queues), "subscription:s"]];
    const byGroup = (bodies: unknown[]) => (bodies as number[]).toSorted((left, right) => (left % 16) - (right % 16));
    const whenAllAreAt = async (connection: Connection) => {
      for (const address of addresses)
        await expect
          .poll(() => connection.show(address), { timeout: 20_000 })
          .toMatchObject({ ready: all.length, inFlight: 0 });
    };
    for (const address of [...Object.keys(queues), "topic:news"])
      await sendEach(source, address, all, (index) => ({ group: `g${index % 16}` }));
    await whenAllAreAt(source);
    await source.admin.configure("dropping", { limits: { messages: 5, whenFull: "drop-oldest" } });
    await source.admin.configure("refusing", { limits: { messages: 5 } });
    await source.admin.backup(file);
    for (const { address } of await source.admin.list()) await source.admin.delete(address);

    const target = await connectTo(second);
    expect(await target.admin.restore(file)).toMatchObject({ messages: 4 * all.length, notes: [] });
    await whenAllAreAt(target);
    for (const address of addresses) expect(byGroup(bodiesOf(await contentsOf(target, address)))).toEqual(byGroup(all));
    expect((await target.show("dropping")).members.filter(({ ready }) => ready > 0)).toHaveLength(3);
    expect((await target.show("pinned")).members).toMatchObject([{ shard: 2 }]);
  });

  test("keeps groups in order through stuck outboxes, and through a restore that loses a primary", async () => {
    const [file, source] = [freshFile(), await connectTo(cluster)];
    const send = (bodies: number[]) =>
      sendEach(source, "grouped", bodies, (index) => ({ group: `g${bodies[index] % 16}` }));
    const all = numbers(12_000);
    const byGroup = (bodies: number[]) => bodies.toSorted((left, right) => (left % 16) - (right % 16));
    const groupsAt = async (connection: Connection) =>
      byGroup(bodiesOf(await contentsOf(connection, "grouped")) as number[]);
    await source.admin.configure("grouped", { members: 3 });
    await send(all.slice(0, 6000));
    await eventually(async () => (await source.show("grouped")).inFlight === 0);
    cluster.signal("nats-0", "SIGSTOP");
    await send(all.slice(6000));
    expect((await source.show("grouped")).inFlight).toBeGreaterThan(0);
    expect(await source.admin.backup(file)).toMatchObject({ messages: all.length });
    // Now older messages of a group wait in outboxes too, on their way to its next owner.
    const { inFlight } = await source.show("grouped");
    const changing = source.admin.configure("grouped", { members: 1 });
    await eventually(async () => (await source.show("grouped")).inFlight > inFlight);
    const [midMove, standalone] = [freshFile(), await emptyBroker()];
    await source.admin.backup(midMove);
    cluster.signal("nats-0", "SIGCONT");
    await standalone.admin.restore(midMove);
    expect(await groupsAt(standalone)).toEqual(byGroup(all));
    await changing;

    // A restore waits for groups to reach their owners, or a later send could overtake them.
    await source.admin.delete("grouped");
    cluster.signal("nats-0", "SIGSTOP");
    let restored = 0;
    const waiting = source.admin.restore(file, { run: "stuck", onProgress: ({ messages }) => (restored = messages) });
    await eventually(async () => (await source.show("grouped")).inFlight > 0);
    await sleep(500);
    const restoredWhileStuck = restored;
    cluster.signal("nats-0", "SIGCONT");
    await waiting;
    expect(restoredWhileStuck).toBeLessThan(all.length);
    expect(restored).toBe(all.length);

    await source.admin.delete("grouped");
    let killed: Promise<void>;
    const victim = (await source.status()).shards[0].primary;
    await source.admin.restore(file, {
      onProgress() {
        killed ??= sleep(3).then(() => cluster.end(victim));
      },
    });
    await killed;
    await eventually(async () => (await source.show("grouped")).ready === all.length);
    expect((await source.show("grouped")).members.filter(({ ready }) => ready > 0)).toHaveLength(3);
    expect(await groupsAt(source)).toEqual(byGroup(all));
    await source.admin.delete("grouped");
    await cluster.restart(victim);
    await eventually(async () => (await source.status()).shards.every(({ inSync }) => inSync.length === 3));
  });

  test("fails a backup that loses a primary, leaves no file, and finishes one that loses its connection manager", async () => {
    const [file, source] = [freshFile(), await connectTo(cluster)];
    await sendEach(source, "plain", numbers(9000));
    const primary = await primaryOf(source, "plain");
    let killed: Promise<void>;
    await expect(
      source.admin.backup(file, { onProgress: () => (killed ??= cluster.end(primary)) }),
    ).rejects.toMatchObject({
      code: "ABORTED",
      message: expect.stringContaining("has failed over"),
    });
    expect(readdirSync(dirname(file))).toEqual([]);

    const { connections } = await source.admin.connections();
    const { manager } = connections.find(({ sent }) => sent >= 9000);
    const onProgress = ({ messages }) => messages === 4096 && cluster.end(manager);
    expect(await source.admin.backup(file, { onProgress })).toMatchObject({ messages: 9000 });
    expect(cluster.exists(cluster.named(manager).pid)).toBe(false);
  });
});
