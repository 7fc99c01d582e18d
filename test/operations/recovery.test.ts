import { cpSync, existsSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, onTestFinished, test } from "vitest";
import { type Connection, type ConnectOptions, connect } from "../../client/index.js";
import { KiB, MiB } from "../../lib/message/limits.js";
import { eventually, killAll, Launched, relaisCommand, whenWhole } from "../../scripts/launch.js";
import { startBroker } from "../../server/index.js";
import { bodiesOf, connectTo, numbers, take } from "../support/broker.js";
import { run } from "../support/cli.js";
import { type Cluster, startCluster } from "../support/cluster.js";
import { scratch } from "../support/scratch.js";

const relais = (...args: string[]) => run([...relaisCommand, ...args]);
const pods = ["shard-0", "shard-1", "shard-2"];
const login = { user: "root", password: "a long password" };
const users = { root: { password: login.password, rights: { administer: [">"] } } };
const firstSegment = (data: string, shard = 0) => join(data, `shard-${shard}`, "0000000000000000.segment");
const named = (prefix: string, count: number) => numbers(count).map((index) => `${prefix}-${index}`);

async function withBroker<Result>(
  data: string,
  use: (connection: Connection) => Promise<Result>,
  { config, ...options }: ConnectOptions & { config?: object } = {},
) {
  const broker = await startBroker({ data, config, logLevel: "silent" });
  try {
    const connection = await connect({ servers: broker.servers, ...options });
    return await use(connection).finally(() => connection.close());
  } finally {
    await broker.close();
  }
}

async function sendEach(connection: Connection, address: string, bodies: string[]) {
  for (const body of bodies) await connection.send(address, body);
}

async function browse(connection: Connection, address: string) {
  const bodies: unknown[] = [];
  for await (const { body } of connection.browse(address)) bodies.push(body);
  return bodies;
}

/** Flips a byte, and returns its offset. */
function damage(path: string, where: string | number) {
  const bytes = readFileSync(path);
  const offset = typeof where === "string" ? bytes.indexOf(where) : where;
  expect(offset).toBeGreaterThanOrEqual(0);
  bytes[offset] ^= 0xff;
  writeFileSync(path, bytes);
  return offset;
}

function filesOf(directory: string) {
  const names = readdirSync(directory, { recursive: true, encoding: "utf8" }).sort();
  return names.map((name) => [name, statSync(join(directory, name)).mtimeMs]);
}

/** It ends with the test, after the test's connections. */
function clusterForTest(flags: string[] = []) {
  onTestFinished(killAll);
  return startCluster(flags);
}

function etcdFlag({ named }: Cluster) {
  return named("shard-0").command.find((flag) => flag.startsWith("--etcd=")) as string;
}

/** Starts a process without waiting for it to be ready. */
function launch(cluster: Cluster, name: string) {
  const launched = new Launched(cluster.named(name).command);
  cluster.named(name).pid = launched.pid;
  return launched;
}

