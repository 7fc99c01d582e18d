import { expect, test } from "vitest";
import { type SimCluster, simulate } from "./cluster.js";
import { forceStuckShards } from "./operator.js";

async function openQueue(cluster: SimCluster, timeoutMs?: number) {
  const app = await cluster.connect(timeoutMs);
  await app.send("orders", "first");
  const shard = cluster.shardOf("orders");
  const primary = cluster.record(shard).primary.pod;
  const [left, right] = cluster.podNames.filter((name) => name !== primary);
  const inSync = () =>
    cluster
      .record(shard)
      .inSync.map(({ pod }) => pod)
      .sort();
  return { app, shard, primary, left, right, inSync, directory: `/data/shard-${shard}` };
}

async function drain(cluster: SimCluster) {
  const consumer = await (await cluster.connect()).consume("orders");
  const bodies = [];
  for (
    let message = await consumer.receive({ timeoutMs: 500 });
    message;
    message = await consumer.receive({ timeoutMs: 500 })
  ) {
    bodies.push(message.body);
    await message.ack();
  }
  return bodies;
}

function isolate({ network }: SimCluster, name: string) {
  network.cuts.add(`${name}>*`).add(`*>${name}`);
}

test("a backup that was dropped does not take over, though it is the only one left", () =>
  simulate(1, async (cluster, world) => {
    const { app, shard, primary, left: stale, right: current, inSync } = await openQueue(cluster);
    isolate(cluster, stale);
    await app.send("orders", "second");
    expect(inSync()).not.toContain(stale);
    cluster.crash(primary);
    cluster.crash(current);
    cluster.network.cuts.clear();
    await world.sleep(30_000);
    expect(cluster.record(shard).primary.pod).toBe(primary);

    cluster.start(primary);
    cluster.start(current);
    expect(await drain(cluster)).toEqual(["first", "second"]);
  }));

test("a backup is not dropped in favour of one that has died unnoticed", () =>
  simulate(1, async (cluster, world) => {
    const { primary, left: destroyed, right: restarting } = await openQueue(cluster);
    isolate(cluster, destroyed);
    cluster.crash(destroyed);
    cluster.volume(destroyed).wipe();
    cluster.crash(restarting);
    await world.sleep(100);
    cluster.crash(primary);
    for (const name of [primary, restarting]) cluster.start(name);
    expect(await drain(cluster)).toEqual(["first"]);
  }));

test("a shard whose only witness is destroyed waits for its operator, and then has everything", () =>
  simulate(1, async (cluster, world) => {
    const { app, primary, left: stale, right: destroyed } = await openQueue(cluster, 30_000);
    cluster.crash(stale);
    await app.send("orders", "second");
    for (const name of [primary, destroyed]) cluster.crash(name);
    cluster.volume(destroyed).wipe();
    for (const name of cluster.podNames) cluster.start(name);
    await world.sleep(10_000);
    await expect(app.send("orders", "third")).rejects.toThrow("relais recover shard");
    await forceStuckShards(cluster);
    expect(await drain(cluster)).toEqual(["first", "second"]);
  }));

test("a restarted replica that cut a confirmed entry as a torn tail waits for a witness, and gives way to it", () =>
  simulate(2, async (cluster, world) => {
    const { app, shard, primary, left, right, directory } = await openQueue(cluster);
    await app.send("orders", "the last confirmed");
    for (const pod of cluster.podNames) cluster.crash(pod);
    const volume = cluster.volume(primary);
    const path = `${directory}/${volume.names(directory).findLast((name) => name.endsWith(".segment"))}`;
    volume.damage(path, volume.contents(path).indexOf("the last confirmed"));

    cluster.start(primary);
    await world.sleep(20_000);
    expect((await app.status()).shards[shard]).toMatchObject({
      serving: false,
      reason: expect.stringMatching(/must compare its log/),
    });
    cluster.start(left);
    expect(await drain(cluster)).toEqual(["first", "the last confirmed"]);
    cluster.start(right);
  }));

test("without a second copy a send is refused for certain, and says why", () =>
  simulate(3, async (cluster, world) => {
    const { app, left, right } = await openQueue(cluster, 3000);
    cluster.crash(left);
    cluster.crash(right);
    await world.sleep(500);
    await expect(app.send("orders", "never")).rejects.toMatchObject({
      code: "UNAVAILABLE",
      outcome: "refused",
      message: expect.stringContaining("needs a second copy"),
    });
    cluster.start(left);
    await world.sleep(1000);
    await app.send("orders", "later");
    expect(await drain(cluster)).toEqual(["first", "later"]);
  }));

test("a send that was appended but not committed in time ends as unknown", () =>
  simulate(4, async (cluster) => {
    const { app, left, right } = await openQueue(cluster, 3000);
    cluster.process(left).freeze();
    cluster.process(right).freeze();
    await expect(app.send("orders", "perhaps")).rejects.toMatchObject({ code: "UNAVAILABLE", outcome: "unknown" });
  }));

test("without etcd known queues keep working, new ones are refused, and its return deposes nobody", () =>
  simulate(5, async (cluster, world) => {
    const { app, shard } = await openQueue(cluster, 3000);
    const { epoch } = cluster.record(shard);
    cluster.etcd.down = true;
    await world.sleep(20_000);
    await app.send("orders", "second");
    await expect(app.send("brand-new", "x")).rejects.toMatchObject({ code: "UNAVAILABLE", outcome: "refused" });
    cluster.etcd.down = false;
    await world.sleep(5000);
    expect(cluster.record(shard).epoch).toBe(epoch);
    expect(await drain(cluster)).toEqual(["first", "second"]);
  }));

