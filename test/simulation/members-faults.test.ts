import { expect } from "vitest";
import { numbers } from "../support/broker.js";
import { allOf, runWorker } from "../support/pipeline.js";
import { numberedSender, Tally } from "../support/tally.js";
import type { SimCluster } from "./cluster.js";
import { simulate } from "./cluster.js";
import { injectFaults } from "./faults.js";
import { forSeeds } from "./seeds.js";

/** Random faults, while the destinations' members change at random and, for some seeds, pods come and go. */
async function turmoil(cluster: SimCluster, addresses: string[]) {
  const { world } = cluster;
  const { admin } = await cluster.connect();
  let running = true;
  const reshaping = (async () => {
    for (await world.sleep(world.below(5000)); running; await world.sleep(world.below(8000))) {
      const shards = [0, 1, 2].filter(() => world.chance(0.55));
      const settings = shards.length > 0 ? { shards, members: null } : { shards: null, members: 1 + world.below(3) };
      world.note(`MEMBERS ${JSON.stringify(settings)}`);
      // etcd may be away.
      for (const address of addresses)
        await admin.configure(address, settings).catch((error) => expect(error.code).toBe("UNAVAILABLE"));
    }
  })();
  if (world.chance(0.8)) await injectFaults(cluster, 30_000);
  else await world.sleep(30_000);
  running = false;
  await reshaping;
}

async function produce(cluster: SimCluster, running: () => boolean, sendOne: () => Promise<unknown>) {
  const sends: Promise<unknown>[] = [];
  for (; running(); await cluster.world.sleep(cluster.world.below(300))) {
    for (let burst = 1 + cluster.world.below(5); burst > 0; burst--) sends.push(sendOne());
    if (sends.length > 50) await sends.shift();
  }
  await Promise.all(sends);
}

/** The change has ended, the links are silent, and no shard keeps anything. */
async function expectAtRest(cluster: SimCluster, root: string) {
  const { world, bus } = cluster;
  await world.until(`${root} has its members`, () => cluster.layoutOf(root).next.length === 0, 300_000);
  await world.sleep(45_000);
  const { published } = bus;
  await world.sleep(5000);
  expect(bus.published).toBe(published);
  for (const [shard, { primary }] of cluster.records.entries()) {
    const destination = cluster.pods.get(primary.pod)?.replicas.get(shard)?.files.storage.state.destinations.get(root);
    const queues = Array.from(destination?.queues ?? []);
    expect(queues.filter(({ size }) => size > 0).map(({ address }) => address)).toEqual([]);
    if (!cluster.layoutOf(root).members.includes(shard)) expect(queues.map(({ address }) => address)).toEqual([]);
  }
}

forSeeds(14, [2503])(
  "under faults and changes of members a clustered queue gives each message once, and groups in order: seed %i",
  (seed) =>
    simulate(seed, async (cluster, world) => {
      const tally = new Tally((stream) => stream.startsWith("g"));
      const app = await cluster.connect();
      await app.admin.configure("work", { members: 3, producerThreshold: world.pick([2, 20, 10_000]) });
      for (const selector of world.pick([[""], ["", "", ""], ["red", "NOT red"], ["red", ""]])) {
        const consumer = await (await cluster.connectNear(world.below(3))).consume("work", {
          selector,
          prefetch: world.pick([1, 20, 1000]),
        });
        void tally.drain(consumer, () => (world.chance(0.01) ? world.sleep(world.below(1000)) : undefined));
      }
      let running = true;
      const retrier = await cluster.connect();
      const producers = ["a", "b"].map(async (producer) => {
        const send = numberedSender(await cluster.connectNear(world.below(3)), producer, [tally]);
        let serial = 0;
        return produce(
          cluster,
          () => running,
          async () => {
            const stream = world.pick(["plain", "plain", "g1", "g2", "g3", "g4", "once"]);
            const properties = { red: stream.startsWith("g") ? stream < "g3" : world.chance(0.5) };
            const dedupId = stream === "once" ? `${producer}/once/${++serial}` : undefined;
            await send(
              "work",
              stream,
              { properties, group: stream.startsWith("g") ? stream : undefined, dedupId },
              world.pick([0, 300, 9000]),
            );
            if (dedupId !== undefined)
              void world.sleep(world.below(5000)).then(() => retrier.send("work", dedupId, { dedupId, properties }));
          },
        );
      });
      await turmoil(cluster, ["work"]);
      running = false;
      await Promise.all(producers);
      await world.until("all is acknowledged", () => tally.settled, 600_000);
      await expectAtRest(cluster, "queue:work");
      tally.verify();
    }),
);

