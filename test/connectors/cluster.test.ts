import { afterAll, beforeAll, expect, test } from "vitest";
import { type Connection, connect } from "../../client/index.js";
import { eventually, whenWhole } from "../../scripts/launch.js";
import { bodiesOf, connectTo, freshName, numbers, useBroker } from "../support/broker.js";
import { primaryOf, startCluster } from "../support/cluster.js";
import { contentOf, declare, serviceThat, statusOf, whenEmpty, whenIn } from "../support/connectors.js";

const far = useBroker();
let cluster: Awaited<ReturnType<typeof startCluster>>;
let app: Connection;
beforeAll(async () => {
  cluster = await startCluster();
  app = await connect({ servers: cluster.servers });
});
afterAll(() => app.close());

async function ownerOf(name: string) {
  // The local cluster lists its connector pods once it has started them.
  return eventually(async () => (await cluster.refresh()).named((await whenIn(app, name, "running")).owner).name);
}

async function killPrimaryOf(address: string) {
  const primary = await primaryOf(app, address);
  await cluster.end(primary);
  await cluster.restart(primary);
  await whenWhole(app);
}

test("a route and a bridge stay exactly once while their owners and their shards' primaries are killed", async () => {
  const [name, there] = [freshName(), await connectTo(far)];
  await app.admin.apply(
    { topics: { [name]: { members: 3 } }, queues: { [name]: { shards: [0] }, [`${name}.copy`]: { shards: [1] } } },
    { merge: true },
  );
  await declare(app, "routes", { [name]: { from: `topic:${name}`, to: [name, `${name}.copy`] } });
  await declare(app, "connectors", {
    [`${name}-on`]: { type: "relais", from: name, servers: far.servers, remote: name },
  });
  let [sent, isSending] = [0, true];
  const sending = (async () => {
    while (isSending) await Promise.all(numbers(20).map(() => app.send(`topic:${name}`, sent++)));
  })();
  for (const connector of [name, `${name}-on`]) {
    const owner = await ownerOf(connector);
    await cluster.end(owner);
    await eventually(async () => (await ownerOf(connector)) !== owner);
    await cluster.restart(owner);
  }
  await killPrimaryOf(name);
  isSending = false;
  await sending;
  for (const [connection, address] of [
    [app, `${name}.copy`],
    [there, name],
  ] as const) {
    await eventually(async () => (await connection.show(address)).ready >= sent);
    await whenEmpty(app, name);
    const bodies = bodiesOf(await contentOf(connection, address));
    expect([address, bodies.length, bodies.findIndex((body, index) => body !== index)]).toEqual([address, sent, -1]);
  }
});

test("a changed selector reaches every member of a clustered topic", async () => {
  const name = freshName();
  await app.admin.configure(`topic:${name}`, { members: 3 });
  await declare(app, "routes", { [name]: { from: `topic:${name}`, to: name, selector: "old" } });
  await app.admin.apply({ routes: { [name]: { selector: "new" } } }, { merge: true });
  for (const shard of numbers(3)) {
    const near = await cluster.near(shard);
    for (const kind of ["old", "new"]) await near.send(`topic:${name}`, kind, { properties: { [kind]: true } });
  }
  await eventually(async () => (await app.show(name)).ready >= 3);
  expect(bodiesOf(await contentOf(app, name))).toEqual(["new", "new", "new"]);
});

test.each(["SIGKILL", "SIGSTOP"] as const)(
  "after a %s of its owner, no call that is not idempotent is repeated, and none is lost",
  async (signal) => {
    const [name, held] = [freshName(), []];
    let isHolding = true;
    const service = await serviceThat((_, response) => (isHolding ? held.push(response) : response.end()));
    await declare(app, "connectors", {
      [name]: { type: "http", from: name, url: service.url, idempotent: false, concurrency: 4 },
    });
    const owner = await ownerOf(name);
    await Promise.all(numbers(50).map((number) => app.send(name, String(number))));
    await eventually(() => held.length === 4);
    // The intents must be in the journal, and not only with this primary.
    await killPrimaryOf(name);
    cluster.signal(owner, signal);
    isHolding = false;
    for (const response of held) response.end();
    await whenEmpty(app, name);
    if (signal === "SIGKILL") await cluster.restart(owner);
    else cluster.signal(owner, "SIGCONT");
    // The one that woke had the others prefetched. It has dealt with them once it answers, and has nothing in progress.
    await eventually(async () => (await fetch(`http://${cluster.named(owner).http}/readyz`)).ok);
    await app.admin.stopConnector(name);
    expect(
      service
        .bodies()
        .map(Number)
        .sort((left, right) => left - right),
    ).toEqual(numbers(50));
    expect(bodiesOf(await contentOf(app, `${name}.timeout`)).sort()).toEqual(["0", "1", "2", "3"]);
  },
);

test("a primary's death repeats no call, and a pod that is stopped finishes its calls and hands over", async () => {
  const name = freshName();
  const service = await serviceThat((_, response) => setTimeout(() => response.end(), 40));
  await declare(app, "connectors", { [name]: { type: "http", from: name, url: service.url, concurrency: 4 } });
  const owner = await ownerOf(name);
  await Promise.all(numbers(600).map((number) => app.send(name, String(number))));
  await eventually(() => service.calls.length > 20);
  await cluster.end(owner, "SIGTERM");
  await eventually(async () => (await statusOf(app, name)).counts?.delivered > 20);
  await killPrimaryOf(name);
  await whenEmpty(app, name);
  await cluster.restart(owner);
  expect(
    service
      .bodies()
      .map(Number)
      .sort((left, right) => left - right),
  ).toEqual(numbers(600));
});
