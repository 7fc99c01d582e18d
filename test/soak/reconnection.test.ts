import { setTimeout as sleep } from "node:timers/promises";
import { onTestFinished, test } from "vitest";
import { cpuMicroseconds } from "../../bench/usage.js";
import { channelSettings } from "../../client/connect.js";
import { Connection } from "../../client/connection.js";
import { eventually } from "../../scripts/launch.js";
import { dialAmqp } from "../support/amqp.js";
import { numbers } from "../support/broker.js";
import { dialStomp } from "../support/stomp.js";
import { patient, startCapped } from "./capped-broker.js";
import { print, watch } from "./watch.js";

const counts = { grpc: 4000, stomp: 3000, amqp: 3000 };
const total = counts.grpc + counts.stomp + counts.amqp;
const queue = "queue:work";

/** Each asks for one message, and gives its socket and a way to tell whether a message has come. */
const subscribers = {
  stomp({ stomp }) {
    const { socket, write, frames } = dialStomp(stomp);
    write("CONNECT", { "accept-version": "1.2", host: "any" });
    write("SUBSCRIBE", { id: 1, destination: queue, ack: "client", "prefetch-count": 1 });
    return { socket, hasMessage: () => frames.some(({ command }) => command === "MESSAGE") };
  },
  amqp(manager) {
    const peer = dialAmqp(manager);
    const subscribe = async () => {
      await (await peer.begin()).receiver(0, queue);
      peer.flow({ handle: 0, deliveryCount: 0, linkCredit: 1 });
    };
    subscribe().catch(() => peer.socket.destroy());
    return { socket: peer.socket, hasMessage: () => peer.frames.some(({ type }) => type === "transfer") };
  },
};

test("10,000 connections lose their connection manager, and come to the other at once", async () => {
  const broker = await startCapped();
  const [doomed, survivor] = broker.managers;
  const observer = await broker.connect({ servers: [survivor.grpc] });
  const watching = await watch({
    ...{ ...broker, observer, managers: [survivor], servers: [survivor.grpc] },
    processes: broker.processes.filter((each) => each !== doomed),
  });
  let [isOver, attempts] = [false, 0];
  const clients: { hasMessage(): boolean }[] = [];
  const connections: Connection[] = [];
  const join = async (protocol: string) => {
    if (protocol === "grpc") {
      // Unlike `connect`, this keeps the order of the servers.
      const connection = await Connection.open({
        ...channelSettings({ ...patient, timeoutMs: 120_000 }),
        servers: broker.servers,
      });
      connections.push(connection);
      const consumer = await connection.consume(queue, { prefetch: 1 });
      clients.push({ hasMessage: () => consumer.receiveNow() !== undefined });
      return;
    }
    const client = subscribers[protocol](doomed);
    clients.push(client);
    const comeBack = async () => {
      if (isOver) return;
      attempts++;
      Object.assign(client, subscribers[protocol](survivor));
      client.socket.once("close", () => sleep(1000).then(comeBack));
    };
    client.socket.once("close", comeBack);
  };
  onTestFinished(async () => {
    isOver = true;
    await Promise.all(connections.map((connection) => connection.close()));
  });
  const subscribed = async () => (await observer.show(queue)).consumers;
  await observer.admin.configure(queue);
  for (const [protocol, count] of Object.entries(counts)) {
    for (const _ of numbers(count / 500)) {
      await Promise.all(numbers(500).map(() => join(protocol)));
      await eventually(async () => (await subscribed()) === clients.length, 60_000, 200);
    }
  }

  const [startMs, cpuBefore] = [performance.now(), cpuMicroseconds([survivor.launched.pid])];
  await doomed.launched.kill();
  await eventually(async () => (await subscribed()) < total);
  await eventually(async () => (await subscribed()) === total, 300_000, 1000);
  print({
    "ms until all were back": Math.round(performance.now() - startMs),
    "processor ms of the connection manager": (cpuMicroseconds([survivor.launched.pid]) - cpuBefore) / 1000,
    "attempts over STOMP and AMQP": attempts,
  });
  await Promise.all(clients.map(() => observer.send(queue, "One for each.")));
  const waiting = new Set(clients);
  await eventually(() => {
    for (const client of waiting) if (client.hasMessage()) waiting.delete(client);
    return waiting.size === 0;
  });
  await watching.verify();
});
