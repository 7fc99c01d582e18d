import { expect, test } from "vitest";
import { Ledger } from "../support/ledger.js";
import { type SimCluster, simulate } from "./cluster.js";
import { injectFaults } from "./faults.js";
import { forSeeds } from "./seeds.js";

async function startFlow(cluster: SimCluster, queue: string, running: () => boolean) {
  const { world } = cluster;
  const ledger = new Ledger({ bearsRefusals: true });
  const consumer = await (await cluster.connect()).consume(queue, { prefetch: world.pick([3, 50, 1000]) });
  const holdShare = world.pick([0, 0.01]);
  void (async () => {
    for await (const message of consumer) {
      const name = ledger.received(message);
      if (world.chance(0.03)) void message.nack();
      else if (world.chance(holdShare)) world.after(world.below(10_000), () => ledger.ack(message, name));
      else void ledger.ack(message, name);
      if (running() && world.chance(0.01)) await world.sleep(world.below(2000));
    }
  })();
  const producers = ["a", "b"].map(async (producer) => {
    const connection = await cluster.connect();
    const sends: Promise<unknown>[] = [];
    for (let number = 0; running(); await world.sleep(world.below(300))) {
      for (let burst = 1 + world.below(5); burst > 0; burst--) {
        const name = `${producer}/${++number}`;
        const sent = connection.send(queue, `${name}/${"x".repeat(world.pick([10, 300, 3000]))}`);
        sends.push(
          sent.then(
            () => ledger.confirmed.add(name),
            (error) => {
              if (error.code === "DISK_FULL") ledger.refused.add(name) && world.note("HIT a send refused");
              else if (error.outcome === "unknown" && cluster.wasForced) ledger.unknown.add(name);
              else ledger.faults.push(`${name}: ${error}`);
            },
          ),
        );
      }
      if (sends.length > 50) await sends.shift();
    }
    await Promise.all(sends);
  });
  return { queue, ledger, producers };
}

function story(seed: number, faultsMs = 30_000) {
  return simulate(seed, async (cluster, world) => {
    let running = true;
    const flows = [await startFlow(cluster, "left", () => running), await startFlow(cluster, "right", () => running)];
    await world.sleep(500);
    // The last faults outlast a brief storm's sends.
    if (faultsMs < 30_000) world.after(faultsMs + 500, () => (running = false));
    await injectFaults(cluster, faultsMs, { bearsRefusals: true });
    running = false;
    const observer = await cluster.connect();
    for (const { queue, ledger, producers } of flows) {
      await Promise.all(producers);
      await world.until(`all of ${queue} is acknowledged`, () => ledger.settled, 600_000);
      if (cluster.wasForced) await world.sleep(20_000);
      ledger.verify();
      expect(await observer.show(queue)).toMatchObject({ ready: 0, inFlight: 0 });
    }
    return world.history;
  });
}

forSeeds(29)(
  "under random faults nothing is lost, doubled or reordered, and only a full disk refuses a send: seed %i",
  async (seed) => {
    await story(seed);
  },
);

forSeeds(100, [7348, 29_950, 34_546, 68_625])(
  "a brief storm of faults loses, doubles and reorders nothing: seed %i",
  async (seed) => {
    await story(seed, 2000);
  },
);

test("an ack's answer does not overtake a copy that a resuming consumer is about to get", () => story(30));

test("a seed always tells the same story", async () => {
  const first = await story(3);
  expect(first.length).toBeGreaterThan(20);
  expect(await story(3)).toEqual(first);
});
