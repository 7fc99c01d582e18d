import { expect } from "vitest";
import { ConnectorCounts } from "../../gen/relais/v1/operations.js";
import { defineConnector } from "../../lib/connectors/definition.js";
import { Pass } from "../../services/connection-manager/access/pass.js";
import { LocalConversation } from "../../services/connection-manager/conversation/local-conversation.js";
import { Courier } from "../../services/connector/courier.js";
import { Fault, Setback } from "../../services/connector/failures.js";
import { Ferry } from "../../services/connector/ferry/ferry.js";
import { run as route } from "../../services/connector/ferry/route.js";
import { TwoClusters } from "../../services/connector/ferry/two-clusters.js";
import { Job } from "../../services/connector/job.js";
import { numbers } from "../support/broker.js";
import { contentOf } from "../support/connectors.js";
import { type SimCluster, simulate } from "./cluster.js";
import { injectFaults } from "./faults.js";
import { forSeeds } from "./seeds.js";

/** Every connection manager runs the connector at once, and through all faults: safety must not rest on the lease. */
function runEverywhere(cluster: SimCluster, record, run: (job: Job<never>) => Promise<void>) {
  const { world } = cluster;
  const definition = defineConnector("own", record);
  for (const name of cluster.managerNames) {
    void (async () => {
      for (; ; await world.sleep(200)) {
        const [gateway, process] = [cluster.gateways.get(name), cluster.process(name)];
        if (!process.running) continue;
        const converse = (peer) =>
          new LocalConversation(gateway, Pass.trusted(), { protocol: "connector", blameless: true }, peer);
        const home = {
          host: gateway.host,
          view: gateway.view,
          secretsFolder: undefined,
          needsLogin: () => false,
          converse,
        };
        const job = new Job(home, definition, ConnectorCounts.decode(new Uint8Array(0)));
        job.clock.after(world.below(40_000), () => job.stop());
        const running = job.conversation.opened.then(() => run(job as Job<never>)).catch((error) => job.fail(error));
        const ended = Promise.race([running, job.whenStopping.then(() => world.sleep(5000))]).then(() => job.end());
        await Promise.race([ended, new Promise((resolve) => process.onDeath.add(() => resolve(undefined)))]);
      }
    })();
  }
}

/** Sends numbers to "in" during the faults, and gives what each of the queues has once that is empty. */
async function carry(cluster: SimCluster, queues: string[], start: () => void) {
  const { world } = cluster;
  const app = await cluster.connect();
  const settings = () => ({ members: world.pick([1, 1, 3]) });
  await app.admin.apply({ queues: Object.fromEntries(["in", ...queues].map((name) => [name, settings()])) });
  start();
  let [sent, running] = [0, true];
  const sending = (async () => {
    for (; running; await world.sleep(world.below(400)))
      await Promise.all(
        numbers(1 + world.below(4)).map(() => app.send("in", sent++, sent % 3 === 0 ? { group: `g${sent % 2}` } : {})),
      );
  })();
  await injectFaults(cluster, 30_000);
  running = false;
  await sending;
  const isBusy = async () => {
    const shown = await Promise.all(["in", ...queues].map((name) => app.show(name)));
    return (
      shown[0].ready + shown[0].delayed > 0 || shown.some(({ inFlight, inTransaction }) => inFlight + inTransaction > 0)
    );
  };
  for (let [waitedMs, calm] = [0, 0]; calm < 2; waitedMs += 1000) {
    await world.sleep(1000);
    calm = (await isBusy()) ? 0 : calm + 1;
    if (waitedMs > 600_000) throw new Error(`Messages are stuck: ${JSON.stringify(await app.show("in"))}`);
  }
  const contents = [];
  for (const name of queues)
    contents.push((await contentOf(app, name)).map(({ body }) => body).sort((left, right) => left - right));
  return { all: numbers(sent), contents };
}

forSeeds(6)("under random faults a route gives each target each message once: seed %i", (seed) =>
  simulate(seed, async (cluster) => {
    const record = { section: "routes", config: { from: "in", to: ["left", "right"] } };
    const { all, contents } = await carry(cluster, ["left", "right"], () => runEverywhere(cluster, record, route));
    expect(contents).toEqual([all, all]);
  }),
);

forSeeds(6)("under random faults a bridge's two-phase commit moves each message once: seed %i", (seed) =>
  simulate(seed, async (cluster, world) => {
    const bridge = async (job: Job) => {
      const ends = { source: job.conversation, target: job.home.converse(job) };
      job.atEnd(() => job.leave(ends.target));
      await ends.target.opened;
      const clusters = new TwoClusters(ends, "bridge/", world.bytes(8).toString("hex"));
      await clusters.recover();
      await Ferry.run(job, {
        ...ends,
        from: "queue:in",
        options: {},
        to: ["queue:far"],
        commit: (...both) => clusters.commit(...both),
      });
    };
    const record = { section: "routes", config: { from: "in", to: "far" } };
    const { all, contents } = await carry(cluster, ["far"], () => runEverywhere(cluster, record, bridge));
    expect(contents).toEqual([all]);
  }),
);

forSeeds(6)(
  "under random faults a call that is not idempotent is repeated only after a known failure: seed %i",
  (seed) =>
    simulate(seed, async (cluster, world) => {
      const [outcomes, repeated] = [new Map<unknown, string>(), []];
      const deliver =
        (job: Job) =>
        async ({ body }) => {
          if ((outcomes.get(body) ?? "error") !== "error") repeated.push([body, outcomes.get(body)]);
          const outcome = world.pick(["done", "done", "done", "fault", "error", "unknown"]);
          outcomes.set(body, outcome);
          await new Promise<void>((resolve) => job.clock.after(world.pick([1, 50, 700]), resolve));
          if (outcome === "fault") throw new Fault("refused");
          if (outcome !== "done") throw new Setback("error", outcome, { isOutcomeUnknown: outcome === "unknown" });
        };
      const round = { concurrency: 8, idempotent: false, retry: { retries: 2, interval: 100 } };
      const record = { section: "connectors", config: { type: "http", from: "in", url: "http://service.invalid/" } };
      const { all, contents } = await carry(cluster, ["in.fault", "in.error", "in.timeout"], () =>
        runEverywhere(cluster, record, (job) => Courier.run(job, { ...round, deliver: deliver(job) })),
      );
      const aside = contents.flat();
      expect([repeated, new Set(aside).size]).toEqual([[], aside.length]);
      expect(all.filter((body) => outcomes.get(body) !== "done" && !aside.includes(body))).toEqual([]);
    }),
);
