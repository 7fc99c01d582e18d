// One release, through its whole life, with an app outside the pods that sends numbered messages throughout.

import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { request } from "node:https";
import { setTimeout as sleep } from "node:timers/promises";
import { connect as connectTls } from "node:tls";
import rhea from "rhea";
import { afterAll, beforeAll, beforeEach, expect, onTestFailed, test } from "vitest";
import type { Connection } from "../../client/index.js";
import { parseEndpoint } from "../../lib/config/endpoint.js";
import { eventually, whenWhole } from "../../scripts/launch.js";
import { browsed, sendAll } from "../conformance/kit.js";
import { numbers } from "../support/broker.js";
import { primaryOf } from "../support/cluster.js";
import { whenEmpty, whenIn } from "../support/connectors.js";
import { allOf } from "../support/pipeline.js";
import { connectStomp } from "../support/stomp.js";
import { numberedSender, Tally } from "../support/tally.js";
import { chart, Release, succeed } from "./release.js";

const release = new Release();
const password = randomBytes(12).toString("hex");
const rights = { send: ["queue:*"], consume: ["queue:*"] };
const values = {
  queues: { plain: {}, spread: { members: 3 }, kept: { members: 3, producerThreshold: 10 } },
  routes: { onward: { from: "queue:inbound", to: ["queue:routed"] } },
  issuers: { cluster: { kubernetes: true } },
  users: {
    shop: { password: { env: "SHOP" }, rights },
    robot: { token: { issuer: "cluster", subject: `system:serviceaccount:${release.namespace}:default` }, rights },
  },
  passwordSecrets: ["passwords"],
};
const changed = { podAnnotations: { round: "2" } };
const upgraded = {
  ...values,
  queues: { ...values.queues, added: {} },
  shard: changed,
  connectionManager: changed,
  connector: changed,
};

let admin: Connection;
let routedCount = 0;
let load: Awaited<ReturnType<typeof startLoad>>;

async function startLoad() {
  const app = await release.connect({ user: "shop", password });
  let [running, longestMs] = [true, 0];
  const tallies = ["plain", "spread"].map((queue) => ({ queue, tally: new Tally() }));
  const senders = [];
  for (const { queue, tally } of tallies) {
    void tally.drain(await app.consume(queue));
    const send = numberedSender(app, "app", [tally]);
    senders.push(
      (async () => {
        for (let turn = 0; running; await sleep(20)) {
          const startMs = performance.now();
          await Promise.all(numbers(3).map(() => send(queue, `g${++turn % 20}`, { group: `g${turn % 20}` }, 200)));
          longestMs = Math.max(longestMs, performance.now() - startMs);
        }
      })(),
    );
  }
  const goesOn = async () => {
    const targets = tallies.map(({ tally }) => tally.confirmed.size + 100);
    await eventually(() =>
      tallies.every(({ tally }, index) => tally.acked.size > targets[index] || tally.faults.length > 0),
    );
    for (const { tally } of tallies) expect(tally.faults).toEqual([]);
  };
  return {
    /** Gives the longest wait for a confirm, from the start of the action until the cluster is whole again. */
    async through(what: string, action: () => Promise<unknown>) {
      await goesOn();
      longestMs = 0;
      await action();
      await goesOn();
      await release.whenReady();
      await whenWhole(admin);
      console.log(`${what}: the longest pause was ${Math.round(longestMs)} ms`);
      return longestMs;
    },
    async finish() {
      running = false;
      await Promise.all(senders);
      await eventually(() => tallies.every(({ tally }) => tally.settled));
      for (const { tally } of tallies) tally.verify();
      console.log(
        `${tallies.map(({ tally }) => tally.confirmed.size).join(" and ")} messages were confirmed, and each was consumed`,
      );
      await app.close();
    },
  };
}

const uidsOf = async (component: string) => (await release.pods(component)).map(({ metadata }) => metadata.uid);

/** Sends to the route throughout the action. All that it was ever sent must then have arrived, once and in order. */
async function routeThrough(action?: () => Promise<unknown>) {
  let isOver = false;
  const sendSome = () =>
    sendAll(
      admin,
      "inbound",
      numbers(10).map(() => routedCount++),
    );
  const sending = (async () => {
    for (; !isOver; await sleep(50)) await sendSome();
  })();
  await Promise.all([sending, Promise.resolve(action?.()).finally(() => (isOver = true))]);
  await sendSome();
  await eventually(async () => (await admin.show("routed")).ready >= routedCount, 120_000, 200);
  await whenEmpty(admin, "inbound");
  expect(await browsed(admin, "routed")).toEqual(numbers(routedCount));
}

