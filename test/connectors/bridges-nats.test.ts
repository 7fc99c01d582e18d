import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { jetstream, jetstreamManager } from "@nats-io/jetstream";
import { connect, headers } from "@nats-io/transport-node";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { eventually, Launched } from "../../scripts/launch.js";
import { requireProgram } from "../../services/cli/find-program.js";
import { freeAddress } from "../../services/cli/free-ports.js";
import { bridge, testBridge, thereAndBack, whenHolding } from "../support/bridges.js";
import { bodiesOf, connectTo, freshName, numbers, useBroker } from "../support/broker.js";
import { declare, statusOf, whenEmpty, whenIn } from "../support/connectors.js";
import { scratch } from "../support/scratch.js";

process.env.FAR_PASSWORD = "größe";
const home = useBroker();
const config = join(scratch(), "nats.conf");
let [address, server] = ["", undefined as Launched];

async function start() {
  server = new Launched([requireProgram("nats-server"), "--config", config]);
  await eventually(() => server.output.includes("Server is ready"));
}

beforeAll(async () => {
  address = await freeAddress();
  const users = [{ user: "bridge", password: "größe", permissions: { publish: { deny: ["secret.>"] } } }];
  const jetstream = { store_dir: scratch() };
  writeFileSync(config, JSON.stringify({ listen: address, jetstream, authorization: { users } }, null, 1));
  await start();
});

async function natsClient() {
  const nats = await connect({ servers: address, user: "bridge", pass: "größe" });
  onTestFinished(() => nats.close());
  return nats;
}

const login = { user: "bridge", password: { env: "FAR_PASSWORD" } };
const settingsOf = (type: string, remote: string) => ({ type, servers: [address], remote, ...login });
const control = { start, stop: () => server.kill(), signal: (signal) => void server.child.kill(signal) };

async function streamFor(name: string, limits = {}) {
  const { streams } = await jetstreamManager(await natsClient());
  await streams.add({ name, subjects: [name], ...limits });
  return settingsOf("jetstream", name);
}

describe("nats", () => {
  const far = { ...control, isFleeting: true, settingsFor: async (name) => settingsOf("nats", name) };
  testBridge(home, far);

  test("plain NATS apps see text and headers, and what cannot be read is kept", async () => {
    const [app, nats, name] = [await connectTo(home), await natsClient(), freshName()];
    const subscription = nats.subscribe(`${name}.out`, { max: 1 });
    await nats.flush();
    await bridge(app, `${name}-out`, { ...settingsOf("nats", `${name}.out`), from: `${name}.out` });
    await app.send(`${name}.out`, "größe", { properties: { region: "eu", "Nats-Rollup": "all" } });
    for await (const seen of subscription)
      expect([seen.string(), seen.headers.get("region"), seen.headers.has("Nats-Rollup")]).toEqual([
        "größe",
        "eu",
        false,
      ]);

    await bridge(app, name, { ...settingsOf("nats", `${name}.*`), to: name });
    for (const [header, value] of [
      ["relais-priority", "high"],
      ["Content-Type", "text/plain"],
      ["region", "eu"],
    ]) {
      const given = headers();
      given.set(header, value);
      nats.publish(`${name}.in`, "A", { headers: given });
    }
    const [text, bytes] = await whenHolding(app, name, 2);
    expect([text.body, bytes.body]).toEqual(["A", new Uint8Array([65])]);
    expect(bytes.properties).toEqual({ region: "eu", relais_subject: `${name}.in` });
    const [kept] = await whenHolding(app, `${name}.fault`, 1);
    expect(Buffer.from(kept.body as Uint8Array).toString()).toBe("NATS/1.0\r\nrelais-priority: high\r\n\r\nA");
  });

  test("what the server forbids is not acknowledged", async () => {
    const [app, name] = [await connectTo(home), freshName()];
    await app.send(name, "stays");
    await declare(app, "connectors", { [name]: { ...settingsOf("nats", "secret.plans"), from: name } });
    expect((await whenIn(app, name, "failing")).fault).toMatch(/Permissions Violation/);
    await app.admin.stopConnector(name, { sending: true });
    expect(bodiesOf(await whenHolding(app, name, 1))).toEqual(["stays"]);
  });

  test("what a full queue has not taken is in the fault queue after a stop", async () => {
    const app = await connectTo(home);
    const name = await thereAndBack(app, far);
    await app.admin.configure(`${name}.back`, { limits: { messages: 1 } });
    await Promise.all(numbers(4).map((n) => app.send(name, n)));
    await whenEmpty(app, name);
    await whenIn(app, `${name}-in`, "failing");
    await app.admin.stopConnector(`${name}-in`, { sending: true });
    expect(bodiesOf(await whenHolding(app, `${name}-in.fault`, 3))).toEqual([1, 2, 3]);
  });

  test("messages wait here while the server is down", async () => {
    const app = await connectTo(home);
    const name = await thereAndBack(app, far);
    await server.kill();
    await Promise.all(numbers(50).map((n) => app.send(name, n)));
    await whenIn(app, `${name}-out`, "failing");
    await app.admin.stopConnector(`${name}-out`, { sending: true });
    await start();
    await whenIn(app, `${name}-in`, "running");
    await app.admin.startConnector(`${name}-out`, { sending: true });
    expect(bodiesOf(await whenHolding(app, `${name}.back`, 50))).toEqual(numbers(50));
  });
});

describe("jetstream", () => {
  testBridge(home, { ...control, isExactlyOnce: true, settingsFor: (name) => streamFor(name) });

  test("a full stream holds messages back, but not one that could never fit", async () => {
    const [app, name] = [await connectTo(home), freshName()];
    const settings = await streamFor(name, { discard: "new", max_msgs: 2, max_bytes: 10_000 });
    await bridge(app, name, { ...settings, from: name });
    for (const body of ["x".repeat(20_000), "a", "b", "c"]) await app.send(name, body);
    await eventually(async () => /maximum messages/.test((await statusOf(app, name)).fault));
    const nats = await natsClient();
    await (await jetstreamManager(nats)).streams.purge(name);
    await whenEmpty(app, name);
    expect(await (await (await jetstream(nats).consumers.get(name)).next()).string()).toBe("c");
    expect(await whenHolding(app, `${name}.fault`, 1)).toHaveLength(1);
  });
});