forSeeds(14, [116])(
  "under faults and changes of members each subscription gets each message once, in order: seed %i",
  (seed) =>
    simulate(seed, async (cluster, world) => {
      await (await cluster.connect()).admin.configure("topic:news", { members: 3 });
      const [live, plain, late, choosy] = [new Tally(), new Tally(), new Tally(), new Tally()];
      const near = () => cluster.connectNear(world.below(3));
      void live.drain(await (await near()).consume("topic:news.>", { subscription: "live", durable: true }), () =>
        world.chance(0.01) ? world.sleep(500) : undefined,
      );
      void plain.drain(await (await near()).consume("topic:news.*", { prefetch: 5 }));
      void choosy.drain(
        await (await near()).consume("topic:news.>", { subscription: "red", durable: true, selector: "red" }),
      );
      await (await (await near()).consume("topic:news.>", { subscription: "late", durable: true })).close();
      let running = true;
      const producers = ["a", "b"].map(async (producer) => {
        const connection = await near();
        const [red, blue] = [
          numberedSender(connection, producer, [live, plain, late, choosy]),
          numberedSender(connection, producer, [live, plain, late]),
        ];
        return produce(
          cluster,
          () => running,
          () =>
            world.chance(0.5)
              ? red("topic:news.eu", "red", { properties: { red: true } })
              : blue("topic:news.us", "blue", { dedupId: `${world.random()}` }, world.pick([0, 9000])),
        );
      });
      await turmoil(cluster, ["topic:news"]);
      running = false;
      await Promise.all(producers);
      void late.drain(await (await near()).consume("topic:news.>", { subscription: "late", durable: true }));
      const tallies = [live, plain, late, choosy];
      await world.until("all is acknowledged", () => tallies.every(({ settled }) => settled), 600_000);
      await expectAtRest(cluster, "topic:news");
      // One that is not durable may be cut off for too long, and is then told so.
      for (const tally of tallies) if (!(tally === plain && /missed messages/.test(plain.faults[0]))) tally.verify();
    }),
);

forSeeds(8)("under faults and changes of members transactions give one output for each input: seed %i", (seed) =>
  simulate(seed, async (cluster, world) => {
    const [app, errors] = [await cluster.connect(), []];
    const patient = { members: 3, producerThreshold: 3, redelivery: { attempts: "unlimited", delay: "10ms" } };
    await app.admin.apply({ queues: { input: patient, left: patient }, topics: { right: { members: 3 } } });
    await (await app.consume("topic:right", { subscription: "s", durable: true })).close();
    for (const shard of [0, 1])
      await runWorker(
        await cluster.connectNear(shard),
        "input",
        ["left", "topic:right"],
        () => 1 + world.below(4),
        errors,
      );
    let [count, running] = [0, true];
    const feeding = produce(
      cluster,
      () => running,
      () => app.send("input", count++, { group: world.pick([undefined, "a", "b"]) }),
    );
    await turmoil(cluster, ["input", "left", "topic:right"]);
    running = false;
    await feeding;
    for (const root of ["queue:left", "topic:right"])
      await world.until(`${root} is settled`, () => cluster.layoutOf(root).next.length === 0, 300_000);
    await world.sleep(60_000);
    await expectAtRest(cluster, "queue:input");
    expect(errors).toEqual([]);
    for (const output of ["left", "subscription:s"]) expect(await allOf(app, output)).toEqual(numbers(count));
  }),
);

forSeeds(6)("under faults and changes of members each dead letter reaches a clustered queue once: seed %i", (seed) =>
  simulate(seed, async (cluster, world) => {
    const app = await cluster.connect();
    await app.admin.apply({
      queues: { dead: { members: 2 }, work: { members: 2, deadLetterQueue: "dead", redelivery: { attempts: 1 } } },
    });
    const failing = await (await cluster.connect()).consume("work");
    void (async () => {
      for await (const message of failing) void message.nack();
    })();
    let [count, running] = [0, true];
    const feeding = produce(
      cluster,
      () => running,
      () => app.send("work", count++, { group: world.pick([undefined, "a", "b", "c"]) }),
    );
    await turmoil(cluster, ["dead", "work"]);
    running = false;
    await feeding;
    await world.sleep(60_000);
    await expectAtRest(cluster, "queue:work");
    expect(await allOf(app, "dead")).toEqual(numbers(count));
  }),
);
