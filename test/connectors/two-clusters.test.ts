import { expect, test } from "vitest";
import type { ReceivedMessage } from "../../client/message.js";
import { RelaisError } from "../../lib/errors/relais-error.js";
import { eventually } from "../../scripts/launch.js";
import { TwoClusters } from "../../services/connector/ferry/two-clusters.js";
import { bodiesOf, connectTo, freshName, take, useBroker } from "../support/broker.js";
import { contentOf, converse, declare, whenIn } from "../support/connectors.js";
import { guardedBroker } from "../support/logins.js";

const [near, far] = [useBroker(), useBroker()];

/** One message is about to cross. `after` gets in the way once so many steps of the commit have taken effect. */
async function crossing(steps: number, after: () => Promise<void>) {
  const [name, here, there] = [freshName(), await connectTo(near), await connectTo(far)];
  const [source, target] = [await converse(near), await converse(far)];
  await here.send(name, "once");
  await there.admin.configure(name);
  const held = await new Promise<ReceivedMessage>((onMessage) => source.consume(name, {}, { onMessage, onEnded() {} }));
  const [taking, giving] = [source.begin(), target.begin()];
  taking.settle(held, "ack");
  target.send(name, { body: { $case: "text", value: "once" } }, giving, () => {});
  let done = 0;
  for (const { channel } of [source, target]) {
    const tell = channel.tell.bind(channel);
    channel.tell = async (command) => {
      await tell(command);
      if (["commit", "resolve"].includes(command.$case) && ++done === steps) await after();
    };
  }
  const heir = new TwoClusters({ source: await converse(near), target: await converse(far) }, name, "heir");
  return {
    committed: new TwoClusters({ source, target }, name, "first").commit(taking, giving).catch(() => {}),
    heir,
    branches: async () => [...(await here.xa.recover()), ...(await there.xa.recover())].map(({ xid }) => xid.slice(-6)),
    places: async () => ({
      source: (await contentOf(here, name)).length,
      target: (await contentOf(there, name)).length,
    }),
  };
}

test.each([1, 2, 3, 4])("an owner that is frozen after step %i, and wakes, doubles and loses nothing", async (step) => {
  let wake: () => void;
  const { committed, heir, branches, places } = await crossing(
    step,
    () =>
      new Promise((resolve) => {
        wake = resolve;
      }),
  );
  await eventually(() => wake !== undefined);
  await heir.recover();
  const wanted = [[], step === 1 ? { source: 1, target: 0 } : { source: 0, target: 1 }];
  expect([await branches(), await places()]).toEqual(wanted);
  wake();
  await committed;
  expect([await branches(), await places()]).toEqual(wanted);
});

test("if the target's answer to a prepare is lost, the source stays prepared, since a rollback would be forgotten in time", async () => {
  const lost = new RelaisError("UNAVAILABLE", "The link is lost.", "unknown");
  const { committed, heir, branches, places } = await crossing(2, () => Promise.reject(lost));
  await committed;
  expect(await branches()).toEqual(["source", "target"]);
  await heir.recover();
  expect([await branches(), await places()]).toEqual([[], { source: 0, target: 1 }]);
});

test("a new selector keeps the backlog of a remote topic", async () => {
  const [name, here, there] = [freshName(), await connectTo(near), await connectTo(far)];
  const remote = `topic:${name}`;
  const publish = (...totals: number[]) =>
    Promise.all(totals.map((total) => there.send(remote, total, { properties: { total } })));
  await declare(here, "connectors", {
    [name]: { type: "relais", servers: far.servers, remote, to: name, selector: "total > 10" },
  });
  await whenIn(here, name, "running");
  await here.admin.stopConnector(name);
  await publish(1, 11);
  await here.admin.apply({ connectors: { [name]: { selector: "total < 10" } } }, { merge: true });
  await here.admin.startConnector(name);
  await whenIn(here, name, "running");
  await publish(12, 2);
  await eventually(async () => bodiesOf(await contentOf(here, name)).includes(2));
  expect(bodiesOf(await contentOf(here, name))).toEqual([11, 2]);
});

test("a bridge needs no more than the right to send to its remote, or to consume from it", async () => {
  const [name, here] = [freshName(), await connectTo(near)];
  const rights = { send: ["queue:up"], consume: ["topic:down"] };
  const { broker, as, adminPasswordFile } = await guardedBroker(
    { edge: { password: "admin", rights } },
    { queues: { up: {} }, topics: { down: {} } },
  );
  const login = { type: "relais", servers: broker.servers, user: "edge", password: { file: adminPasswordFile } };
  await declare(here, "connectors", {
    [`${name}-in`]: { ...login, remote: "topic:down", to: name },
    [`${name}-out`]: { ...login, remote: "up", from: name },
  });
  await whenIn(here, `${name}-in`, "running");
  const admin = await as("admin");
  await admin.send("topic:down", "round");
  expect(bodiesOf(await take(await admin.consume("up"), 1))).toEqual(["round"]);
});