describe.concurrent("a standalone broker's journal", () => {
  test("verify tells a torn tail from damage, names the place, and changes nothing", async () => {
    const data = scratch();
    await withBroker(data, async (connection) => {
      await sendEach(connection, "q", ["first", "second"]);
      expect((await relais("journal", "verify", data)).stderr).toMatch(/is in use/);
    });
    const whole = readFileSync(firstSegment(data));
    expect(await relais("journal", "verify", data)).toMatchObject({
      status: 0,
      stdout: expect.stringMatching(/with 2 messages/),
    });

    writeFileSync(firstSegment(data), whole.subarray(0, whole.indexOf("second")));
    const torn = await relais("journal", "verify", data, "--json");
    expect(torn.status).toBe(0);
    expect(JSON.parse(torn.stdout)).toMatchObject({ damage: [], tornTails: [{ path: firstSegment(data) }] });

    writeFileSync(firstSegment(data), whole);
    const offset = damage(firstSegment(data), "second");
    damage(join(data, "volume"), 12);
    const before = filesOf(data);
    const damaged = await relais("journal", "verify", data, "--json");
    expect(damaged.status).toBe(1);
    expect(JSON.parse(damaged.stdout)).toMatchObject({
      damage: [
        { path: join(data, "volume") },
        { path: firstSegment(data), offset: JSON.parse(torn.stdout).tornTails[0].offset },
      ],
      tornTails: [],
    });
    expect(offset - JSON.parse(damaged.stdout).damage[1].offset).toBeLessThan(200);
    expect(filesOf(data)).toEqual(before);
  });

  test("repair loses only the damaged message, and no later ack takes the wrong one", async () => {
    const data = scratch();
    await withBroker(data, async (connection) => {
      await sendEach(connection, "q", ["acked-early", "damaged", "acked-late", "kept-1", "kept-2"]);
      for (const message of await take(await connection.consume("q"), 3))
        if (message.body !== "damaged") await message.ack();
    });
    damage(firstSegment(data), "damaged");
    damage(firstSegment(data), 9);
    damage(join(data, "shard-0", "replica"), 20);
    const original = readFileSync(firstSegment(data));
    await expect(startBroker({ data, logLevel: "silent" })).rejects.toThrow(`relais journal repair ${data}`);

    const proposal = await relais("journal", "repair", data);
    expect(proposal.status).toBe(1);
    expect(proposal.stdout).toMatch(/keeps 3 messages.*loses \d+ bytes.*add --yes/s);
    expect(readdirSync(data).filter((name) => name.startsWith("shard-"))).toEqual(["shard-0"]);

    const repaired = await relais("journal", "repair", data, "--yes");
    const keptIn = /kept as (.*)/.exec(repaired.stdout)?.[1] as string;
    expect(readFileSync(join(keptIn, "0000000000000000.segment")).equals(original)).toBe(true);
    await withBroker(data, (connection) => connection.send("q", "new"));
    expect((await relais("journal", "verify", data)).status).toBe(0);
    expect(await withBroker(data, (connection) => browse(connection, "q"))).toEqual([
      "acked-late",
      "kept-1",
      "kept-2",
      "new",
    ]);
  });

  test("repair counts what a checkpoint shows to be lost, and outlives the checkpoint too", async () => {
    const data = scratch();
    await withBroker(data, async (connection) => {
      await sendEach(connection, "q", ["old-1", "old-2"]);
      const consumer = await connection.consume("bulk");
      for (const _ of numbers(50)) await connection.send("bulk", new Uint8Array(MiB - KiB));
      for (const message of await take(consumer, 50)) await message.ack();
      await eventually(() => !existsSync(firstSegment(data)));
      await connection.send("q", "recent");
    });
    const copy = scratch();
    cpSync(data, copy, { recursive: true });

    damage(join(data, "shard-0", "checkpoint"), 40);
    const { stdout } = await relais("journal", "repair", data, "--yes", "--json");
    const rescued = await withBroker(data, async (connection) => {
      const texts: unknown[] = [];
      for (const address of JSON.parse(stdout).replicas[0].rescueQueues) {
        await connection.send(address, new Uint8Array(1));
        texts.push(...(await browse(connection, address)).filter((body) => typeof body === "string"));
      }
      return texts;
    });
    expect(rescued).toEqual(["old-1", "old-2", "recent"]);

    const segments = readdirSync(join(copy, "shard-0")).filter((name) => name.endsWith(".segment"));
    damage(join(copy, "shard-0", segments.sort().at(-1) as string), "old-1");
    expect((await relais("journal", "repair", copy, "--yes")).stdout).toMatch("It loses 2 messages of queue:q.");
    expect(await withBroker(copy, (connection) => browse(connection, "q"))).toEqual(["recent"]);
  });

  test("repair keeps messages without an envelope out of the live queue, once each, and a backup has them", async () => {
    const [data, file] = [scratch(), join(scratch(), "backup")];
    await withBroker(data, async (connection) => {
      await connection.send("later", "delayed", { delayMs: 3_600_000 });
      const consumer = await connection.consume("bulk");
      for (let sent = 0; sent < 300 && existsSync(firstSegment(data)); sent++) {
        await connection.send("bulk", new Uint8Array(MiB - KiB));
        await (await take(consumer, 1))[0].ack();
        if (sent > 40) await sleep(40);
      }
      await eventually(() => !existsSync(firstSegment(data)));
    });
    const checkpoint = join(data, "shard-0", "checkpoint");
    damage(checkpoint, statSync(checkpoint).size - 3);
    const { stdout } = await relais("journal", "repair", data, "--yes");
    expect(stdout).toMatch(/may include subscriptions.*uncommitted sends/s);
    expect(stdout).not.toMatch("loses none");
    await withBroker(data, async (connection) => {
      expect(await connection.show("later")).toMatchObject({ ready: 0, delayed: 0 });
      await connection.admin.backup(file);
    });
    await withBroker(scratch(), async (connection) => {
      await connection.admin.restore(file);
      const rescued = await Promise.all(stdout.match(/queue:recovered-\d+/g).map((queue) => browse(connection, queue)));
      expect(rescued.flat().filter((body) => typeof body === "string")).toEqual(["delayed"]);
    });
  });

  test("repair keeps a message once that is both in its first entry and copied forward", async () => {
    const data = scratch();
    const segmentWith = (text: string) =>
      readdirSync(join(data, "shard-0"))
        .map((name) => join(data, "shard-0", name))
        .find((path) => path.endsWith(".segment") && readFileSync(path).includes(text)) as string;
    const [path, bytes] = await withBroker(data, async (connection) => {
      const fill = async (count: number) => {
        for (const _ of numbers(count)) await connection.send("bulk", new Uint8Array(MiB - KiB));
      };
      for (const subscription of ["a", "b"])
        await (await connection.consume("topic:t", { subscription, durable: true })).close();
      await connection.admin.configure("failing", { redelivery: { attempts: 1 } });
      await connection.send("q", "only copied");
      await fill(20);
      await sendEach(connection, "q", ["twin", "twin"]);
      await connection.send("topic:t", "published");
      await connection.send("failing", "dead");
      await (await take(await connection.consume("failing"), 1))[0].nack();
      await fill(30);
      const path = segmentWith("published");
      const bytes = readFileSync(path);
      await connection.admin.purge("bulk");
      await eventually(() => !existsSync(firstSegment(data)) && !existsSync(path));
      return [path, bytes] as const;
    });
    // As if the broker had stopped before it could drop that segment.
    writeFileSync(path, bytes);
    damage(join(data, "shard-0", "checkpoint"), 40);
    const { stdout } = await relais("journal", "repair", data, "--yes", "--json");
    const texts = await withBroker(data, async (connection) => {
      const bodies = [...(await browse(connection, "failing")), ...(await browse(connection, "failing.dlq"))];
      for (const address of JSON.parse(stdout).replicas[0].rescueQueues) {
        await connection.send(address, new Uint8Array(1));
        bodies.push(...(await browse(connection, address)));
      }
      return bodies.filter((body) => typeof body === "string");
    });
    expect(texts.sort()).toEqual(["dead", "only copied", "published", "published", "twin", "twin"]);
  });

  test("settings that were rebuilt from a journal are in later backups", async () => {
    const [data, file] = [scratch(), join(scratch(), "backup")];
    const queues = {
      full: {
        limits: { bytes: 5000, messages: 7, whenFull: "drop-oldest" },
        redelivery: { attempts: "unlimited", delay: "0ms", factor: 1.15, maxDelay: "9000ms" },
        ...{ deadLetterQueue: "queue:plain", expiryQueue: "queue:other.dlq", ackDeadline: "300ms", exclusive: false },
        ...{ lastValueKey: "k", dedupWindow: "5ms", overrides: { persistent: false, priority: 0, ttl: "60000ms" } },
        ...{ producerThreshold: 0, consumerThreshold: 3, timeThreshold: "20ms" },
      },
      other: { limits: { whenFull: "refuse" }, redelivery: { attempts: 2 } },
      "other.dlq": { limits: { messages: 9 } },
      plain: {},
    };
    const config = { queues, topics: { news: { idleExpiry: "86400000ms" } } };
    const copy = join(data, "destinations.copy");
    await withBroker(data, (connection) => connection.admin.configure("other", { limits: { messages: 1 } }));
    const stale = readFileSync(copy);
    await withBroker(data, (connection) => connection.admin.apply(config));
    writeFileSync(copy, stale);
    rmSync(join(data, "records"), { recursive: true });
    await relais("recover", "records", "--data", data, "--yes");
    await withBroker(data, ({ admin }) => admin.backup(file));
    await withBroker(scratch(), async ({ admin }) => {
      await admin.restore(file);
      expect(await admin.apply(config, { dryRun: true })).toEqual([]);
    });
  });

  test("lost records are rebuilt with their users, and without a copy nobody gets in", async () => {
    const data = scratch();
    const config = { users, queues: { q: { limits: { messages: 1 } } } };
    await withBroker(data, (connection) => connection.send("q", "kept"), { config, ...login });
    const stillHolds = async (connection: Connection) => {
      expect(await browse(connection, "q")).toEqual(["kept"]);
      await expect(connection.send("q", "too many")).rejects.toMatchObject({ code: "QUEUE_FULL" });
    };
    const stranger = () => withBroker(data, (connection) => browse(connection, "q"));

    const records = readdirSync(join(data, "records")).map((name) => join(data, "records", name));
    rmSync(records.find((path) => readFileSync(path).includes("access/rules")) as string);
    await expect(stranger()).rejects.toThrow(`users are missing. Restore them, or run: relais recover records --data`);
    expect(await relais("recover", "records", "--data", data, "--yes")).toMatchObject({ status: 0 });
    await expect(stranger()).rejects.toMatchObject({ code: "UNAUTHENTICATED" });
    await withBroker(data, stillHolds, login);

    for (const name of ["records", "cluster.copy", "destinations.copy"]) rmSync(join(data, name), { recursive: true });
    expect((await relais("recover", "records", "--data", data, "--yes")).stdout).toMatch(/users .* are lost/);
    await expect(stranger()).rejects.toMatchObject({ code: "UNAUTHENTICATED" });
    await withBroker(data, stillHolds, { config: { users }, ...login });
  });
});

