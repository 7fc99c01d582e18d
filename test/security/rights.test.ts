import { Metadata } from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { covers } from "../../lib/access/rights.js";
import { eventually } from "../../scripts/launch.js";
import { allRights, Pass } from "../../services/connection-manager/access/pass.js";
import { adminCalls } from "../../services/connection-manager/admin/call-table.js";
import { callAdmin } from "../../services/connection-manager/admin/calls.js";
import { openLane } from "../../services/shard/engine/lanes.js";
import { Step } from "../../services/shard/engine/step.js";
import { ShardState } from "../../services/shard/state/shard-state.js";
import { browsed, sendAll } from "../conformance/kit.js";
import { bodiesOf, take } from "../support/broker.js";
import { grpcStub, packages } from "../support/grpc.js";
import { basic, denial, guardedBroker } from "../support/logins.js";

const broad = { rights: { send: [">"], consume: [">"], create: [">"] } };
const metadataFor = (user?: string) => Metadata.fromHttp2Headers(user ? { authorization: basic(user) } : {});

/** Gives the relais-code that a call ends with, or "OK". */
function statusOf(client, method: string, request: object, user?: string) {
  return new Promise((resolve) => {
    const onStatus = ({ code, metadata }) => resolve(metadata.get("relais-code")[0] ?? (code === 0 ? "OK" : code));
    const call = client[method].requestStream
      ? client[method](metadataFor(user))
          .on("data", () => {})
          .on("error", () => {})
          .end(request)
      : client[method](request, metadataFor(user), () => {});
    call.on("status", onStatus);
  });
}

/** A session on a stock gRPC client, for commands that the TypeScript client would never give. */
function rawSession(server: string, user: string) {
  const stream = grpcStub(server)
    .session(metadataFor(user))
    .on("error", () => {});
  const events = [];
  stream.on("data", (response) => events.push(...(response.events ?? [])));
  onTestFinished(() => stream.cancel());
  let id = 0;
  return async (command) => {
    const commandId = ++id;
    stream.write({ commands: [{ id: commandId, ...command }] });
    const { reply } = await eventually(
      () => events.find((event) => event.reply?.commandId === commandId) ?? false,
      30_000,
      2,
    );
    return { ...reply, code: reply.failure?.code.replace("ERROR_CODE_", "") };
  };
}

