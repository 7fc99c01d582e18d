// Another Relais stands in for the far broker here. test/interop has ActiveMQ.

import { once } from "node:events";
import { readFileSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { type Frame, FrameReader } from "../../lib/stomp/frame-reader.js";
import { encodeFrame } from "../../lib/stomp/frame-writer.js";
import { issueInto } from "../../lib/tls/certificate-folder.js";
import { eventually } from "../../scripts/launch.js";
import { type Broker, startBroker } from "../../server/index.js";
import { bridge, whenHolding } from "../support/bridges.js";
import { bodiesOf, connectTo, freshName, numbers, useBroker } from "../support/broker.js";
import { contentOf, declare, statusOf, whenEmpty, whenIn } from "../support/connectors.js";
import { scratch } from "../support/scratch.js";

process.env.FAR_PASSWORD = "größe";
const home = useBroker();
const login = { user: "bridge", password: "größe" };
let [far, authority] = [undefined as Broker, ""];

beforeAll(async () => {
  const tls = await issueInto(scratch(), "server", ["127.0.0.1"]);
  authority = join(tls, "ca.crt");
  const config = { users: { bridge: { password: login.password, rights: { administer: [">"] } } } };
  far = await startBroker({ tls, config, amqp: "127.0.0.1:0", stomp: "127.0.0.1:0", logLevel: "silent" });
});
afterAll(() => far.close());

const connectFar = () => connectTo(far, { ...login, tls: { ca: readFileSync(authority, "utf8") } });

describe.each(["amqp", "stomp"])("%s over TLS", (type) => {
  const settingsFor = (remote: string) => ({
    ...{ type, remote, url: `${type}s://${far[type]}`, tls: { ca: { file: authority } } },
    ...{ user: login.user, password: { env: "FAR_PASSWORD" } },
  });

  test("a full far side holds messages back, and one at a time they stay in order", async () => {
    const [app, there, name] = [await connectTo(home), await connectFar(), freshName()];
    await there.admin.configure(name, { limits: { messages: 5 } });
    await Promise.all(numbers(20).map((n) => app.send(name, `${n}`)));
    await declare(app, "connectors", { [name]: { ...settingsFor(`queue:${name}`), from: name, concurrency: 1 } });
    expect((await whenIn(app, name, "failing")).fault).toMatch(/far side says/);
    await there.admin.configure(name, { limits: { messages: 100 } });
    expect(bodiesOf(await whenHolding(there, name, 20))).toEqual(numbers(20).map(String));
  });

  test("a message that the far side refuses goes to the fault queue", async () => {
    const [app, there, name] = [await connectTo(home), await connectFar(), freshName()];
    // The prefix that disarms these names makes the headers too large there.
    const properties = Object.fromEntries(numbers(2500).map((n) => [`JMS${n}`, "v"]));
    await Promise.all([app.send(name, "a"), app.send(name, "bad", { properties }), app.send(name, "b")]);
    await bridge(app, name, { ...settingsFor(`queue:${name}`), from: name });
    await whenEmpty(app, name);
    expect(bodiesOf(await whenHolding(there, name, 2))).toEqual(["a", "b"]);
    const [fault] = await whenHolding(app, `${name}.fault`, 1);
    expect([fault.body, fault.properties.relais_cause]).toEqual(["bad", expect.stringMatching(/headers/)]);
  });

  test("what comes in and cannot be stored is kept as it came, and large messages cross", async () => {
    const [app, there, name] = [await connectTo(home), await connectFar(), freshName()];
    // The trail makes these headers too large here.
    await there.send(name, "bad", { properties: { padding: "x".repeat(65_440) } });
    for (const _ of numbers(4)) await there.send(name, new Uint8Array(12 << 20));
    await bridge(app, name, { ...settingsFor(`queue:${name}`), to: name });
    await whenEmpty(there, name);
    expect(await app.show(name)).toMatchObject({ ready: 4 });
    const [kept] = await whenHolding(app, `${name}.fault`, 1);
    expect(Buffer.from(kept.body as Uint8Array).toString()).toMatch(/x{65440}.*bad/s);
  });

  test("a certificate that is not trusted is refused", async () => {
    const [app, name] = [await connectTo(home), freshName()];
    await declare(app, "connectors", { [name]: { ...settingsFor("queue:q"), tls: undefined, from: name } });
    await eventually(async () => /certificate/.test((await statusOf(app, name)).fault));
  });
});

/** A STOMP server that gives each frame after the CONNECT to the test. */
async function stompServerThat(answer: (frame: Frame, reply: (...frame: [string, object?, Buffer?]) => void) => void) {
  const server = createServer((socket) => {
    const reader = new FrameReader();
    socket.on("error", () => {});
    socket.on("data", (bytes) => {
      reader.push(bytes);
      for (let frame = reader.next(); frame; frame = reader.next()) {
        const receipt = { "receipt-id": frame.headers.get("receipt") };
        const reply = (command: string, headers = {}, body?: Buffer) =>
          socket.write(encodeFrame("1.2", command, Object.entries({ ...receipt, ...headers }), body));
        if (frame.command === "CONNECT") reply("CONNECTED", { version: "1.2" });
        else answer(frame, reply);
      }
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  return { type: "stomp", url: `stomp://127.0.0.1:${(server.address() as AddressInfo).port}`, remote: "queue:q" };
}

test("a far side that refuses every message without a cause costs none", async () => {
  const [app, name] = [await connectTo(home), freshName()];
  let connections = 0;
  const settings = await stompServerThat(({ command }, reply) => {
    if (command === "BEGIN") connections++;
    reply(command === "SEND" ? "ERROR" : "RECEIPT", { message: "no" });
  });
  await app.send(name, "stays");
  await declare(app, "connectors", { [name]: { ...settings, from: name } });
  await eventually(() => connections > 3);
  await app.admin.stopConnector(name, { sending: true });
  expect(bodiesOf(await whenHolding(app, name, 1))).toEqual(["stays"]);
});

test("an incoming message above 16 MiB is kept in parts before it is acknowledged", async () => {
  const [app, name, body] = [await connectTo(home), freshName(), Buffer.alloc(17 << 20, "abc")];
  let isAcknowledged = false;
  const settings = await stompServerThat(({ command }, reply) => {
    if (command === "ACK") isAcknowledged = true;
    else reply("RECEIPT");
    if (command === "SUBSCRIBE") reply("MESSAGE", { ack: "1" }, body);
  });
  await bridge(app, name, { ...settings, to: name });
  await eventually(() => isAcknowledged);
  const parts = await contentOf(app, `${name}.fault`);
  expect(parts.map(({ properties }) => `${properties.relais_part}/${properties.relais_parts}`)).toEqual(["1/2", "2/2"]);
  const whole = Buffer.concat(bodiesOf(parts) as Uint8Array[]);
  expect(whole.subarray(-body.length - 1, -1).equals(body)).toBe(true);
});

test.each([
  [{ type: "stomp", url: "stomp://h", remote: "queue:a,queue://b" }, /without ","/],
  [{ type: "amqp", url: "amqp://h", remote: "topic:a.>" }, /wildcards/],
  [{ type: "amqp", url: "amqp://h", remote: "queue:a", tls: { servername: "h" } }, /amqps:/],
  [{ type: "amqp", url: "stomp://h", remote: "queue:a" }, /amqp:/],
  [{ type: "nats", servers: ["h:1"], remote: "a b" }, /subject/],
  [{ type: "jetstream", servers: ["h:1"] }, /needs remote/],
])("the settings %j are refused", async (settings, cause) => {
  const { admin } = await connectTo(home);
  await expect(admin.apply({ connectors: { bad: { from: "q", ...settings } } }, { dryRun: true })).rejects.toThrow(
    cause,
  );
});
