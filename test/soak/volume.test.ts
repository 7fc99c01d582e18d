import { appendFileSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { KiB, MiB } from "../../lib/message/limits.js";
import { eventually } from "../../scripts/launch.js";
import { numbers } from "../support/broker.js";
import { type CappedBroker, startCapped } from "./capped-broker.js";
import { Flow } from "./flow.js";
import { inMiB, print, watch } from "./watch.js";

const volumeBytes = 512 * MiB;
const layouts = {
  standalone: { standalone: true, volumes: { standalone: volumeBytes } },
  "one pod": { volumes: { "shard-1": volumeBytes } },
  "all pods": { volumes: { "shard-0": volumeBytes, "shard-1": volumeBytes, "shard-2": volumeBytes } },
};
const cases = Object.keys(layouts).flatMap((layout) => ["messages", "a foreign file"].map((by) => [layout, by]));

function takeAllSpace(path: string) {
  for (const bytes of [MiB, 4 * KiB]) {
    const block = Buffer.alloc(bytes);
    expect(() => {
      for (;;) appendFileSync(path, block, { flush: true });
    }).toThrow("ENOSPC");
  }
}

async function restartPods({ pods, whole }: CappedBroker) {
  await Promise.all(pods.map(({ launched }) => launched.kill()));
  for (const pod of pods) pod.start();
  await Promise.all(pods.map((pod) => pod.ready()));
  await whole();
}

test.each(cases)(
  "a volume of %s is filled by %s: sends are refused, restarting and consuming work",
  async (layout, by) => {
    const broker = await startCapped(layouts[layout]);
    const [connection, flow] = [await broker.connect(), new Flow(64 * KiB)];
    const queues = numbers(layout === "standalone" ? 1 : 3).map((shard) => `filling-${shard}`);
    for (const [shard, queue] of queues.entries())
      await connection.admin.configure(queue, { shards: [shard], limits: { bytes: "10GiB" } });
    const send = (queue: string) => flow.send((body) => connection.send(queue, body));
    const sendUntilRefused = async (queue: string) => {
      while (
        await send(queue).then(
          () => true,
          (error) => void expect(error).toMatchObject({ code: "DISK_FULL" }),
        )
      );
    };
    const foreign = broker.pods.flatMap(({ volume }) => (volume ? join(volume.outside, "foreign") : []));

    // A bystander's sends would be refused too.
    const watching = await watch(broker, { bystanders: false });
    if (by === "a foreign file") {
      for (const _ of numbers(10)) await Promise.all(queues.flatMap((queue) => numbers(60).map(() => send(queue))));
      for (const path of foreign) await eventually(() => statSync(join(path, "../data/ballast")).size >= 48 * MiB);
      foreign.forEach(takeAllSpace);
    }
    await Promise.all(
      queues.flatMap((queue) => numbers(by === "messages" ? 120 : 1).map(() => sendUntilRefused(queue))),
    );
    print({ "stored before the refusals": inMiB(flow.confirmed * 64 * KiB) });
    await watching.verify();

    await restartPods(broker);
    // A new primary takes a moment to hear that a backup is full.
    await Promise.all(queues.map(sendUntilRefused));
    for (const queue of queues) await connection.consume(queue, { onMessage: flow.onMessage });
    await flow.verify();
    for (const queue of queues) await eventually(async () => (await connection.show(queue)).bytes === 0);

    for (const path of foreign) rmSync(path, { force: true });
    for (const queue of queues) await eventually(() => send(queue));
    await flow.verify();
    expect(broker.pods.filter(({ launched }) => !launched.running)).toEqual([]);
  },
);

test("while a consumer holds some messages and many pass, disk use follows the live data", async () => {
  const broker = await startCapped();
  const watching = await watch(broker);
  const [connection, kept] = [await broker.connect(), new Flow()];
  const holder = await connection.consume("busy", { selector: "kept" });
  const passing = new Flow(16 * KiB);
  await connection.consume("busy", { selector: "kept IS NULL", onMessage: passing.onMessage });
  await watching.levelsOff(async () => {
    // Each segment gets one that stays.
    for (const _ of numbers(120)) {
      await kept.send((body) => connection.send("busy", body, { properties: { kept: true } }));
      await Promise.all(numbers(512).map(() => passing.send((body) => connection.send("busy", body))));
      await eventually(() => passing.arrived === passing.confirmed);
    }
  });
  const diskBytes = () => Math.max(...broker.pods.map((pod) => pod.diskBytes()));
  // The ballast takes 64 MiB, and spare segments up to 96.
  await expect.poll(diskBytes, { timeout: 60_000 }).toBeLessThan(240 * MiB);
  print({ passed: inMiB(passing.arrived * 16 * KiB), "disk of a pod afterwards": inMiB(diskBytes()) });
  for (const _ of numbers(kept.sent)) kept.receive((await holder.receive()).body);
  await kept.verify();
  await watching.verify();
});
