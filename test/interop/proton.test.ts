import { spawn } from "node:child_process";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { beforeAll, expect, test } from "vitest";
import { whenWhole } from "../../scripts/launch.js";
import { dialAmqp, textPayload } from "../support/amqp.js";
import { bodiesOf, connectTo, freshName, take } from "../support/broker.js";
import { type Cluster, primaryOf, startCluster } from "../support/cluster.js";
import { pythonWith, run } from "./toolchains.js";

let cluster: Cluster;
let python: string;
beforeAll(async () => {
  [cluster, python] = await Promise.all([startCluster(), pythonWith("test/interop/requirements.txt")]);
});

function command(story: string, name: string) {
  return ["test/interop/proton_client.py", cluster.named("connection-manager-0").amqp, story, name];
}
const play = async (story: string, name = freshName()) => JSON.parse(await run(python, command(story, name)));

test("Proton gets every type back as it sent it", async () => {
  expect(await play("types")).toEqual([]);
});

test("Proton browses, selects and subscribes durably, with SASL and without", async () => {
  expect(await play("consumers")).toEqual({ browsed: ["us", "eu"], selected: "eu", kept: ["us", "eu"] });
});

test("the TypeScript client answers Proton's request", async () => {
  const [name, native] = [freshName(), await connectTo(cluster)];
  await native.consume(name, { onMessage: (request) => request.reply(`${request.body} pong`) });
  expect(await play("request", name)).toBe("ping pong");
});

test("Proton aborts and commits", async () => {
  const [name, native] = [freshName(), await connectTo(cluster)];
  await native.send(name, "in");
  expect(await play("transaction", name)).toEqual([0, 1]);
  expect(await native.show(name)).toMatchObject({ ready: 0, inFlight: 0 });
  expect(bodiesOf(await take(await native.consume(`${name}.out`), 1))).toEqual(["attempt 2"]);
});

test("a shard's failover under load is invisible to Proton", async () => {
  const [name, native] = [freshName(), await connectTo(cluster)];
  const client = spawn(python, command("load", name));
  const report = text(client.stdout);
  expect(String(await once(client.stderr, "data"))).toContain("flowing");
  const primary = await primaryOf(native, name);
  await cluster.end(primary);
  await cluster.restart(primary);
  await whenWhole(native);
  await native.send(`${name}.stop`, "");
  expect(JSON.parse(await report)).toEqual({ faults: [], missing: 0 });
  expect(await native.show(name)).toMatchObject({ ready: 0, inFlight: 0 });
});

// These two limits take half a minute and a minute, which is too long for `npm test`.
test("a send with an unknown outcome ends its connection unanswered, and so does silence", async () => {
  const manager = cluster.named("connection-manager-0");
  const [silent, sender] = [await dialAmqp(manager).begin(), await dialAmqp(manager).begin()];
  await sender.sender(0, freshName());
  sender.say({ type: "transfer", handle: 0, deliveryId: 0 }, textPayload("stored"));
  await sender.next("disposition");
  const pods = cluster.processes.filter(({ role }) => role === "shard");
  for (const { name } of pods) cluster.signal(name, "SIGSTOP");
  sender.say({ type: "transfer", handle: 0, deliveryId: 1 }, textPayload("perhaps"));
  const { error } = await sender.next("close").finally(() => {
    for (const { name } of pods) cluster.signal(name, "SIGCONT");
  });
  expect(error.condition).toBe("amqp:connection:forced");
  expect(sender.frames.filter(({ type }) => type === "disposition")).toHaveLength(1);
  expect((await silent.next("close")).error.description).toContain("No heartbeat");
});