describe("every RPC and command", () => {
  /** A broker with something of the user "owner" for each call to name. */
  async function occupied() {
    const directory = { entry: { destination: "queue:secret" } };
    const guarded = await guardedBroker(
      {
        owner: broad,
        nobody: {},
        other: { rights: { send: ["own"], consume: ["own"], create: ["own"], administer: ["own"] } },
      },
      { directory },
    );
    const owner = await guarded.as("owner");
    await sendAll(owner, "secret", [1, 2]);
    await (await owner.consume("topic:news", { subscription: "s", durable: true })).close();
    const session = await owner.session({ mode: "xa" });
    session.start("branch");
    await session.send("secret", 3);
    session.end();
    await owner.xa.prepare("branch");
    const { origin, sequence } = await (await owner.consume("secret", { prefetch: 1 })).receive();
    const token = [
      (await (await guarded.as("admin")).status()).clusterId,
      origin.queue.shard,
      origin.queue.id,
      sequence,
      1,
    ].join(".");
    const [address, settle] = [
      "queue:secret",
      { queue: origin.queue, runs: [{ firstSequence: sequence, count: 1, deliveryCount: 1 }] },
    ];
    const admin = {
      show: { address },
      status: {},
      list: {},
      apply: { configJson: "{}" },
      delete: { address },
      pause: { address, sending: true },
      browse: { address },
      sift: { address, purge: {} },
      lookup: { name: "entry" },
      listDirectory: {},
      listPrepared: {},
      resolve: { xid: "branch", commit: true },
      drain: { pod: "standalone" },
      stats: { address },
      explain: { address },
      listConnections: {},
      listConnectors: {},
      switchConnector: { name: "any", sending: false },
      disconnect: { user: "owner" },
      beginBackup: {},
      readBackup: {},
      endBackup: { id: "any" },
      restore: { run: "any", accessJson: "{}" },
    };
    const broker = {
      send: { address, messages: [{ text: "x" }] },
      receive: { address },
      ack: { tokens: [token] },
      nack: { tokens: [token] },
    };
    const transaction = { slot: 0, number: 1 };
    const commands = {
      ...admin,
      send: { address, batch: { messages: [{ text: "x" }] } },
      consume: { consumerId: 1, address },
      ack: settle,
      nack: settle,
      begin: settle,
      route: { address },
      closeLane: { shard: 0, id: 1 },
      unsubscribe: { name: "s" },
      commit: { transaction, parts: [{ shard: 0, acks: [settle] }] },
    };
    const ownAffairs = {
      flushConsumer: { consumerId: 1 },
      openLane: {},
      closeConsumer: {},
      restartConsumer: {},
      createTemporary: {},
      rollback: { transaction },
    };
    const isUntouched = async () =>
      expect(await owner.show("secret")).toMatchObject({
        ready: 1,
        inFlight: 1,
        inTransaction: 1,
        sendingPaused: false,
      });
    return {
      server: guarded.broker.grpc,
      calls: { BrokerService: broker, AdminService: admin },
      commands,
      ownAffairs,
      isUntouched,
    };
  }
  const camel = (name: string) => name[0].toLowerCase() + name.slice(1);
  // These show a user only its own things, so they answer with nothing.
  const filtered = ["list", "listDirectory", "listPrepared", "listConnections"];

  test("is refused without credentials, without rights, and with rights to something else", async () => {
    const { server, calls, isUntouched } = await occupied();
    for (const [service, requests] of Object.entries(calls)) {
      const client = grpcStub(server, packages.relais.v1[service]);
      const methods = Object.keys(packages.relais.v1[service].service).map(camel);
      expect(methods.filter((method) => method !== "session").sort()).toEqual(Object.keys(requests).sort());
      for (const method of methods) {
        expect([method, await statusOf(client, method, requests[method] ?? {})]).toEqual([method, "UNAUTHENTICATED"]);
        for (const user of method === "session" ? [] : ["nobody", "other"])
          expect([method, user, await statusOf(client, method, requests[method], user)]).toEqual([
            method,
            user,
            user === "other" && filtered.includes(method) ? "OK" : "PERMISSION_DENIED",
          ]);
      }
    }
    const reflection = grpcStub(server, packages.grpc.reflection.v1.ServerReflection);
    expect(await statusOf(reflection, "serverReflectionInfo", { listServices: "" })).toBe("UNAUTHENTICATED");
    expect(await statusOf(reflection, "serverReflectionInfo", { listServices: "" }, "nobody")).toBe("OK");
    expect(await statusOf(grpcStub(server, packages.grpc.health.v1.Health), "check", {})).toBe("OK");
    await isUntouched();
  });

  test("in a session too", async () => {
    const { server, commands, ownAffairs, isUntouched } = await occupied();
    const { field } = loadSync("relais/v1/broker.proto", { includeDirs: ["proto"] })["relais.v1.Command"].type;
    const harmless = ["id", "hello", "credit", "goodbye", "renew"];
    expect([...Object.keys({ ...commands, ...ownAffairs }), ...harmless].sort()).toEqual(
      field.map(({ name }) => name).sort(),
    );
    const [nobody, other] = [rawSession(server, "nobody"), rawSession(server, "other")];
    for (const [name, value] of Object.entries({ ...commands, ...ownAffairs }))
      expect([name, (await nobody({ [name]: value })).code]).toEqual([name, "PERMISSION_DENIED"]);
    for (const [name, value] of Object.entries(commands)) {
      const reply = await other({ [name]: value });
      if (name === "listConnections") expect(reply[name].connections.map(({ user }) => user)).toEqual(["other"]);
      else if (filtered.includes(name)) expect(reply[name]).toEqual({});
      else expect([name, reply.code]).toEqual([name, name === "closeLane" ? "LANE_BROKEN" : "PERMISSION_DENIED"]);
    }
    const resume = commands.ack.queue;
    expect(await other({ consume: { consumerId: 2, address: "own", resume } })).toMatchObject(denial);
    await isUntouched();
  });
});

test("rights go by pattern, and a wildcard consumer needs a right that covers all that it would get", async () => {
  const rights = {
    send: ["queue:orders.*", "topic:prices.eu.>"],
    consume: ["topic:prices.eu.>", "orders.eu"],
    create: ["queue:orders.eu"],
  };
  const { as } = await guardedBroker({ shop: { rights } }, { topics: { prices: {} } });
  const shop = await as("shop");
  await shop.send("orders.eu", 1);
  await expect(shop.send("orders.us", 1)).rejects.toThrow(/may not create queue:orders.us/);
  await shop.consume("topic:prices.eu.*");
  await shop.send("topic:prices.eu.gold", 1);
  for (const address of ["orders", "orders.eu.dlq", "topic:prices.eu", "topic:prices.us.gold"])
    await expect(shop.send(address, 1)).rejects.toMatchObject({ ...denial, outcome: "refused" });
  for (const address of ["topic:prices.>", "topic:prices.*.gold", "orders.eu.dlq"])
    await expect(shop.consume(address)).rejects.toMatchObject(denial);
  await shop.send("orders.eu", 2);
  expect(await browsed(shop, "orders.eu")).toEqual([1, 2]);
});