test("etcd is rebuilt from a current, a stale and a wiped volume, on an operator's command", async () => {
  const cluster = await clusterForTest();
  const recover = (...flags: string[]) => relais("recover", "records", etcdFlag(cluster), ...flags);
  const directory = { inbox: { destination: "queue:orders" } };
  const config = { users, queues: { orders: { members: 3 } }, directory };
  await (await connectTo(cluster)).admin.apply(config);
  await eventually(() =>
    connectTo(cluster).then(
      () => false,
      ({ code }) => code === "UNAUTHENTICATED",
    ),
  );
  expect((await recover("--yes")).stderr).toMatch(/nothing to rebuild/);
  const before = await connectTo(cluster, login);
  await cluster.end("shard-0");
  const sent = named("order", 30);
  await Promise.all(sent.map((body) => before.send("orders", body, { group: body })));
  await eventually(async () => (await before.show("orders")).ready === 30);
  await before.send("fresh", "just created");

  await cluster.end("etcd-0");
  await cluster.end("shard-1");
  for (const name of ["etcd-0", "shard-1"]) rmSync(join(cluster.data, name), { recursive: true });
  launch(cluster, "etcd-0");
  // A pod that is running must let go of its files.
  await eventually(() => !cluster.exists(cluster.named("shard-2").pid));
  await expect(connectTo(cluster)).rejects.toMatchObject({ code: "UNAUTHENTICATED" });
  // The pod without a volume knows no better than to found a cluster.
  const [stale, wiped] = pods.map((pod) => launch(cluster, pod));
  await eventually(() => stale.output.includes("relais recover records"));
  await eventually(() => existsSync(join(cluster.data, "shard-1", "volume")));

  const refused = await recover("--yes", "--wait", "2s");
  expect(refused.stdout).toMatch(/shard-1 has not answered.*Shard 0 goes on from shard-2.*add --allow-missing/s);
  expect(await recover("--yes", "--wait", "2s", "--allow-missing")).toMatchObject({ status: 0 });
  await wiped.exited;
  expect(wiped.output).not.toContain("changing a destination's members");
  launch(cluster, "shard-1");

  const after = await connectTo(cluster, login);
  await whenWhole(after);
  await expect(connectTo(cluster)).rejects.toMatchObject({ code: "UNAUTHENTICATED" });
  expect(await after.admin.apply(config, { dryRun: true })).toEqual([]);
  expect((await browse(after, "orders")).sort()).toEqual(sent.sort());
  await before.send("fresh", "afterwards");
  await after.send("newer", "created afterwards");
  expect(bodiesOf(await take(await after.consume("fresh"), 2))).toEqual(["just created", "afterwards"]);

  // With every volume there it needs neither a wait nor a second flag.
  await Promise.all(["etcd-0", ...pods].map((name) => cluster.end(name)));
  rmSync(join(cluster.data, "etcd-0"), { recursive: true });
  for (const name of ["etcd-0", ...pods]) launch(cluster, name);
  expect(JSON.parse((await recover("--yes", "--json")).stdout)).toMatchObject({ done: true, silentPods: [], users: 1 });
  await whenWhole(after);
  expect(await browse(after, "newer")).toEqual(["created afterwards"]);
});

