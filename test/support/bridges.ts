// What every bridge to another broker promises, tried with one bridge out and another one back.
import { expect, onTestFinished, test } from "vitest";
import { type Connection, jms } from "../../client/index.js";
import { eventually, launchRelais } from "../../scripts/launch.js";
import { bodiesOf, connectTo, freshName, numbers } from "./broker.js";
import { contentOf, declare, statusOf, whenEmpty, whenIn } from "./connectors.js";
import { scratch } from "./scratch.js";

export interface FarBroker {
  /** The settings of a bridge to a fresh queue or topic there. */
  settingsFor(name: string, kind?: "queue" | "topic"): Promise<object>;
  signal(signal: NodeJS.Signals): void;
  stop(): Promise<unknown>;
  start(): Promise<unknown>;
  /** It keeps no messages. */
  isFleeting?: boolean;
  isExactlyOnce?: boolean;
}

export async function whenHolding(app: Connection, address: string, count: number) {
  await eventually(async () => {
    if ((await app.show(address)).ready >= count) return;
    const states = (await app.admin.connectors()).map(({ name, state, fault, counts }) => [name, state, fault, counts]);
    throw new Error(`${address} has too few: ${JSON.stringify(states)}`);
  });
  return contentOf(app, address);
}

export async function bridge(app: Connection, name: string, settings: object) {
  await declare(app, "connectors", { [name]: settings });
  await whenIn(app, name, "running");
}

/** From the queue NAME over the far side to NAME.back. */
export async function thereAndBack(app: Connection, far: FarBroker, out = {}, back = {}) {
  const name = freshName();
  const settings = await far.settingsFor(name);
  await bridge(app, `${name}-in`, { ...settings, to: `${name}.back`, ...back });
  await bridge(app, `${name}-out`, { ...settings, from: name, ...out });
  return name;
}