test("a wiped replica is a stranger until it has been refilled, and can then be the only old copy", () =>
  simulate(6, async (cluster, world) => {
    const { app, shard, primary, left, right } = await openQueue(cluster);
    const consumer = await app.consume("orders");
    await consumer.receive();
    for (let round = 0; round < 300; round++) {
      await app.send("orders", "x".repeat(2000));
      await (await consumer.receive())?.ack();
    }
    await consumer.close();
    await world.sleep(6000);
    const idOf = (pod: string) => cluster.record(shard).inSync.find((member) => member.pod === pod)?.id;
    for (const pod of [left, right, primary]) {
      const before = idOf(pod);
      cluster.crash(pod);
      cluster.volume(pod).wipe();
      cluster.start(pod);
      await world.until("it is back", () => cluster.whole);
      expect(idOf(pod)).not.toBe(before);
    }
    expect(world.history.join()).toContain("refilling a replica");
    expect(await drain(cluster)).toEqual(["first"]);
  }));

test("a replica with a damaged entry sets its files aside, and refills", () =>
  simulate(7, async (cluster, world) => {
    const { app, left, directory } = await openQueue(cluster);
    await app.send("orders", "second");
    cluster.crash(left);
    const path = `${directory}/0000000000000000.segment`;
    cluster.volume(left).damage(path, cluster.volume(left).contents(path).indexOf("first"));
    cluster.start(left);
    await world.until("it is back", () => cluster.whole);
    expect(
      cluster
        .volume(left)
        .names("/data")
        .filter((name) => name.includes(".damaged-")),
    ).toHaveLength(1);
  }));

test("a primary with a stalled disk hands its shard over", () =>
  simulate(8, async (cluster, world) => {
    const { app, shard, primary } = await openQueue(cluster, 10_000);
    cluster.volume(primary).stalledUntilMs = world.nowMs + 600_000;
    await app.send("orders", "second");
    expect(cluster.record(shard).primary.pod).not.toBe(primary);
  }));

test("a stopping pod hands over before it goes, and gets its shard back later", () =>
  simulate(9, async (cluster, world) => {
    const { shard, primary } = await openQueue(cluster);
    await cluster.stop(primary);
    expect(cluster.record(shard).primary.pod).not.toBe(primary);
    cluster.start(primary);
    await world.until("the shard is home", () => cluster.record(shard).primary.pod === primary);
  }));

test("near a full disk on any replica sends are refused, while consuming goes on", () =>
  simulate(10, async (cluster, world) => {
    const { app, left } = await openQueue(cluster);
    cluster.volume(left).freeBytes = 1_000_000;
    await world.sleep(1500);
    await expect(app.send("orders", "no room")).rejects.toMatchObject({ code: "DISK_FULL", outcome: "refused" });
    expect(await drain(cluster)).toEqual(["first"]);
    cluster.volume(left).freeBytes = 2 ** 40;
    await world.sleep(1500);
    await app.send("orders", "room again");
  }));

test("from the moment that a primary finds its disk full, that is the cause that it gives", () =>
  simulate(10, async (cluster, world) => {
    const { app, primary } = await openQueue(cluster);
    cluster.volume(primary).freeBytes = 0;
    const codes = new Set();
    for (const endMs = world.nowMs + 1500; world.nowMs < endMs; await world.sleep(10))
      await app.send("orders", "x").catch(({ code }) => codes.add(code));
    expect([...codes]).toEqual(["DISK_FULL"]);
  }));

test("the messages of a consumer that froze go to another, flagged", () =>
  simulate(11, async (cluster) => {
    const { app } = await openQueue(cluster);
    await (await app.consume("orders")).receive();
    app.process.freeze();
    const other = await (await cluster.connect()).consume("orders");
    expect(await other.receive()).toMatchObject({ body: "first", redelivered: true, deliveryCount: 2 });
  }));

test("one held message does not keep the disk from being reclaimed", () =>
  simulate(12, async (cluster, world) => {
    const { app, directory } = await openQueue(cluster);
    const consumer = await app.consume("orders");
    await consumer.receive();
    for (let round = 0; round < 500; round++) {
      await app.send("orders", "x".repeat(2000));
      await (await consumer.receive())?.ack();
    }
    await world.sleep(150_000);
    for (const volume of cluster.volumes.values()) {
      const bytes = volume
        .names(directory)
        .reduce((sum, name) => sum + volume.contents(`${directory}/${name}`).length, 0);
      expect(bytes).toBeLessThan(50_000);
    }
    await consumer.close();
    for (const pod of cluster.podNames) cluster.crash(pod);
    for (const pod of cluster.podNames) cluster.start(pod);
    expect(await drain(cluster)).toEqual(["first"]);
  }));

test("explain tells when a message is due by its shard's clock", () =>
  simulate(1, async (cluster) => {
    for (const name of cluster.managerNames) Object.assign(cluster.process(name), { skewMs: 1_200_000 });
    const app = await cluster.connect();
    await app.send("later", "x", { delayMs: 3_600_000 });
    const { findings } = await app.admin.explain("later");
    expect(findings).toMatchObject([{ cause: "delayed", text: expect.stringContaining("in 60 minutes") }]);
  }));