test("an administrator of one queue can set it up, but not reach others through it", async () => {
  const { as } = await guardedBroker(
    { keeper: { rights: { administer: ["queue:own.>"] } } },
    { queues: { foreign: {} } },
  );
  const { admin } = await as("keeper");
  await admin.configure("own.a", { deadLetterQueue: "own.dead" });
  const deeds = [
    () => admin.configure("own.a", { deadLetterQueue: "foreign" }),
    () => admin.move("own.a", "foreign"),
    () => admin.move("foreign", "own.a"),
    () => admin.apply({ users: { keeper: { rights: { administer: [">"] } } } }, { merge: true }),
    () => admin.apply({ queues: { "own.a": {} } }),
    () => admin.apply({ autoCreate: false }, { merge: true }),
  ];
  for (const deed of deeds) await expect(deed()).rejects.toMatchObject(denial);
  expect((await admin.list()).map(({ address }) => address)).toEqual(["queue:own.a", "queue:own.dead"]);
});

test("one user cannot touch another's subscriptions, temporary queues, lanes or transactions, whatever its rights", async () => {
  const { as, broker } = await guardedBroker({ ann: broad, bob: broad });
  const [ann, bob] = [await as("ann"), await as("bob")];
  const options = { subscription: "s", durable: true, shared: true };
  await (await ann.consume("topic:news", options)).close();
  await ann.send("topic:news", "private");
  const temporary = await ann.temporaryQueue();
  const deeds = [
    () => bob.consume("topic:news", options),
    () => bob.consume("topic:other", options),
    () => bob.consume("subscription:s"),
    () => bob.consume("subscription:s.dlq"),
    () => bob.unsubscribe("s"),
    ...["subscription:s", temporary].flatMap((address) => [
      () => browsed(bob, address),
      () => bob.show(address),
      () => bob.admin.purge(address),
      () => bob.admin.delete(address),
    ]),
    () => bob.consume(temporary),
  ];
  for (const deed of deeds) await expect(deed(), `${deed}`).rejects.toMatchObject(denial);
  expect((await bob.show("topic:news")).subscriptions).toEqual([]);
  expect(await browsed(await as("admin"), "subscription:s")).toEqual(["private"]);
  await bob.send(temporary, "a reply");
  expect(await (await ann.consume(temporary)).receive()).toMatchObject({ body: "a reply" });

  // Every message's id shows its connection's.
  const [first, second] = [rawSession(broker.grpc, "ann"), rawSession(broker.grpc, "bob")];
  for (const ask of [first, second]) await ask({ hello: { connectionId: "same", generation: 1 } });
  const [{ placement }, { lane }] = [await first({ route: { address: "work" } }), await first({ openLane: {} })];
  const send = {
    address: "work",
    placement,
    ticket: { lane: lane.id, number: 1 },
    transaction: { slot: 0, number: 1 },
    batch: { messages: [{ text: "x" }] },
  };
  expect(await second({ send })).toMatchObject({ code: "LANE_BROKEN" });
  await first({ send });
  await second({ rollback: { transaction: send.transaction, shards: [0] } });
  await second({ goodbye: {} });
  expect(await first({ commit: { transaction: send.transaction, parts: [{ shard: 0, sends: 1 }] } })).toMatchObject({
    code: undefined,
  });
});

test("taking a right away ends what used it, and taking the user away ends its connection", async () => {
  const { as, broker } = await guardedBroker(
    { shop: { rights: { send: ["a"], consume: ["a", "b", "topic:news"] } } },
    { queues: { a: {}, b: {} }, topics: { news: {} } },
  );
  const [{ admin }, shop] = [await as("admin"), await as("shop")];
  await (await shop.consume("topic:news", { subscription: "s", durable: true })).close();
  const [kept, ...lost] = [await shop.consume("a"), await shop.consume("b"), await shop.consume("subscription:s")];
  const waiting = statusOf(grpcStub(broker.grpc), "receive", { address: "b", waitMs: 60_000 }, "shop");
  await eventually(async () => (await shop.show("b")).consumers === 2);
  await admin.apply({ users: { shop: { rights: { consume: ["a"] } } } }, { merge: true });
  for (const consumer of lost) await expect(consumer.receive()).rejects.toMatchObject(denial);
  expect(await waiting).toBe("PERMISSION_DENIED");
  await shop.send("a", 1);
  expect(await kept.receive()).toMatchObject({ body: 1 });
  expect(await admin.apply({})).toEqual(["remove user shop"]);
  await expect(take(kept, 9)).rejects.toMatchObject({ code: "UNAUTHENTICATED" });
});