beforeAll(() => release.create());
beforeEach(() => onTestFailed(() => release.describeFailure()));
afterAll(async () => {
  void admin?.close();
  await release.delete();
});

test("one install gives a cluster that passes its own test, and lets in only those who log in", async () => {
  await release.kubectl("create", "secret", "generic", "passwords", `--from-literal=SHOP=${password}`);
  expect(await release.deploy("install", values)).toContain(`${release.host}:7600`);
  expect(await release.helm("test", "relais", "--logs")).toContain("60 messages were sent and received");
  admin = await release.connect();
  await expect(release.connect({})).rejects.toMatchObject({ code: "UNAUTHENTICATED" });
  const tokenFor = (audience: string) => release.kubectl("create", "token", "default", "--audience", audience);
  await expect(release.connect({ token: await tokenFor("other") })).rejects.toThrow(/"aud" claim/);
  const robot = await release.connect({ token: await tokenFor("relais") });
  await sendAll(robot, "kept", numbers(300));
  await expect(robot.status()).rejects.toMatchObject({ code: "PERMISSION_DENIED" });
  await robot.close();
  load = await startLoad();
});

test("a message goes in by REST, out and in by STOMP, and out by AMQP, all with TLS and a login", async () => {
  const tls = { ca: await release.secret("relais-tls", "ca.crt"), servername: release.host };
  const reach = async (port: number) => ({ ...parseEndpoint(await release.addressOf(port)), ...tls });
  const posting = request({
    ...(await reach(7680)),
    method: "POST",
    path: "/v1/queues/in/messages",
    auth: `shop:${password}`,
  });
  await Promise.all(["in", "out"].map((queue) => admin.admin.configure(queue)));
  const [response] = await once(posting.setHeader("content-type", "text/plain").end("hello"), "response");
  expect(response.resume().statusCode).toBeLessThan(300);
  const stomp = await connectStomp({}, { login: "shop", passcode: password }, connectTls(await reach(61613)));
  await stomp.ask("SUBSCRIBE", { id: 1, destination: "/queue/in" });
  await stomp.ask("SEND", { destination: "/queue/out" }, (await stomp.next()).body);
  const amqp = rhea.connect({ ...(await reach(5672)), transport: "tls", username: "shop", password, reconnect: false });
  const [{ message }] = await once(amqp.open_receiver("out"), "message");
  amqp.close();
  expect(message.body).toBe("hello");
});

test.each([[], ["--grace-period=0", "--force"]])("the primary's pod is deleted %s", async (...flags) => {
  await load.through(`deleting a primary ${flags}`, async () =>
    release.kubectl("delete", "pod", await primaryOf(admin, "plain"), ...flags),
  );
});

test.each([[], ["--grace-period=0", "--force"]])(
  "a route moves each message once while its owner's pod is deleted %s",
  async (...flags) => {
    await routeThrough(async () => {
      const { owner } = await whenIn(admin, "onward", "running");
      await release.kubectl("delete", "pod", owner, ...flags);
      await eventually(async () => (await whenIn(admin, "onward", "running")).owner !== owner, 120_000, 200);
      await release.whenReady();
    });
  },
);

test("a pod of etcd and one of NATS are deleted", async () => {
  await load.through("deleting etcd and NATS pods", () =>
    release.kubectl("delete", "pod", "relais-etcd-0", "relais-nats-0"),
  );
});

test("an upgrade and its rollback replace the broker's pods and follow the values, and leave etcd alone", async () => {
  const steps = {
    upgrade: () => release.deploy("upgrade", { ...upgraded, users: { shop: values.users.shop } }),
    rollback: () => release.helm("rollback", "relais", "--wait", "--timeout", "10m"),
  };
  const [etcd, token] = [
    await uidsOf("etcd"),
    await release.kubectl("create", "token", "default", "--audience", "relais"),
  ];
  for (const [name, step] of Object.entries(steps)) {
    const before = (await Promise.all(["shard", "connection-manager", "connector"].map(uidsOf))).flat();
    const pauseMs = await load.through(name, step);
    // It is a measure of speed, so it counts only where someone asks for that.
    expect(pauseMs).toBeLessThan(Number(process.env.RELAIS_K8S_PAUSE_MS_MAX ?? Infinity));
    expect((await release.pods()).filter(({ metadata }) => before.includes(metadata.uid))).toEqual([]);
    expect(await admin.show("added")).toMatchObject({ ready: 0 });
    const login = await release.connect({ token }).then(
      (robot) => robot.close(),
      ({ code }) => code,
    );
    expect(login).toBe(name === "upgrade" ? "UNAUTHENTICATED" : undefined);
  }
  expect(await uidsOf("etcd")).toEqual(etcd);
});

