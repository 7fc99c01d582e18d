import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { jms } from "../../client/index.js";
import { eventually } from "../../scripts/launch.js";
import { startBroker } from "../../server/index.js";
import { bodiesOf, connectTo, freshName, numbers, take, useBroker } from "../support/broker.js";
import { contentOf, declare, linkTo, statusOf, whenEmpty, whenIn } from "../support/connectors.js";
import { scratch } from "../support/scratch.js";

const [broker, far] = [useBroker(), useBroker()];
const bodiesIn = async (app, address: string) => bodiesOf(await contentOf(app, address));
const holds = (app, address: string, ready: number) =>
  expect.poll(() => app.show(address), { timeout: 60_000 }).toMatchObject({ ready });

test("a route moves what its selector picks from a queue, with all that the message has and its own properties", async () => {
  const [name, app] = [freshName(), await connectTo(broker)];
  const properties = { stage: "routed", level: { $short: "2" } };
  await declare(app, "routes", {
    [name]: { from: name, to: [`${name}.a`, `${name}.b`], selector: "total > 10", properties },
  });
  await app.send(name, "small", { properties: { total: 1 } });
  const headers = { priority: 8, group: "g", correlationId: "c", ttlMs: 600_000, dedupId: "d" };
  const { id } = await app.send(name, new Map([["k", 1n]]), { ...headers, properties: { total: 11, stage: "new" } });
  for (const address of [`${name}.a`, `${name}.b`]) {
    const [copy] = await take(await app.consume(address), 1);
    expect(copy.toJSON()).toMatchObject({
      id,
      body: new Map([["k", 1n]]),
      priority: 8,
      group: "g",
      correlationId: "c",
      deliveryCount: 1,
    });
    expect(copy.typedProperties).toEqual({ total: 11, stage: "routed", level: jms.short(2) });
    expect(copy.expiresAtMs).toBeGreaterThan(Date.now());
  }
  expect(await bodiesIn(app, name)).toEqual(["small"]);
});

test("a route copies from a topic from the moment of the apply, and a new selector keeps the backlog", async () => {
  const [name, app] = [freshName(), await connectTo(broker)];
  const publish = (...totals: number[]) =>
    Promise.all(totals.map((total) => app.send(`topic:${name}.eu`, total, { properties: { total } })));
  await declare(app, "routes", {
    [name]: { from: `topic:${name}.>`, to: name, selector: "total > 10", sending: false },
  });
  await publish(1, 11);
  await app.admin.apply({ routes: { [name]: { selector: "total < 10", sending: true } } }, { merge: true });
  await publish(2, 12);
  await holds(app, name, 2);
  expect(await bodiesIn(app, name)).toEqual([11, 2]);
});

test("a route that leaves the file stops collecting, and what it had not delivered is kept", async () => {
  const own = await startBroker({
    config: { autoCreate: false, routes: { audit: { from: "topic:sales", to: "log", sending: false } } },
  });
  onTestFinished(() => own.close());
  const app = await connectTo(own);
  await app.send("topic:sales", "kept");
  expect(await app.admin.apply({ autoCreate: false }, { dryRun: true })).toEqual(["remove route audit"]);
  expect((await app.admin.apply({ autoCreate: false })).at(-1)).toMatch(
    /^move 1 undelivered .* to queue:audit.leftover$/,
  );
  await app.send("topic:sales", "unheard");
  expect([await bodiesIn(app, "audit.leftover"), await app.admin.connectors()]).toEqual([["kept"], []]);
  expect((await app.admin.explain("topic:sales")).findings).toMatchObject([{ cause: "no-subscription" }]);
});

test("a target with little room holds the route back, in order and with no failed attempt", async () => {
  const [name, app] = [freshName(), await connectTo(broker)];
  await app.admin.apply(
    { queues: { [name]: { redelivery: { attempts: 1 } }, [`${name}.out`]: { limits: { messages: 5 } } } },
    { merge: true },
  );
  await Promise.all(numbers(40).map((number) => app.send(name, number)));
  await declare(app, "routes", { [name]: { from: name, to: `${name}.out` } });
  expect((await whenIn(app, name, "failing")).fault).toMatch(/limit/);
  const got = [];
  await app.consume(`${name}.out`, { onMessage: ({ body }) => got.push(body) });
  await eventually(() => got.length === 40);
  expect(got).toEqual(numbers(40));
});

test("a route does not overtake messages that were left in a prepared transaction", async () => {
  const [name, app] = [freshName(), await connectTo(broker)];
  await Promise.all(numbers(3).map((number) => app.send(name, number)));
  const session = await app.session({ mode: "xa" });
  session.start(name);
  await take(await session.consume(name), 1);
  session.end();
  await app.xa.prepare(name);
  await session.close();
  await declare(app, "routes", { [name]: { from: name, to: `${name}.out` } });
  await whenIn(app, name, "starting");
  await new Promise((resolve) => setTimeout(resolve, 200));
  await app.xa.rollback(name);
  await holds(app, `${name}.out`, 3);
  expect(await bodiesIn(app, `${name}.out`)).toEqual(numbers(3));
});

