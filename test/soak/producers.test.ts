import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { KiB, MiB } from "../../lib/message/limits.js";
import { eventually } from "../../scripts/launch.js";
import { connectRhea, sendWith } from "../support/amqp.js";
import { numbers } from "../support/broker.js";
import { connectStomp } from "../support/stomp.js";
import { startCapped } from "./capped-broker.js";
import { Flow } from "./flow.js";
import { inMiB, pacer, print, watch } from "./watch.js";

test("300 producers that are far faster than the consumer are refused at the queue's limit", async () => {
  const broker = await startCapped();
  const watching = await watch(broker);
  const [taker, flow, pace] = [await broker.connect({ zone: "zone-2" }), new Flow(32 * KiB), pacer()];
  await taker.admin.configure("flooded", { members: 3, limits: { bytes: "16MiB" } });
  let pauseMs = 50;
  const onMessage = (message) => {
    flow.onMessage(message);
    return pauseMs > 0 ? sleep(pauseMs) : undefined;
  };
  await taker.consume("flooded", { prefetch: 10, onMessage });
  const refused = (error) => expect(error).toMatchObject({ code: "QUEUE_FULL", outcome: "refused" });
  const burst = (producer, count: number) =>
    Promise.all(numbers(count).map(() => flow.send((body) => producer.send("flooded", body)).catch(refused)));
  const terms = { servers: [broker.servers[0]], timeoutMs: 120_000 };
  const producers = await Promise.all(
    numbers(300).map((index) => broker.connect({ ...terms, zone: `zone-${index % 2}` })),
  );

  // Together they offer more at once than their connection manager has memory.
  await Promise.all(producers.map((producer) => burst(producer, 128)));
  for (const producer of producers) pace.every(1000, () => burst(producer, 4));
  await watching.levelsOff(() => sleep(12_000));
  await pace.stop();
  const inBytes = (count: number) => inMiB(count * 32 * KiB);
  print({ offered: inBytes(flow.sent), stored: inBytes(flow.confirmed), consumed: inBytes(flow.arrived) });
  expect(flow.sent).toBeGreaterThan(flow.confirmed);
  pauseMs = 0;
  await flow.verify();
  await watching.verify();
});

test("tiny messages, each of its own group, are refused before they fill the memory", async () => {
  const broker = await startCapped();
  const connection = await broker.connect();
  const send = (queue: string, flow: Flow) =>
    flow.send((body, number) => connection.send(queue, body, { group: String(number).padEnd(200, "g") }));
  const fillUp = async (queue: string) => {
    const flow = new Flow();
    for (;;) {
      const refusal = (await Promise.allSettled(numbers(5000).map(() => send(queue, flow)))).find(
        ({ reason }) => reason,
      );
      if (refusal !== undefined) return { flow, code: refusal.reason.code };
    }
  };

  const one = await watch(broker);
  const first = await fillUp("tiny-0");
  print({ "stored in one queue": first.flow.confirmed });
  expect(first.code).toBe("QUEUE_FULL");
  await one.verify();

  // Once several queues have filled the pods, a bystander is refused too.
  const all = await watch(broker, { bystanders: false });
  const others = await Promise.all(["tiny-1", "tiny-2"].map(fillUp));
  print({ "stored in all": others.reduce((sum, { flow }) => sum + flow.confirmed, first.flow.confirmed) });
  expect(others.map(({ code }) => code)).toEqual(["DISK_FULL", "DISK_FULL"]);
  await connection.consume("tiny-0", { onMessage: first.flow.onMessage });
  await first.flow.verify();
  await eventually(() => connection.send("tiny-0", "There is room again."));
  await all.verify();
});

test("24 producers of each streaming protocol send a message of 15 MiB at the same moment", async () => {
  const broker = await startCapped();
  const watching = await watch(broker);
  const [manager] = broker.managers;
  const body = Buffer.alloc(15 * MiB);
  const senders = {
    async grpc() {
      const connection = await broker.connect({ servers: [manager.grpc], timeoutMs: 120_000 });
      return () => connection.send("topic:large", body);
    },
    async stomp() {
      const stomp = await connectStomp(manager);
      return async () => {
        stomp.write("SEND", { destination: "/topic/large", "content-length": body.length, receipt: 1 }, body);
        await eventually(() => stomp.frames.length > 0, 120_000);
        expect(stomp.frames[0].command).toBe("RECEIPT");
      };
    },
    async amqp() {
      const link = (await connectRhea(manager)).open_sender("topic:large");
      await once(link, "sendable");
      return async () => expect(await sendWith(link, { body })).toBeUndefined();
    },
  };
  const sends = await Promise.all(Object.values(senders).flatMap((open) => numbers(24).map(open)));
  await Promise.all(sends.map((send) => send()));
  print({ confirmed: inMiB(sends.length * body.length) });
  await watching.verify();
});