test("three pods become four, and three again after a drain", async () => {
  await load.through("scaling up", async () => {
    await release.deploy("upgrade", { ...values, shard: { replicas: 4 } });
    await whenWhole(admin, 4);
  });
  await load.through("scaling down", () => release.deploy("upgrade", values));
  const { pods, shards } = await admin.status();
  expect(pods.map(({ name }) => name)).toEqual(["relais-shard-0", "relais-shard-1", "relais-shard-2"]);
  expect(shards.flatMap(({ replicas }) => replicas)).not.toContain("relais-shard-3");
});

test("a pod is deleted with its volume", async () => {
  await load.through("losing a volume", async () => {
    await release.kubectl("delete", "pvc", "data-relais-shard-1", "--wait=false");
    await release.kubectl("delete", "pod", "relais-shard-1");
  });
});

test("renewed certificates are picked up by every pod without a restart", async () => {
  const before = (await release.pods()).map(({ metadata }) => metadata.uid);
  const logged = async (component: string, container: string, text: string) => {
    for (const { metadata } of await release.pods(component))
      await eventually(
        async () => (await release.kubectl("logs", metadata.name, "--container", container)).includes(text),
        300_000,
        1000,
      );
  };
  await load.through("renewing certificates", async () => {
    // The job issues anew whatever is missing.
    await release.kubectl("delete", "secret", "relais-peer-tls");
    await release.deploy("upgrade", { ...values, tls: { extraHosts: ["broker.example.com"] } });
    await logged("shard", "relais", "renewed files are in use");
    await logged("connection-manager", "relais", '"/etc/relais/tls/tls.crt"');
    await logged("connector", "relais", "renewed files are in use");
    await logged("nats", "nats", "Reloaded server configuration");
  });
  await (
    await release.connect({
      user: "shop",
      password,
      tls: { ca: await release.secret("relais-tls", "ca.crt"), servername: "broker.example.com" },
    })
  ).close();
  expect((await release.pods()).map(({ metadata }) => metadata.uid)).toEqual(before);
  await load.finish();
});

test("all messages are there after every pod is killed at once, and after every pod is stopped at once", async () => {
  for (const flags of [["--grace-period=0", "--force"], []]) {
    await release.kubectl("delete", "pods", "--selector", "app.kubernetes.io/name=relais", ...flags);
    await release.whenReady();
    await whenWhole(admin, 4);
    expect(await allOf(admin, "kept")).toEqual(numbers(300));
  }
});

test("and after an uninstall and a reinstall, between which applying the rendered chart twice changes nothing", async () => {
  await admin.close();
  const adminPassword = await release.secret("relais-admin", "password");
  await release.helm("uninstall", "relais", "--wait", "--timeout", "10m");
  await eventually(async () => (await release.pods()).length === 0, 400_000, 1000);
  const render = () => release.helm("template", "relais", chart, ...release.valuesFlags(values));
  await release.apply(await render());
  await release.kubectl("wait", "jobs", "--all", "--for=condition=Complete", "--timeout=10m");
  const generations = () =>
    release.kubectl(
      "get",
      "deployments,statefulsets,jobs,poddisruptionbudgets,networkpolicies",
      "--output",
      "jsonpath={.items[*].metadata.generation}",
    );
  const versions = () =>
    release.kubectl(
      "get",
      "secrets,configmaps,services,roles",
      "--output",
      "jsonpath={.items[*].metadata.resourceVersion}",
    );
  const before = [await generations(), await versions()];
  expect(await release.apply(await render())).not.toContain("created");
  expect([await generations(), await versions()]).toEqual(before);
  await succeed(
    ["kubectl", "--namespace", release.namespace, "delete", "--filename", "-", "--cascade=foreground"],
    await render(),
  );

  await release.deploy("install", values);
  expect(await release.secret("relais-admin", "password")).toBe(adminPassword);
  admin = await eventually(() => release.connect());
  expect(await allOf(admin, "kept")).toEqual(numbers(300));
  await routeThrough();
});