test("routes that lead in a circle stop a topic's message, and put a queue's aside", async () => {
  const [name, app] = [freshName(), await connectTo(broker)];
  const circle = (kind: string) => ({
    [`${name}-${kind}-out`]: { from: `${kind}:${name}.a`, to: `${kind}:${name}.b` },
    [`${name}-${kind}-back`]: { from: `${kind}:${name}.b`, to: `${kind}:${name}.a` },
  });
  await declare(app, "routes", { ...circle("queue"), ...circle("topic") });
  const listener = await app.consume(`topic:${name}.*`);
  await Promise.all([app.send(`${name}.a`, "moved"), app.send(`topic:${name}.a`, "copied")]);
  const [aside] = await take(await app.consume(`${name}.b.fault`), 1);
  expect([aside.body, aside.properties.relais_cause]).toEqual(["moved", expect.stringMatching(/loop/)]);
  await eventually(async () => (await statusOf(app, `${name}-topic-back`)).counts.looped === 1);
  expect((await take(listener, 2)).map(({ address }) => address)).toEqual([`topic:${name}.a`, `topic:${name}.b`]);
  expect(listener.receiveNow()).toBeUndefined();
});

test("a message whose headers have no room for the route's goes to the fault queue, and holds no other up", async () => {
  const [name, app] = [freshName(), await connectTo(broker)];
  await declare(app, "routes", { [name]: { from: name, to: `${name}.out`, properties: { note: "x".repeat(900) } } });
  await Promise.all([app.send(name, "full", { properties: { big: "x".repeat(65_400) } }), app.send(name, "fine")]);
  await whenEmpty(app, name);
  expect([await bodiesIn(app, `${name}.fault`), await bodiesIn(app, `${name}.out`)]).toEqual([["full"], ["fine"]]);
});

test("routes outlast a restart, and come out of a backup stopped", async () => {
  const [data, file] = [scratch(), join(scratch(), "backup")];
  await (await startBroker({ data, config: { routes: { audit: { from: "topic:sales", to: "log" } } } })).close();
  const [again, other] = [await startBroker({ data }), await startBroker()];
  onTestFinished(async () => void (await Promise.all([again.close(), other.close()])));
  const [app, restored] = [await connectTo(again), await connectTo(other)];
  await app.send("topic:sales", 1);
  await holds(app, "log", 1);
  await app.admin.backup(file);
  expect((await restored.admin.restore(file)).notes).toContain(
    "audit is restored with sending off. Run: relais connectors start audit",
  );
  await restored.send("topic:sales", 2);
  await restored.admin.startConnector("audit");
  await holds(restored, "log", 2);
});

test.each(["out", "in"])(
  "a bridge %s to another Relais is exactly once and in order over a link that keeps breaking",
  async (way) => {
    const [name, here, there, link] = [
      freshName(),
      await connectTo(broker),
      await connectTo(far),
      await linkTo(far.grpc),
    ];
    const [source, target] = way === "out" ? [here, there] : [there, here];
    await source.admin.configure(name, { redelivery: { attempts: 1 } });
    await target.admin.configure(name);
    await declare(here, "connectors", {
      [name]: { type: "relais", servers: [link.address], remote: name, [way === "out" ? "from" : "to"]: name },
    });
    let sent = 0;
    for (const round of numbers(25)) {
      const { ready } = await target.show(name);
      await Promise.all(numbers(200).map(() => source.send(name, sent++, { group: `g${sent % 3}` })));
      await eventually(async () => (await target.show(name)).ready > ready, 60_000, 0);
      await new Promise((resolve) => setTimeout(resolve, round % 7));
      link.cut();
      await link.mend();
    }
    await whenEmpty(source, name);
    await eventually(async () => (await here.xa.recover()).length + (await there.xa.recover()).length === 0);
    const arrived = await bodiesIn(target, name);
    expect(arrived.toSorted((left, right) => left - right)).toEqual(numbers(sent));
    for (const group of numbers(3))
      expect(arrived.filter((number) => number % 3 === group)).toEqual(
        numbers(sent).filter((number) => number % 3 === group),
      );
  },
);

test("two sites that bridge one topic both ways each hear a selected message once", async () => {
  const [name, here, there] = [freshName(), await connectTo(broker), await connectTo(far)];
  const [topic, common] = [
    `topic:${name}`,
    { type: "relais", servers: far.servers, remote: `topic:${name}`, selector: "wide" },
  ];
  await declare(here, "connectors", {
    [`${name}-out`]: { ...common, from: topic },
    [`${name}-in`]: { ...common, to: topic },
  });
  await whenIn(here, `${name}-in`, "running");
  const listeners = [await here.consume(topic), await there.consume(topic)];
  await there.send(topic, "local");
  await here.send(topic, "from here", { properties: { wide: true } });
  await there.send(topic, "from there", { properties: { wide: true } });
  for (const way of ["in", "out"])
    await eventually(async () => (await statusOf(here, `${name}-${way}`)).counts.looped === 1);
  expect(bodiesOf(await take(listeners[0], 2)).sort()).toEqual(["from here", "from there"]);
  expect(bodiesOf(await take(listeners[1], 3)).sort()).toEqual(["from here", "from there", "local"]);
  expect(listeners.map((listener) => listener.receiveNow())).toEqual([undefined, undefined]);
});
