import { once } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import rhea from "rhea";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { parseEndpoint } from "../../lib/config/endpoint.js";
import { packageRoot } from "../../lib/config/package-root.js";
import { eventually, Launched } from "../../scripts/launch.js";
import { freeAddress } from "../../services/cli/free-ports.js";
import { bridge, testBridge, whenHolding } from "../support/bridges.js";
import { bodiesOf, connectTo, freshName, numbers, useBroker } from "../support/broker.js";
import { declare, linkTo, statusOf, whenEmpty, whenIn } from "../support/connectors.js";
import { scratch } from "../support/scratch.js";
import { run } from "./toolchains.js";

process.env.FAR_PASSWORD = "gruen";
const home = useBroker();
const [folder, data] = [join(packageRoot, "test/interop/activemq"), scratch()];
const addresses = { amqp: "", stomp: "", jms: "" };
let [classPath, activeMq] = ["", undefined as Launched];

async function start() {
  const program = ["java", "-XX:TieredStopAtLevel=1", "-cp", classPath, join(folder, "FarBroker.java")];
  activeMq = new Launched([...program, data, addresses.amqp, addresses.stomp, addresses.jms]);
  await eventually(() => !activeMq.running || /^ready$/m.test(activeMq.output));
  expect(activeMq.running, activeMq.output).toBe(true);
}

beforeAll(async () => {
  const list = join(scratch(), "class-path");
  await run(
    "mvn",
    ["--quiet", "org.apache.maven.plugins:maven-dependency-plugin:2.8:build-classpath", `-Dmdep.outputFile=${list}`],
    { cwd: folder },
  );
  classPath = readFileSync(list, "utf8");
  Object.assign(addresses, { amqp: await freeAddress(), stomp: await freeAddress(), jms: await freeAddress() });
  await start();
});

const settingsOf = (type: string, remote: string) => ({
  ...{ type, remote, url: `${type}://${addresses[type]}` },
  ...{ user: "bridge", password: { env: "FAR_PASSWORD" } },
});

function rheaClient() {
  const options = { ...parseEndpoint(addresses.jms), username: "bridge", password: "gruen", reconnect: false };
  const connection = rhea.create_container().connect(options);
  onTestFinished(() => void connection.on("disconnected", () => {}).close());
  return connection;
}

describe.each(["amqp", "stomp"])("%s with ActiveMQ", (type) => {
  testBridge(home, {
    ...{ start, stop: () => activeMq.kill(), signal: (signal) => void activeMq.child.kill(signal) },
    settingsFor: async (name, kind = "queue") => settingsOf(type, `${kind}:${name}`),
  });

  test("another client of ActiveMQ gets and sends text as text, and bytes as bytes", async () => {
    const [app, name, other] = [await connectTo(home), freshName(), rheaClient()];
    await bridge(app, `${name}-out`, { ...settingsOf(type, `queue:${name}.out`), from: `${name}.out` });
    const receiver = other.open_receiver(`${name}.out`);
    for (const [body, seen] of [
      ["größe", "größe"],
      [new Uint8Array([65]), { content: Buffer.from("A") }],
    ]) {
      const [[{ message }]] = await Promise.all([
        once(receiver, "message"),
        app.send(`${name}.out`, body, { properties: { region: "eu" } }),
      ]);
      expect(message).toMatchObject({ body: seen, durable: true, application_properties: { region: "eu" } });
    }
    await bridge(app, name, { ...settingsOf(type, `queue:${name}`), to: name });
    const sender = other.open_sender(name);
    await once(sender, "sendable");
    for (const body of ["größe", rhea.message.data_section(Buffer.from("A"))]) sender.send({ body, subject: "order" });
    const back = await whenHolding(app, name, 2);
    expect(bodiesOf(back)).toEqual(["größe", new Uint8Array([65])]);
    expect(back[0].type).toBe("order");
  });

  test("a message whose acknowledgement was lost is not stored twice", async () => {
    const [app, name, link] = [await connectTo(home), freshName(), await linkTo(addresses[type])];
    const settings = settingsOf(type, `queue:${name}`);
    const uniqueIds = type === "amqp" || undefined;
    await bridge(app, `${name}-in`, { ...settings, url: `${type}://${link.address}`, to: `${name}.back`, uniqueIds });
    await bridge(app, `${name}-out`, { ...settings, from: name });
    link.muteClients();
    await app.send(name, "first");
    await whenHolding(app, `${name}.back`, 1);
    link.cut();
    await whenIn(app, `${name}-in`, "failing");
    await link.mend();
    await app.send(name, "second");
    await eventually(async () => (await statusOf(app, `${name}-in`)).counts.delivered === 3);
    expect(bodiesOf(await whenHolding(app, `${name}.back`, 2))).toEqual(["first", "second"]);
  });

  test("a full queue there costs no message", async () => {
    const [app, name] = [await connectTo(home), freshName()];
    const settings = { ...settingsOf(type, `queue:small.${name}`), concurrency: 1, timeout: "2s" };
    await Promise.all(numbers(12).map((n) => app.send(name, `${n}`.padEnd(10_000), { persistent: false })));
    await declare(app, "connectors", { [name]: { ...settings, from: name } });
    await eventually(async () => /memory|full/i.test((await statusOf(app, name)).fault));
    await bridge(app, `${name}-in`, { ...settings, to: `${name}.back` });
    await whenEmpty(app, name);
    expect(bodiesOf(await whenHolding(app, `${name}.back`, 12)).map(Number)).toEqual(numbers(12));
  });
});

test("a map that ActiveMQ gives a STOMP bridge without its body stays whole among its dead letters", async () => {
  const [app, name, other] = [await connectTo(home), freshName(), rheaClient()];
  await bridge(app, name, { ...settingsOf("stomp", `queue:${name}`), to: name });
  const sender = other.open_sender(name);
  await once(sender, "sendable");
  sender.send({
    durable: true,
    body: { region: "eu" },
    subject: name,
  });
  expect(bodiesOf(await whenHolding(app, name, 1))).toEqual([""]);
  const source = { address: "ActiveMQ.DLQ", filter: rhea.filter.selector(`JMSType = '${name}'`) };
  const [{ message }] = await once(other.open_receiver({ source }), "message");
  expect(message.body).toEqual({ region: "eu" });
});
