// Runs the JUnit suite in java/, and does for it what takes a cluster's processes or the TypeScript client.
import { once } from "node:events";
import { cpSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { type AddressInfo, createConnection, createServer as createRelay, type Server } from "node:net";
import { join } from "node:path";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { type Connection, jms, StreamBody } from "../../client/index.js";
import { parseEndpoint } from "../../lib/config/endpoint.js";
import { issueInto } from "../../lib/tls/certificate-folder.js";
import { eventually, whenWhole } from "../../scripts/launch.js";
import { type Broker, startBroker } from "../../server/index.js";
import { sendOddMessage } from "../support/amqp.js";
import { connectTo, take } from "../support/broker.js";
import { cliFor } from "../support/cli.js";
import { type Cluster, primaryOf, startCluster } from "../support/cluster.js";
import { scratch } from "../support/scratch.js";
import { run } from "./toolchains.js";

const managers = ["connection-manager-0", "connection-manager-1"];
let cluster: Cluster;
let standalone: Broker;
let environment: Record<string, string>;
const urls = () => managers.map((name) => `amqp://${cluster.named(name).amqp}`);

async function startSecureCluster() {
  const folder = scratch();
  const [config, trusted, keys] = ["config.json", "trusted.p12", "keys.p12"].map((name) => join(folder, name));
  const truck = await issueInto(folder, "truck", []);
  const users = {
    shop: { password: "größe", rights: { send: ["queue:orders"], consume: ["queue:orders"] } },
    truck: { certificate: true, rights: { send: ["queue:secret"] } },
  };
  const queues = { orders: {}, secret: {} };
  writeFileSync(config, JSON.stringify({ users: { shop: users.shop }, queues }));
  const secure = await startCluster(["--secure", "--config", config]);
  // A local cluster takes no client certificates.
  const tls = join(secure.data, "tls/server");
  standalone = await startBroker({
    tls,
    clientCa: join(truck, "ca.crt"),
    config: { users, queues },
    logLevel: "silent",
  });
  const authority = join(tls, "ca.crt");
  await run("keytool", ["-importcert", "-noprompt", "-file", authority, "-keystore", trusted, "-storepass", "secret"]);
  const pair = ["-in", join(truck, "tls.crt"), "-inkey", join(truck, "tls.key")];
  await run("openssl", ["pkcs12", "-export", ...pair, "-out", keys, "-passout", "pass:secret"]);
  const store = (kind: string, path: string) => `transport.${kind}Location=${path}&transport.${kind}Password=secret`;
  return {
    RELAIS_SECURE_AMQP: `amqps://${secure.named(managers[0]).amqp}?${store("trustStore", trusted)}`,
    RELAIS_CERTIFIED_AMQP: `amqps://${standalone.amqp}?${store("trustStore", trusted)}&${store("keyStore", keys)}`,
  };
}

beforeAll(async () => {
  [cluster, environment] = await Promise.all([startCluster(), startSecureCluster()]);
});

afterAll(() => standalone.close());

async function listen(server: Server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return `127.0.0.1:${(server.address() as AddressInfo).port}`;
}

const actions: Record<string, (name: string, native: Connection) => Promise<unknown>> = {
  cluster: (name, { admin }) => admin.configure(name, { members: 3 }),
  limit: (name, { admin }) => admin.configure(name, { limits: { messages: 1 } }),
  "two-attempts": (name, { admin }) => admin.configure(name, { redelivery: { attempts: 2 } }),
  "await-empty": (name, native) =>
    eventually(async () => {
      const { ready, inFlight } = await native.show(name);
      return ready + inFlight === 0;
    }),

  async send(name, native) {
    const properties = {
      ...{ flag: true, tiny: jms.byte(-1), small: jms.short(-2), whole: 3, large: -(2n ** 63n) },
      ...{ single: jms.float(0.5), precise: jms.double(4), text: "größe 🚚" },
    };
    const headers = { replyTo: `topic:${name}.eu`, type: "type", correlationId: "correlation", ttlMs: 3_600_000 };
    await native.send(name, "text", { ...headers, properties });
    await native.send(name, { id: 1 });
    await native.send(name, new Uint8Array([255]), { contentType: "text/plain" });
    for (const body of [new Map([["small", jms.short(2)]]), new StreamBody([3n]), undefined])
      await native.send(name, body);
  },

  "send-odd": (name) => sendOddMessage(cluster, name),

  async echo(name, native) {
    const [request] = await take(await native.consume(name), 1);
    expect(request.properties).toMatchObject({ large: -(2n ** 63n), text: "größe 🚚" });
    await request.reply(request.body, { properties: request.typedProperties });
  },

  async jndi(name, { admin }) {
    const directory = {
      "jms/broker": { servers: cluster.servers, amqp: urls(), clientId: `a&b=c +é%20\${d} ${name}`, heartbeat: "10s" },
      "jms/orders": { destination: name },
      "größe =:#\\ 🚚": { destination: `topic:${name}.eu` },
    };
    await admin.apply({ directory });
    const file = join(scratch(), "jndi.properties");
    writeFileSync(file, (await cliFor(cluster)(["jndi"])).stdout);
    return file;
  },

  async "kill-primary"(name, native) {
    const primary = await primaryOf(native, name);
    await cluster.end(primary);
    await cluster.restart(primary);
    await whenWhole(native);
  },

  async "kill-managers"() {
    for (const manager of managers) {
      await cluster.end(manager);
      await cluster.restart(manager);
    }
  },

  async relay() {
    const relay = createRelay((client) => {
      relay.close();
      const broker = createConnection(parseEndpoint(cluster.named(managers[0]).amqp));
      const dispositionStart = Buffer.from([0, 0x53, 0x15]);
      broker.on("data", (bytes) => (bytes.includes(dispositionStart) ? broker.destroy() : client.write(bytes)));
      broker.on("error", () => {}).on("close", () => client.destroy());
      client.on("error", () => {}).pipe(broker);
    });
    return `amqp://${await listen(relay.unref())}`;
  },
};

test.each([
  ["jakarta.jms", "2.7.0"],
  ["javax.jms", "1.13.0"],
])("the JMS suite passes on %s with Qpid JMS %s", async (api, version) => {
  const native = await connectTo(cluster);
  const control = createServer(({ url = "" }, response) => {
    const [, action, name] = url.split("/");
    actions[action](name, native).then(
      (result) => response.end(String(result)),
      (error) => response.writeHead(500).end(error.stack),
    );
  });
  onTestFinished(() => void control.close());
  const project = scratch();
  cpSync("test/interop/java", project, { recursive: true });
  const sources = join(project, "src/test/java/relais");
  for (const file of readdirSync(sources).map((name) => join(sources, name)))
    writeFileSync(file, readFileSync(file, "utf8").replaceAll("jakarta.jms", api));

  const env = { ...environment, RELAIS_AMQP: urls().join(","), RELAIS_CONTROL: `http://${await listen(control)}` };
  const output = await run("mvn", ["--batch-mode", "--no-transfer-progress", `-Dqpid.version=${version}`, "test"], {
    cwd: project,
    env,
  });
  expect(output).toMatch(/Tests run: [1-9]\d+, Failures: 0, Errors: 0, Skipped: 0\n/);
});
