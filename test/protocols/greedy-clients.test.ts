import { expect, test } from "vitest";
import { KiB, MiB } from "../../lib/message/limits.js";
import { dialAmqp } from "../support/amqp.js";
import { numbers, useBroker } from "../support/broker.js";
import { queueWith, rawHttp } from "../support/http.js";
import { connectStomp } from "../support/stomp.js";

const broker = useBroker();
const posting = (path: string, body = "", more = "") =>
  `POST ${path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: ${body.length}\r\n${more}\r\n${body}`;
const statusesIn = (answer: string) => Array.from(answer.matchAll(/HTTP\/1\.1 (\d+)/g), ([, status]) => Number(status));

/** Resolves with the value once it has stopped changing. */
async function levelOf(read: () => number | Promise<number>) {
  for (let last = -1; ; await new Promise((resolve) => setTimeout(resolve, 400))) {
    const now = await read();
    if (now === last) return now;
    last = now;
  }
}

test("pipelined HTTP requests take effect in their order", async () => {
  const { path } = await queueWith(broker);
  const requests = [
    posting(`${path}/receive?wait=200ms`),
    posting(`${path}/messages`, "hello"),
    posting(`${path}/receive`, "", "Connection: close\r\n"),
  ];
  expect(statusesIn(await rawHttp(broker.http, requests.join("")).answer)).toEqual([204, 201, 200]);
});

test("past the limit of pipelined HTTP requests one is refused, and none behind it takes effect", async () => {
  const { path, settlesAt } = await queueWith(broker);
  const requests = posting(`${path}/receive?wait=500ms`) + posting(`${path}/messages`, "hello").repeat(300);
  expect(statusesIn(await rawHttp(broker.http, requests).answer)).toEqual([204, ...Array(256).fill(201), 429]);
  await settlesAt({ ready: 256 });
});

test("a STOMP client that does not read its receipts is not read either, until it does", async () => {
  const { name, native } = await queueWith(broker, [new Uint8Array(15 * MiB)]);
  const { name: marks, settlesAt: marksSettleAt } = await queueWith(broker);
  const stomp = await connectStomp(broker);
  stomp.socket.removeAllListeners("data").pause();
  // The large message fills what the system buffers.
  stomp.write("SUBSCRIBE", { id: 1, destination: name, ack: "client" });
  await expect.poll(() => stomp.socket.readableLength, { timeout: 30_000 }).toBeGreaterThan(0);
  for (const _ of numbers(20)) {
    stomp.socket.write("ACK\nid:none\nreceipt:1\n\n\0".repeat(10_000));
    stomp.write("SEND", { destination: marks });
  }
  expect(await levelOf(async () => (await native.show(marks)).ready)).toBeLessThan(12);
  stomp.socket.resume();
  await marksSettleAt({ ready: 20 });
});

test("a connection's later consumers have less on its way to them, and still get all", async () => {
  const { name, native, settlesAt } = await queueWith(broker);
  const [idle, large] = [await queueWith(broker), await queueWith(broker, [new Uint8Array(15 * MiB)])];
  const stomp = await connectStomp(broker);
  await Promise.all(numbers(32).map((id) => stomp.ask("SUBSCRIBE", { id, destination: idle.name })));
  stomp.socket.pause();
  stomp.write("SUBSCRIBE", { id: "large", destination: large.name });
  await large.settlesAt({ ready: 0, inFlight: 0 });
  stomp.write("SUBSCRIBE", { id: "late", destination: name });
  await settlesAt({ consumers: 1 });
  for (const _ of numbers(40)) await native.send(name, new Uint8Array(100 * KiB));
  expect((await native.show(name)).inFlight).toBeLessThan(3);
  stomp.socket.resume();
  await settlesAt({ ready: 0, inFlight: 0 });
});

test("unfinished browsers are limited, and one that is closed makes room", async () => {
  const { name } = await queueWith(broker, ["one"]);
  const peer = await dialAmqp(broker).begin();
  const browse = (handle: number) => peer.receiver(handle, name, { distributionMode: "copy" });
  for (const handle of numbers(256)) await browse(handle);
  await browse(256);
  expect((await peer.next("detach")).error.description).toContain("at most 256 unfinished browsers");
  peer.say({ type: "detach", handle: 0, closed: true });
  expect((await browse(0)).source).toBeDefined();
});
