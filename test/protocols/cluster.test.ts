import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import type { Connection } from "../../client/index.js";
import { whenWhole } from "../../scripts/launch.js";
import { connectRhea, openTransaction } from "../support/amqp.js";
import { freshName, numbers } from "../support/broker.js";
import { type Cluster, primaryOf, useCluster } from "../support/cluster.js";
import { connectStomp } from "../support/stomp.js";

let cluster: Cluster;
let native: Connection;
useCluster((...ready) => {
  [cluster, native] = ready;
});

const soon = { timeout: 30_000 };
const manager = (index: number) => cluster.named(`connection-manager-${index}`) as { amqp: string; stomp: string };
const sorted = (bodies: unknown[]) => bodies.map(Number).sort((left, right) => left - right);
const isEmptied = (name: string) => expect.poll(() => native.show(name), soon).toMatchObject({ ready: 0, inFlight: 0 });
const send = (name: string, from: number, count: number, grouped = false) =>
  Promise.all(numbers(count).map((n) => native.send(name, `${from + n}`, grouped ? { group: `g${n % 7}` } : {})));

async function storedIn(name: string) {
  const bodies = [];
  for await (const { body } of native.browse(name)) bodies.push(body);
  return bodies;
}

/** One consumer over AMQP and one over STOMP, which both ask for a few messages at a time. */
async function pullers(name: string, onBody: (body: string) => void) {
  const amqp = await connectRhea(manager(0));
  const receiver = amqp.open_receiver({ source: name, credit_window: 5 });
  await once(
    receiver.on("message", ({ message }) => onBody(message.body)),
    "receiver_open",
  );
  const stomp = await connectStomp(manager(1));
  await stomp.ask("SUBSCRIBE", { id: 1, destination: name, ack: "client", "prefetch-count": 5 });
  stomp.socket.on("data", () => {
    for (const { headers, body } of stomp.frames.splice(0)) {
      onBody(body);
      stomp.write("ACK", { id: headers.ack });
    }
  });
}

test("pulling consumers get each message of a clustered queue once, while its members change", async () => {
  const [name, got] = [freshName(), []];
  await native.admin.configure(name, { members: 2 });
  await pullers(name, (body) => got.push(body));
  let sent = 0;
  for (const members of [3, 1, 2]) {
    await Promise.all([
      send(name, sent, 300),
      send(name, sent + 300, 100, true),
      native.admin.configure(name, { members }),
    ]);
    sent += 400;
    await expect.poll(() => got.length, soon).toBeGreaterThanOrEqual(sent);
    const states = async () => (await native.show(name)).members.map(({ state }) => state);
    await expect.poll(states, soon).toEqual(Array(members).fill("active"));
  }
  await isEmptied(name);
  expect(sorted(got)).toEqual(numbers(sent));
});

test.each([
  ["commits", "source"],
  ["commits", "target"],
  ["is open", "source"],
])("an AMQP transaction is never done by half if, while it %s, the primary of its %s dies", async (moment, victim) => {
  const queues = { source: freshName(), target: freshName() };
  const leaders = (await native.status()).shards.map(({ primary }) => primary);
  const elsewhere = leaders[1] === leaders[0] ? 2 : 1;
  await native.admin.configure(queues.source, { shards: [0], redelivery: { delay: "10ms" } });
  await native.admin.configure(queues.target, { shards: [elsewhere] });
  await native.send(queues.source, "in");
  const { discharge } = await openTransaction(manager(0), queues.source, queues.target);
  const pod = await primaryOf(native, queues[victim]);
  // Frozen first, so that the commit gets under way and cannot end before the kill.
  cluster.signal(pod, "SIGSTOP");
  const early = moment === "commits" ? discharge(false) : undefined;
  await sleep(200);
  await cluster.end(pod);
  await expect.poll(() => native.show(queues.source), soon).toMatchObject({ consumers: 1 });
  const { type, error } = await (early ?? discharge(false));
  // Only a commit that is under way in the failover may fail.
  if (type !== "accepted") expect([moment, error.condition]).toEqual(["commits", "amqp:transaction:rollback"]);
  const [emptied, holding] = type === "accepted" ? [queues.source, queues.target] : [queues.target, queues.source];
  await expect.poll(() => native.show(emptied), soon).toMatchObject({ bytes: 0, deadLetters: 0 });
  await expect.poll(() => native.show(holding), soon).toMatchObject({ ready: 1, inFlight: 0, inTransaction: 0 });
  await cluster.restart(pod);
  await whenWhole(native);
});

test("competing transactions all commit, although the primary dies while they are open", async () => {
  const [from, to] = [freshName(), freshName()];
  for (const name of [from, to]) await native.admin.configure(name);
  await send(from, 0, 200);
  let [open, isOver] = [0, false];
  let onKilled: (value?: unknown) => void;
  const killed = new Promise((resolve) => {
    onKilled = resolve;
  });
  const work = async (ack: string) => {
    const stomp = await connectStomp(manager(0));
    await stomp.ask("SUBSCRIBE", { id: 1, destination: from, ack, "prefetch-count": 10 });
    while (!isOver) {
      if (stomp.frames.length === 0) {
        await new Promise((resolve) => setTimeout(resolve, 5));
        continue;
      }
      const { command, headers, body } = await stomp.next();
      if (command === "ERROR") throw new Error(body);
      stomp.write("BEGIN", { transaction: "t" });
      stomp.write("SEND", { transaction: "t", destination: to }, body);
      await stomp.ask("ACK", { transaction: "t", id: headers.ack });
      open++;
      await killed;
      expect(headers.redelivered).toBe("false");
      await stomp.ask("COMMIT", { transaction: "t" });
    }
  };
  const workers = Promise.all(["client", "client", "client-individual"].map(work));
  await expect.poll(() => open, soon).toBe(3);
  await cluster.end(await primaryOf(native, from));
  // A consumer with room would now be given whatever the others had not got back.
  const latecomer = await native.consume(from, { prefetch: 1 });
  const first = await latecomer.receive();
  expect(first.redelivered).toBe(false);
  await Promise.all([native.send(to, first.body), first.ack(), latecomer.close()]);
  onKilled();
  await isEmptied(from);
  isOver = true;
  await workers;
  await expect.poll(() => native.show(to), soon).toMatchObject({ ready: 200 });
  expect(sorted(await storedIn(to))).toEqual(numbers(200));
});

test("a connection manager that is stopped stores just the sends that it confirms, and blames no held message", async () => {
  const [name, held] = [freshName(), freshName()];
  await native.send(held, "held");
  const stomp = await connectStomp(manager(1));
  await stomp.ask("SUBSCRIBE", { id: 1, destination: held, ack: "client" });
  await stomp.next();
  let sent = 0;
  const sending = setInterval(() => {
    for (const _ of numbers(20)) stomp.write("SEND", { destination: name, receipt: sent }, `${sent++}`);
  }, 1);
  void stomp.closed.then(() => clearInterval(sending));
  await expect.poll(() => stomp.frames.length, soon).toBeGreaterThan(200);
  await Promise.all([cluster.end("connection-manager-1", "SIGTERM"), stomp.closed]);

  expect(stomp.frames.pop().headers["relais-code"]).toBe("UNAVAILABLE");
  const confirmed = stomp.frames.map(({ headers }) => headers["receipt-id"]);
  expect(await storedIn(name)).toEqual(confirmed);
  const again = await (await native.consume(held)).receive({ timeoutMs: 30_000 });
  expect(again).toMatchObject({ body: "held", redelivered: true });
});
