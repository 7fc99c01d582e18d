import { spawn } from "node:child_process";
import { once } from "node:events";
import { beforeAll, expect, test } from "vitest";
import { eventually, whenWhole } from "../../scripts/launch.js";
import { openPage } from "../console/browser.js";
import { bodiesOf, connectTo, freshName, numbers, take } from "../support/broker.js";
import { primaryOf, startCluster } from "../support/cluster.js";
import { pythonWith, run } from "./toolchains.js";

let cluster: Awaited<ReturnType<typeof startCluster>>;
let python: string;
beforeAll(async () => {
  [cluster, python] = await Promise.all([startCluster(), pythonWith("test/interop/requirements.txt")]);
});

const manager = () => cluster.named("connection-manager-0");
const command = (story: string, name: string) => ["test/interop/stomp_client.py", manager().stomp, story, name];
const tell = async (story: string, name = freshName()) => JSON.parse(await run(python, command(story, name)));
const isEmpty = { ready: 0, inFlight: 0 };

async function withoutPrimary(name: string, action: () => Promise<unknown>) {
  const observer = await connectTo(cluster);
  const primary = await primaryOf(observer, name);
  await cluster.end(primary);
  await action();
  expect(await observer.show(name)).toMatchObject(isEmpty);
  await cluster.restart(primary);
  await whenWhole(observer);
}

test("stomp.py speaks each version", async () => {
  expect(await tell("versions")).toEqual(numbers(3).map(() => ["größe", "7", "true"]));
});

test("stomp.py acknowledges in a transaction", async () => {
  const [name, native] = [freshName(), await connectTo(cluster)];
  expect(await tell("transaction", name)).toEqual(["true"]);
  expect([await native.show(name), await native.show(`${name}.out`)]).toMatchObject([isEmpty, { ready: 1 }]);
  expect(bodiesOf(await take(await native.consume(`${name}.out`), 1))).toEqual(["commit"]);
});

test("stomp.py resumes a durable subscription", async () => {
  expect(await tell("durable")).toEqual([["missed", true]]);
});

test("stomp.py does not notice the death of its queue's primary", async () => {
  const name = freshName();
  const child = spawn(python, command("steady", name), { stdio: ["pipe", "pipe", "inherit"] });
  const closed = once(child, "close");
  let output = "";
  child.stdout.on("data", (text) => {
    output += text;
  });
  await eventually(() => output !== "");
  await withoutPrimary(name, async () => {
    child.stdin.end("killed\n");
    expect([await closed, output]).toEqual([[0, null], "flowing\n[0]\n"]);
  });
});

test("@stomp/stompjs in Chromium exchanges text and bytes, and does not notice a primary's death", async () => {
  const [name, { http }] = [freshName(), manager()];
  const page = await openPage(`http://${http}/healthz`, { bypassCSP: true });
  await page.addScriptTag({ path: "node_modules/@stomp/stompjs/bundles/stomp.umd.js" });
  await page.evaluate(`(async () => {
    const client = new StompJs.Client({ brokerURL: "ws://${http}/stomp", heartbeatIncoming: 1000, heartbeatOutgoing: 1000 });
    const destination = "/queue/${name}";
    Object.assign(window, { got: [], faults: [] });
    client.onStompError = client.onWebSocketClose = (event) => faults.push(event.body ?? event.type);
    await new Promise((onConnect) => Object.assign(client, { onConnect }).activate());
    client.subscribe(destination, (message) => got.push(message), { ack: "client" });
    let serial = 0;
    const confirmed = (act) => new Promise((resolve) => {
      const receipt = String(++serial);
      client.watchForReceipt(receipt, resolve);
      act({ receipt });
    });
    window.send = (content) => confirmed((headers) => client.publish({ destination, headers, ...content }));
    window.ackAll = () => confirmed((headers) => got.at(-1).ack(headers));
  })()`);
  const sendTexts = (from: number) =>
    page.evaluate(
      `Promise.all(Array.from({ length: 100 }, (_, index) => send({ body: "é" + (${from} + index) }))).then(() => {})`,
    );
  const received = (count: number) => eventually(async () => (await page.evaluate("got.length")) === count);
  await page.evaluate("send({ binaryBody: new Uint8Array([0, 255, 10]) }).then(() => {})");
  await sendTexts(0);
  await received(101);
  await withoutPrimary(name, async () => {
    await sendTexts(100);
    await received(201);
    await page.evaluate("ackAll().then(() => {})");
  });
  expect(await page.evaluate("[faults, Array.from(got[0].binaryBody), got.slice(1).map(({ body }) => body)]")).toEqual([
    [],
    [0, 255, 10],
    numbers(200).map((number) => `é${number}`),
  ]);
});