test("a secure cluster's etcd is rebuilt over TLS from one volume of three", async () => {
  const cluster = await clusterForTest(["--secure"]);
  const tls = { ca: readFileSync(join(cluster.data, "tls/server/ca.crt"), "utf8") };
  const recover = (...flags: string[]) =>
    relais("recover", "records", etcdFlag(cluster), "--yes", "--wait", "2s", ...flags);
  const etcdTls = `--etcd-tls=${join(cluster.data, "tls/internal/peer")}`;
  const before = await connectTo(cluster, { tls });
  await whenWhole(before);
  await before.admin.apply({ queues: { orders: { members: 3 } } });
  const sent = named("order", 30);
  await Promise.all(sent.map((body) => before.send("orders", body, { group: body })));
  await eventually(async () => {
    const { ready, inFlight } = await before.show("orders");
    return ready === 30 && inFlight === 0;
  });
  // Only a copy that is in sync has all that was confirmed.
  await whenWhole(before);
  // Without the placement in its copy of the records, one pod cannot tell which others there were.
  await eventually(() => readFileSync(join(cluster.data, "shard-0", "cluster.copy")).includes('"2"'));

  await Promise.all(["etcd-0", ...pods].map((name) => cluster.end(name)));
  for (const name of ["etcd-0", "shard-1", "shard-2"]) rmSync(join(cluster.data, name), { recursive: true });
  launch(cluster, "etcd-0");
  const survivor = launch(cluster, "shard-0");
  await eventually(() => survivor.output.includes("relais recover records"));
  expect(await recover()).toMatchObject({ status: 1, stderr: expect.stringContaining("--etcd-tls") });
  const refused = await recover(etcdTls);
  expect(refused.status).toBe(1);
  expect(refused.stdout.match(/goes on from shard-0.*may be lost/g)).toHaveLength(3);
  expect(await recover(etcdTls, "--allow-missing")).toMatchObject({ status: 0 });

  for (const pod of ["shard-1", "shard-2"]) launch(cluster, pod);
  const after = await connectTo(cluster, { tls });
  await whenWhole(after);
  // Groups reach their owners only if the links work under their new numbers.
  const later = named("later", 30);
  await Promise.all(later.map((body) => after.send("orders", body, { group: body })));
  await eventually(async () => (await after.show("orders")).ready === 60);
  expect((await browse(after, "orders")).sort()).toEqual([...later, ...sent].sort());
});