test.each([
  [
    "user",
    { users: { shop: { limits: { connections: 2, consumers: 2, destinations: 2, sendRate: 1 } } } },
    /The user shop is at its limit/,
  ],
  ["broker", { limits: { connections: 3, consumers: 2, destinations: 2, sendRate: 1 } }, /This broker is at its limit/],
])(
  "a %s's limits on connections, consumers, destinations and sends give a refusal that names them",
  async (_, config, cause) => {
    const { as } = await guardedBroker({ shop: broad });
    const { admin } = await as("admin");
    await admin.apply(config, { merge: true });
    const refusal = (setting: string) => ({
      code: "LIMIT_REACHED",
      outcome: "refused",
      message: expect.stringMatching(new RegExp(`${cause.source}.*limits.${setting}`)),
    });
    const [shop, second] = [await as("shop"), await as("shop")];
    await expect(as("shop")).rejects.toMatchObject(refusal("connections"));
    await second.close();
    await eventually(() => as("shop"));
    const consumers = [await shop.consume("a"), await shop.consume("b")];
    await expect(shop.consume("a")).rejects.toMatchObject(refusal("consumers"));
    await consumers[1].close();
    await expect(shop.consume("c")).rejects.toMatchObject(refusal("destinations"));
    await admin.delete("b");
    await shop.consume("c");
    expect(await Promise.allSettled([shop.send("a", 1), shop.send("a", 2)])).toMatchObject([
      { status: "fulfilled" },
      { reason: refusal("sendRate") },
    ]);
    await eventually(() => shop.send("a", 3));
    expect(bodiesOf(await take(consumers[0], 2))).toEqual([1, 3]);
  },
);

test.each([
  ["topic:a.>", "topic:a.b.c", true],
  ["topic:a.>", "topic:a", false],
  ["topic:a.>", "topic:a.*.>", true],
  ["topic:a.*", "topic:a.>", false],
  ["topic:a.*", "topic:a.*", true],
  ["topic:a.b", "topic:a.*", false],
  ["topic:a.*.>", "topic:a.>", false],
  ["queue:>", "topic:a", false],
  ["queue:a", "queue:ab", false],
  ["queue:*", "queue:a.dlq", false],
  [">", "topic:a.>", true],
])("whether %s covers %s is %s", (pattern, address, expected) => {
  expect(covers([pattern], address)).toBe(expected);
});

test("a repeat that the send rate cuts short gets the first answer, and a unary receive counts as a consumer", async () => {
  const { broker } = await guardedBroker({ slow: { ...broad, limits: { sendRate: 100, consumers: 0 } } });
  const ask = rawSession(broker.grpc, "slow");
  const [{ placement }, { lane }] = [await ask({ route: { address: "q" } }), await ask({ openLane: { shard: 0 } })];
  const send = {
    address: "q",
    placement,
    ticket: { lane: lane.id, number: 1 },
    batch: { messages: Array(100).fill({ text: "x" }) },
  };
  expect([(await ask({ send })).sent, (await ask({ send })).sent]).toEqual([{ stored: 100 }, { stored: 100 }]);
  expect(await statusOf(grpcStub(broker.grpc), "receive", { address: "q" }, "slow")).toBe("LIMIT_REACHED");
});

test("one user can take only half of a shard's lanes", () => {
  const step = new Step(new ShardState(), 0, 0, 0);
  for (let count = 0; count < 100_000; count++) openLane(step, "greedy");
  expect(() => openLane(step, "greedy")).toThrow(/greedy is at its limit of 100000 open lanes/);
  expect(openLane(step, "other")).toBe(100_001);
});

test("a purge is audited whatever cursor it starts with", async () => {
  const lines = [];
  const pass = new Pass("ann", allRights, [], "", (fields) => lines.push(fields));
  vi.spyOn(adminCalls, "sift").mockResolvedValueOnce({ count: 3, next: undefined });
  await callAdmin("sift", undefined, { address: "q", cursor: {} }, { pass, timeoutMs: 1 });
  expect(lines).toMatchObject([{ call: "sift", address: "q", count: 3 }]);
});
