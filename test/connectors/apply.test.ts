import { expect, test } from "vitest";
import { eventually } from "../../scripts/launch.js";
import { bodiesOf, connectTo, freshName, take, useBroker } from "../support/broker.js";
import { contentOf, declare, serviceThat, whenIn } from "../support/connectors.js";
import { denial, guardedBroker } from "../support/logins.js";

const broker = useBroker();
const merge = { merge: true };
const idle = { type: "http", url: "http://127.0.0.1:1/", sending: false };

test("a queue keeps its own expiryQueue when connectors are merged in, and else follows its connector's", async () => {
  const [own, plain, app] = [freshName(), freshName(), await connectTo(broker)];
  await app.admin.configure(own, { expiryQueue: `${own}.late` });
  await declare(app, "connectors", { [own]: { ...idle, from: own }, [plain]: { ...idle, from: plain } });
  await app.admin.apply({ connectors: { [plain]: { expiredQueue: `${plain}.late` } } }, merge);
  for (const name of [own, plain]) {
    await app.send(name, "x", { ttlMs: 1 });
    await expect.poll(() => contentOf(app, `${name}.late`), { timeout: 10_000 }).toHaveLength(1);
  }
});

test("a connector that does not accept does not with another queue either", async () => {
  const [name, app] = [freshName(), await connectTo(broker)];
  await declare(app, "connectors", { [name]: { ...idle, from: name, accepting: false } });
  await app.admin.apply({ connectors: { [name]: { from: `${name}.new` } } }, merge);
  await expect(app.send(`${name}.new`, "x")).rejects.toMatchObject({ code: "PAUSED" });
});

test("an apply for another route does not undo a new selector", async () => {
  const [name, app] = [freshName(), await connectTo(broker)];
  const route = (own: string) => ({ from: `topic:${own}`, to: own, sending: false });
  const others = Object.fromEntries(Array.from("abcdefgh", (letter) => [name + letter, route(name + letter)]));
  await declare(app, "routes", { ...others, [name]: { ...route(name), selector: "old" } });
  await Promise.all([
    app.admin.apply({ routes: { [name]: { selector: "new" } } }, merge),
    declare(app, "routes", { [`${name}-z`]: route(`${name}-z`) }),
  ]);
  await app.admin.startConnector(name);
  for (const kind of ["old", "new"]) await app.send(`topic:${name}`, kind, { properties: { [kind]: true } });
  expect(bodiesOf(await take(await app.consume(name), 1))).toEqual(["new"]);
});

test("a connector that is put back while its removal waits for a call keeps its subscription", async () => {
  const [name, app, held] = [freshName(), await connectTo(broker), []];
  const service = await serviceThat(({ body }, response) => (body === "slow" ? held.push(response) : response.end()));
  const settings = { type: "http", from: `topic:${name}`, url: service.url };
  await declare(app, "connectors", { [name]: settings });
  await app.send(`topic:${name}`, "slow");
  await eventually(() => held.length > 0);
  const removed = app.admin.apply({ connectors: { [name]: null } }, merge);
  await eventually(async () => (await app.admin.connectors()).every((each) => each.name !== name));
  await app.admin.apply({ connectors: { [name]: { ...settings, sending: false } } }, merge);
  held[0].end();
  await removed;
  await app.send(`topic:${name}`, "later");
  await app.admin.startConnector(name);
  await expect.poll(service.bodies, { timeout: 10_000 }).toEqual(["slow", "later"]);
});

test.each(["queue", "topic"])("a route whose %ss were deleted works again after an apply", async (kind) => {
  const [name, app] = [freshName(), await connectTo(broker)];
  const routes = { [name]: { from: `${kind}:${name}`, to: `${name}.out` } };
  await declare(app, "routes", routes);
  await whenIn(app, name, "running");
  for (const address of [`${kind}:${name}`, `${name}.out`]) await app.admin.delete(address);
  await app.admin.apply({ routes }, merge);
  await app.send(`${kind}:${name}`, "again");
  expect(bodiesOf(await take(await app.consume(`${name}.out`), 1))).toEqual(["again"]);
});

test("a user who may consume a route's topic can neither take from its subscription nor replace it", async () => {
  const routes = { audit: { from: "topic:sales", to: "log", sending: false } };
  const { as } = await guardedBroker({ shop: { rights: { consume: ["topic:sales"] } } }, { routes });
  const [admin, shop] = [await as("admin"), await as("shop", { clientId: "relais" })];
  await admin.send("topic:sales", "kept");
  const [{ address }] = (await admin.show("topic:sales")).subscriptions;
  await expect(shop.consume(address)).rejects.toMatchObject(denial);
  const subscription = address.slice("subscription:relais/".length);
  await shop.consume("topic:sales", { subscription, durable: true, shared: true, selector: "other" });
  expect((await admin.show("topic:sales")).subscriptions).toHaveLength(2);
  await admin.admin.startConnector("audit");
  expect(bodiesOf(await take(await admin.consume("log"), 1))).toEqual(["kept"]);
});
