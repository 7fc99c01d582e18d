// What a set holds. Old sets stay as they are, so a check of anything that is added here must go by the set's number.
import { expect } from "vitest";
import { type Connection, jms, StreamBody } from "../../client/index.js";
import { settlesOf } from "../../client/seen.js";
import { bodiesOf, take } from "../support/broker.js";
import { writtenAtMs } from "./sets.js";

/** All is there twice: once in a checkpoint, and once in the entries after it. */
export const eras = ["early", "late"];
export const admin = { user: "operator", password: "operator of the fixtures" };
export const users = {
  operator: { password: admin.password, rights: { administer: [">"] } },
  shop: { password: "shop of the fixtures", rights: { send: ["queue:early.bodies"] } },
};

const dayMs = 86_400_000;
const bodies = [
  undefined,
  "tëxt",
  Uint8Array.of(0, 255),
  new Map([["id", 7n]]),
  new StreamBody([true, 1.5]),
  { id: 7 },
];
const headers = { correlationId: "c", replyTo: "queue:replies", type: "t" };
const route = (era: string, selector: string) => ({
  routes: { [`${era}-route`]: { from: `topic:${era}-sales`, to: [`queue:${era}.routed`], selector, sending: false } },
});

export async function fill(app: Connection, era: string, members: number) {
  const at = (name: string) => `${era}.${name}`;
  const merge = (config: object) => app.admin.apply(config, { merge: true });
  await merge({
    queues: {
      [at("dead")]: { redelivery: { attempts: 1 } },
      [at("once")]: { dedupWindow: "1d" },
      [at("groups")]: { members },
    },
    connectors: {
      [`${era}-calls`]: {
        type: "http",
        from: at("calls"),
        url: "http://service.invalid/",
        idempotent: false,
        sending: false,
      },
    },
  });
  for (const body of bodies) await app.send(at("bodies"), body, { ...headers, properties: { floor: jms.short(3) } });
  for (const priority of [1, 9, 4]) await app.send(at("priorities"), priority, { priority });
  for (const body of ["a1", "b1", "c1", "a2", "b2", "c2"]) await app.send(at("groups"), body, { group: body[0] });
  await app.send(at("delayed"), "tomorrow", { delayMs: dayMs, ttlMs: 2 * dayMs });
  await app.send(at("once"), "first", { dedupId: "id" });

  for (const body of ["acked", "dead"]) await app.send(at("dead"), body);
  const failing = await app.consume(at("dead"));
  const [acked, dead] = await take(failing, 2);
  await Promise.all([acked.ack(), dead.nack()]);
  await failing.close();

  await (await app.consume(`topic:${era}-sales`, { subscription: era, durable: true, selector: "total < 5" })).close();
  for (const selector of ["total = 1", "total = 7"]) {
    await merge(route(era, selector));
    for (const total of [1, 7])
      await app.send(`topic:${era}-sales`, `${total} at ${selector}`, { properties: { total } });
  }

  const session = await app.session({ mode: "xa" });
  session.start(era);
  await session.send(at("ledger"), "prepared");
  session.end();
  await app.xa.prepare(era);

  for (const body of ["begun", "not begun"]) await app.send(at("calls"), body);
  const caller = await app.consume(at("calls"), { prefetch: 1 });
  await caller.attachment.channel.tell({ $case: "begin", value: settlesOf(await take(caller, 1))[0] });
  await caller.close();
}

/** `service` stands in for the connector's. A backup has no dedup ids, prepared branches or begun marks. */
export async function check(
  app: Connection,
  era: string,
  service: { url: string; calls: string[] },
  isBackup: boolean,
) {
  const at = (name: string) => `${era}.${name}`;
  const holds = async (address: string, count: number) => {
    await expect.poll(() => app.show(address), { timeout: 30_000 }).toMatchObject({ ready: count });
    const consumer = await app.consume(address);
    const messages = await take(consumer, count);
    await consumer.close();
    return messages;
  };
  const typed = await holds(at("bodies"), bodies.length);
  expect(bodiesOf(typed)).toEqual(bodies);
  expect(new Set(typed.map(({ bodyKind }) => bodyKind)).size).toBe(bodies.length);
  for (const message of typed) expect(message).toMatchObject({ ...headers, typedProperties: { floor: jms.short(3) } });
  expect(await holds(at("priorities"), 3)).toMatchObject([9, 4, 1].map((priority) => ({ priority, body: priority })));

  const [grouped, consumer] = [{ a: [], b: [], c: [] }, await app.consume(at("groups"))];
  while (Object.values(grouped).flat().length < 6) {
    const [message] = await take(consumer, 1);
    grouped[message.group].push(message.body);
    await message.ack();
  }
  expect(grouped).toEqual({ a: ["a1", "a2"], b: ["b1", "b2"], c: ["c1", "c2"] });

  expect(await app.show(at("delayed"))).toMatchObject({ ready: 0, delayed: 1 });
  const { body, dueAtMs, expiresAtMs } = (await app.browse(at("delayed"), { all: true }).next()).value;
  const days = [dueAtMs, expiresAtMs].map((ms) => Math.round((ms - writtenAtMs) / dayMs));
  expect([body, ...days]).toEqual(["tomorrow", 1, 2]);

  if (!isBackup) await app.send(at("once"), "second", { dedupId: "id" });
  expect(await holds(at("once"), 1)).toMatchObject([{ body: "first", dedupId: "id" }]);
  expect(await app.show(at("dead"))).toMatchObject({ ready: 0, deadLetters: 1 });
  expect(await holds(at("dead.dlq"), 1)).toMatchObject([
    { body: "dead", deadLetter: { reason: "nack", origin: `queue:${at("dead")}`, deliveryCount: 1 } },
  ]);

  expect((await app.xa.recover()).some(({ xid }) => xid === era)).toBe(!isBackup);
  if (!isBackup) {
    expect(await app.show(at("ledger"))).toMatchObject({ ready: 0, inTransaction: 1 });
    await app.xa.commit(era);
    expect(bodiesOf(await holds(at("ledger"), 1))).toEqual(["prepared"]);
  }

  for (const total of [1, 7]) await app.send(`topic:${era}-sales`, `${total} today`, { properties: { total } });
  const subscriber = await app.consume(`topic:${era}-sales`, {
    subscription: era,
    durable: true,
    selector: "total < 5",
  });
  expect(bodiesOf(await take(subscriber, 3))).toEqual(["1 at total = 1", "1 at total = 7", "1 today"]);
  const own = (await app.admin.connectors()).filter(({ name }) => name.startsWith(era));
  expect(own.map(({ name, sending }) => `${name} ${sending}`).sort()).toEqual([
    `${era}-calls false`,
    `${era}-route false`,
  ]);
  await app.admin.startConnector(`${era}-route`);
  expect(bodiesOf(await holds(at("routed"), 3))).toEqual(["1 at total = 1", "7 at total = 7", "7 today"]);

  await app.admin.apply({ connectors: { [`${era}-calls`]: { url: service.url } } }, { merge: true });
  await app.admin.startConnector(`${era}-calls`);
  await expect.poll(() => app.show(at("calls")), { timeout: 30_000 }).toMatchObject({ bytes: 0 });
  expect(service.calls.splice(0).sort()).toEqual(isBackup ? ["begun", "not begun"] : ["not begun"]);
  if (!isBackup) expect(bodiesOf(await holds(at("calls.timeout"), 1))).toEqual(["begun"]);
}