export function testBridge(home: { servers: string[] }, far: FarBroker) {
  test("bodies, headers and typed properties cross both ways, and no property gives an order", async () => {
    const app = await connectTo(home);
    const name = await thereAndBack(app, far);
    const properties = {
      ...{ text: " a:b\r\nNats-Rollup: all\\", small: jms.short(7), large: 2n ** 60n, flag: true, plain: "größe" },
      ...{ destination: "/queue/elsewhere", "Nats-Msg-Id": "same", _AMQ_DUPL_ID: "same", AMQ_SCHEDULED_REPEAT: "9" },
      ...{ relais_via: "forged", receipt: "1", transformation: "jms-map-json" },
    };
    const headers = { correlationId: "c:1", replyTo: "queue:answers", type: "order", priority: 7 };
    const bodies = ["größe", "a\0b", new Uint8Array([0, 255, 10]), new Uint8Array([65]), new Map([["n", 5n]])];
    const ids = [];
    for (const body of bodies) ids.push((await app.send(name, body, { properties, ...headers, ttlMs: 600_000 })).id);
    const back = await whenHolding(app, `${name}.back`, bodies.length);
    expect(bodiesOf(back)).toEqual(bodies);
    expect(back.map(({ id }) => id)).toEqual(ids);
    for (const message of back) {
      expect(message).toMatchObject({ ...headers, typedProperties: properties, expiresAtMs: expect.any(Number) });
    }
  });

  test("selectors apply both ways, and order is kept", async () => {
    const app = await connectTo(home);
    const name = await thereAndBack(app, far, { selector: "n < 600" }, { selector: "odd = 'yes'" });
    await Promise.all(numbers(700).map((n) => app.send(name, n, { properties: { n, odd: n % 2 ? "yes" : "no" } })));
    // ActiveMQ looks only so far past messages that no one selects.
    const back = await whenHolding(app, `${name}.back`, 150);
    expect(back.map(({ properties }) => properties.n)).toEqual(numbers(back.length).map((n) => 2 * n + 1));
    await eventually(async () => (await statusOf(app, `${name}-out`)).counts.delivered === 600);
    expect((await app.show(name)).ready).toBe(100);
  });

  test("a message that is too large goes to the fault queue, and its neighbours cross", async () => {
    const app = await connectTo(home);
    const name = await thereAndBack(app, far);
    await Promise.all(["a", "b", "x".repeat(1_500_000), "c", "d"].map((body) => app.send(name, body)));
    const [fault, ...others] = await whenHolding(app, `${name}.fault`, 1);
    expect([fault.text.length, fault.properties.relais_reason, others]).toEqual([1_500_000, "fault", []]);
    const distinct = async () => [...new Set(bodiesOf(await contentOf(app, `${name}.back`)))];
    await eventually(async () => (await distinct()).length >= 4);
    expect(await distinct()).toEqual(["a", "b", "c", "d"]);
  });

  test("a full queue here holds messages back, in order", async () => {
    const app = await connectTo(home);
    const name = await thereAndBack(app, far);
    await app.admin.configure(`${name}.back`, { limits: { messages: 10 } });
    await Promise.all(numbers(40).map((n) => app.send(name, `${n}`)));
    await whenIn(app, `${name}-in`, "failing");
    await app.admin.configure(`${name}.back`, { limits: { messages: 1000 } });
    expect(bodiesOf(await whenHolding(app, `${name}.back`, 40))).toEqual(numbers(40).map(String));
  });

  test("a topic that is bridged both ways does not echo", async () => {
    const [app, name] = [await connectTo(home), freshName()];
    const settings = await far.settingsFor(name, "topic");
    await declare(app, "routes", { [name]: { from: `topic:${name}`, to: name } });
    await bridge(app, `${name}-in`, { ...settings, to: `topic:${name}` });
    await bridge(app, `${name}-out`, { ...settings, from: `topic:${name}` });
    await app.send(`topic:${name}`, "once");
    await eventually(async () => (await statusOf(app, `${name}-in`)).counts.looped === 1);
    expect(bodiesOf(await whenHolding(app, name, 1))).toEqual(["once"]);
    if (far.isFleeting) return;
    await app.admin.stopConnector(`${name}-in`, { sending: true });
    await bridge(app, `${name}-other`, { ...settings, from: `${name}.other` });
    await app.send(`${name}.other`, "while away");
    await whenEmpty(app, `${name}.other`);
    await app.admin.startConnector(`${name}-in`, { sending: true });
    expect(bodiesOf(await whenHolding(app, name, 2))).toEqual(["once", "while away"]);
    await eventually(async () => (await statusOf(app, `${name}-out`)).counts.looped === 1);
  });

  test("a frozen far side, or a wrong password, costs no message an attempt", async () => {
    const [app, name] = [await connectTo(home), freshName()];
    await bridge(app, name, { ...(await far.settingsFor(name)), from: name, timeout: "1s" });
    far.signal("SIGSTOP");
    onTestFinished(() => far.signal("SIGCONT"));
    await app.send(name, "waits");
    await whenIn(app, name, "failing");
    await app.admin.apply({ connectors: { [name]: { user: "nobody", timeout: "30s" } } }, { merge: true });
    far.signal("SIGCONT");
    await eventually(async () => /auth|password/i.test((await statusOf(app, name)).fault));
    expect(await app.show(`${name}.fault`)).toMatchObject({ ready: 0 });
    expect((await contentOf(app, name)).map(({ origin }) => origin.run.attempts ?? 0)).toEqual([0]);
  });

  if (far.isFleeting) return;
  test("nothing is lost when the far side is killed, and then the connector's process", async () => {
    const [data, name, total] = [scratch(), freshName(), 4000];
    const settings = { ...(await far.settingsFor(name)), concurrency: 16 };
    let relais = await launchRelais("start", data);
    onTestFinished(async () => void (await relais.launched.kill()));
    let app = await connectTo(relais);
    const sendHalf = (first: number) => Promise.all(numbers(total / 2).map((n) => app.send("there", `${first + n}`)));
    await sendHalf(0);
    await app.admin.apply({ connectors: { out: { ...settings, from: "there" }, in: { ...settings, to: "back" } } });
    const arrived = async () => (await app.show("back")).ready;
    await eventually(async () => (await arrived()) > 100, 60_000, 1);
    await far.stop();
    await whenIn(app, "out", "failing");
    await whenIn(app, "in", "failing");
    await far.start();
    await whenIn(app, "in", "running");
    await sendHalf(total / 2);
    await eventually(async () => (await arrived()) > total / 2 + 100, 60_000, 1);
    await app.close();
    await relais.launched.kill();
    relais = await launchRelais("start", data);
    app = await connectTo(relais);
    await whenEmpty(app, "there");
    await app.send("there", `${total}`);
    const bodies = await eventually(async () => {
      const all = bodiesOf(await whenHolding(app, "back", total + 1));
      return all.includes(`${total}`) && all;
    });
    // A far broker may serve the new connection before it has taken back what the dead one held.
    const firsts = [...new Set(bodies)].map(Number);
    const mayOvertake = far.isExactlyOnce ? [] : firsts.splice(total / 4).sort((left, right) => left - right);
    expect([...firsts, ...mayOvertake]).toEqual(numbers(total + 1));
    // For each of the two kills: what was unconfirmed on the way out, and on the way in.
    expect(bodies.length - total - 1).toBeLessThanOrEqual(far.isExactlyOnce ? 0 : 2 * (16 + 512));
    expect(await app.show("there.fault")).toMatchObject({ ready: 0 });
  });
}
