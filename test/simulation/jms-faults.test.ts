import { expect } from "vitest";
import { graceMs } from "../../lib/message/limits.js";
import { homecomingMs } from "../../services/shard/replication/timing.js";
import { numbers } from "../support/broker.js";
import { allOf, runWorker } from "../support/pipeline.js";
import { type SimCluster, simulate } from "./cluster.js";
import { injectFaults } from "./faults.js";
import { forSeeds } from "./seeds.js";

/** Sends numbers for as long as the faults last, and returns how many. */
async function feedThroughFaults(cluster: SimCluster, send: (number: number) => Promise<unknown>) {
  let [count, running] = [0, true];
  const feeding = (async () => {
    for (; running; await cluster.world.sleep(cluster.world.below(200)))
      await Promise.all(numbers(3).map(() => send(count++)));
  })();
  await injectFaults(cluster, 30_000);
  running = false;
  await feeding;
  return count;
}

async function untilEmpty(cluster: SimCluster, observer, address: string) {
  for (let tries = 0; (await observer.show(address)).bytes > 0; await cluster.world.sleep(200)) {
    if (++tries > 1000) throw new Error(`${address} does not empty: ${JSON.stringify(await observer.show(address))}`);
  }
}

forSeeds(12, [940, 2011, 2081])(
  "under random faults transactions over three shards give one output for each input: seed %i",
  (seed) =>
    simulate(seed, async (cluster, world) => {
      const [app, errors] = [await cluster.connect(), []];
      const patient = { redelivery: { attempts: "unlimited", delay: "10ms" } };
      await app.admin.apply({
        queues: { input: { ...patient, shards: [0] }, left: { shards: [1] } },
        topics: { right: { shards: [2] } },
      });
      await (await app.consume("topic:right", { subscription: "s", durable: true })).close();
      expect(new Set((await app.admin.list()).map(({ shards }) => shards[0])).size).toBe(3);
      const startWorker = async () => {
        const connection = await cluster.connect();
        await runWorker(connection, "input", ["left", "topic:right"], () => 1 + world.below(4), errors);
        return connection;
      };
      const [, mortal] = [await startWorker(), await startWorker()];
      world.after(world.below(20_000), () => mortal.process.die());

      const count = await feedThroughFaults(cluster, (number) => app.send("input", number));
      await untilEmpty(cluster, app, "input");
      // The dead worker's grace begins anew when a shard goes home.
      await world.sleep(homecomingMs + graceMs + 5000);
      expect(errors).toEqual([]);
      for (const output of ["left", "subscription:s"]) {
        expect(await allOf(app, output)).toEqual(numbers(count));
        expect(await app.show(output)).toMatchObject({ inTransaction: 0 });
      }
      for (const { replicas } of cluster.pods.values())
        for (const { files } of replicas.values()) expect(files.storage.state.transactions.live.size).toBe(0);
    }),
);

forSeeds(8)(
  "under random faults a subscriber has no silent gap, and each dead letter reaches another shard once: seed %i",
  (seed) =>
    simulate(seed, async (cluster) => {
      const app = await cluster.connect();
      await app.admin.apply({ topics: { news: { deadLetterQueue: "dead", redelivery: { attempts: 1 } } } });
      const failing = await (await cluster.connect(undefined, "failing")).consume("topic:news", {
        subscription: "s",
        durable: true,
      });
      void (async () => {
        for await (const message of failing) void message.nack();
      })();
      const [seen, plain] = [new Set(), await (await cluster.connect()).consume("topic:news")];
      let lost: unknown;
      void (async () => {
        for await (const message of plain) seen.add(message.body) && void message.ack();
      })().catch((error) => (lost = error));

      const count = await feedThroughFaults(cluster, (number) =>
        app.send("topic:news", number, { dedupId: `${number}`, group: `${number % 5}` }),
      );
      await untilEmpty(cluster, app, "topic:news");
      await cluster.world.sleep(10_000);
      const rejected = [];
      for await (const { body, deadLetter } of app.browse("dead", { all: true })) {
        // With one attempt, a broken stream dead-letters the plain subscriber's own copy, which is no silent gap.
        if (deadLetter.origin === "topic:news" && deadLetter.reason === "crash") seen.add(body);
        else rejected.push(body);
      }
      expect(rejected.sort((left, right) => left - right)).toEqual(numbers(count));
      if (lost !== undefined) expect(lost).toMatchObject({ code: "SUBSCRIPTION_LOST" });
      else expect(seen.size).toBe(count);
    }),
);

forSeeds(6)("under random faults an XA branch ends wholly, as its manager decided: seed %i", (seed) =>
  simulate(seed, async (cluster, world) => {
    const [app, manager, committed] = [await cluster.connect(), await cluster.connect(), []];
    const outputs = ["a", "b", "c"];
    const session = await app.session({ mode: "xa" });
    await feedThroughFaults(cluster, async (number) => {
      const xid = `branch ${number}`;
      session.start(xid);
      for (const output of outputs) void session.send(output, number);
      session.end();
      const refusal = await app.xa.prepare(xid).catch((error) => error);
      if (refusal !== undefined) return expect(refusal).toMatchObject({ code: "TRANSACTION_ROLLED_BACK" });
      await world.sleep(world.pick([0, 0, 0, 0, 0, 7000]));
      if (world.chance(0.3)) await manager.xa.rollback(xid);
      else await manager.xa.commit(xid).then(() => committed.push(number));
    });
    await world.sleep(30_000);
    expect(await manager.xa.recover()).toEqual([]);
    for (const output of outputs) {
      expect(await allOf(app, output)).toEqual(committed.sort((left, right) => left - right));
      expect(await app.show(output)).toMatchObject({ inTransaction: 0 });
    }
  }),
);