test("a shard is forced up from a stale copy, and the copies that return give way", async () => {
  const cluster = await clusterForTest();
  const recover = (...flags: string[]) => relais("recover", "shard", "0", etcdFlag(cluster), ...flags);
  const operator = await connectTo(cluster);
  await operator.admin.apply({ queues: { own: { shards: [0] }, other: { shards: [1] }, spread: { members: 3 } } });
  const producers = await Promise.all(numbers(3).map(cluster.near));
  const spread = async (prefix: string) => {
    const bodies = named(prefix, 60);
    await Promise.all(bodies.map((body, index) => producers[index % 3].send("spread", body, { group: body })));
    await eventually(async () => (await operator.show("spread")).inFlight === 0, 20_000);
    return bodies;
  };
  await spread("early");
  await operator.send("own", "kept");
  expect((await recover("--yes")).stderr).toMatch(/needs no forcing/);

  await cluster.end("shard-0");
  await operator.send("own", "given up");
  await operator.send("other", "untouched");
  await spread("middle");
  await Promise.all([cluster.end("shard-1"), cluster.end("shard-2")]);
  launch(cluster, "shard-0");
  const proposal = await eventually(async () => {
    const result = await recover();
    return result.stdout !== "" && result;
  });
  expect(proposal.status).toBe(1);
  expect(proposal.stdout).toMatch(/from shard-0.*had fallen behind.*queue:own, queue:spread.*add --yes/s);
  expect(await recover("--yes")).toMatchObject({ status: 0 });

  // One of those that return has been repaired, and must not pass for a copy of its other shards.
  const repaired = join(cluster.data, "shard-1");
  damage(firstSegment(repaired, 1), "untouched");
  expect(await relais("journal", "repair", repaired, "--yes")).toMatchObject({ status: 0 });
  for (const pod of ["shard-1", "shard-2"]) launch(cluster, pod);
  const hasSetAside = (pod: string) => readdirSync(join(cluster.data, pod)).join().includes("shard-0.damaged");
  await eventually(() => hasSetAside("shard-1") && hasSetAside("shard-2"));
  const second = (...flags: string[]) => relais("recover", "shard", "1", etcdFlag(cluster), "--yes", ...flags);
  expect((await second("--from", "shard-1")).stderr).toMatch("shard-2 has a copy that is in sync");
  expect((await second()).stdout).toMatch(/from shard-2.*was in sync.*is forced/s);
  await whenWhole(operator);

  // Links from and to the shard still work, though it has forgotten their numbers.
  const late = await spread("late");
  expect(await browse(operator, "spread")).toEqual(expect.arrayContaining([...named("early", 60), ...late]));
  const fresh = await connectTo(cluster);
  await fresh.send("own", "new");
  await Promise.all([cluster.end("shard-0"), cluster.end("shard-2")]);
  launch(cluster, "shard-2");
  expect(await browse(fresh, "own")).toEqual(["kept", "new"]);
  expect(await browse(fresh, "other")).toEqual(["untouched"]);
});
