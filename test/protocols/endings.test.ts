import { text } from "node:stream/consumers";
import { describe, expect, test } from "vitest";
import { symbolPair, typed } from "../../lib/amqp/values.js";
import { connectRhea, dialAmqp, inboxOf } from "../support/amqp.js";
import { connectTo, useBroker } from "../support/broker.js";
import { openHttp } from "../support/http.js";
import { basic, guardedBroker } from "../support/logins.js";
import { connectStomp } from "../support/stomp.js";

/** Each takes a message from "orders" and keeps it. `ended` gives the broker's last words. */
const holders = {
  async amqp(broker) {
    const connection = await connectRhea(broker, { username: "shop", password: "shop" });
    await inboxOf(connection.open_receiver({ source: "orders", autoaccept: false }))();
    return {
      ended: new Promise((resolve) => connection.on("connection_error", ({ error }) => resolve(error.description))),
    };
  },
  async stomp(broker) {
    const stomp = await connectStomp(broker, { login: "shop", passcode: "shop" });
    stomp.write("SUBSCRIBE", { id: 1, destination: "orders", ack: "client" });
    await stomp.next();
    return { ended: stomp.closed.then(() => stomp.frames[0].body) };
  },
  async sse({ http }) {
    return {
      ended: text(await openHttp(http, "/v1/queues/orders/events", { headers: { authorization: basic("shop") } })),
    };
  },
};
const endings = {
  "a disconnect": [(admin) => admin.disconnect({ user: "shop" }), /An administrator has ended/],
  "the user's removal": [(admin) => admin.apply({ users: {}, queues: { orders: {} } }), /no longer valid/],
  "the loss of a right": [
    (admin) =>
      admin.apply({ users: { shop: { password: "shop", rights: { send: ["orders"] } } }, queues: { orders: {} } }),
    /has lost a right/,
  ],
} as const;

describe.each(Object.keys(holders))("a consumer over %s", (protocol) => {
  test.each(Object.keys(endings))("is ended by %s, and gives its message and its connection back", async (ending) => {
    const users = { shop: { rights: { consume: ["orders"] } } };
    const { broker, as } = await guardedBroker(users, { queues: { orders: {} } });
    const native = await as("admin");
    await native.send("orders", "held");
    const { ended } = await holders[protocol](broker);
    await expect.poll(() => native.show("orders")).toMatchObject({ inFlight: 1 });
    const [end, lastWords] = endings[ending];
    await end(native.admin);
    expect(await ended).toMatch(lastWords);
    await expect.poll(() => native.show("orders"), { timeout: 30_000 }).toMatchObject({ ready: 1, consumers: 0 });
    expect((await native.admin.connections()).connections.map(({ user }) => user)).toEqual(["admin"]);
  });
});

describe("a subscription that fails", () => {
  const broker = useBroker();
  const isAllGone = async () => {
    const { admin } = await connectTo(broker);
    await expect.poll(() => admin.list(), { timeout: 30_000 }).toEqual([]);
  };

  test("over AMQP takes its temporary queue along, and leaves the session", async () => {
    const peer = await dialAmqp(broker).begin();
    const described = {
      descriptor: typed("symbol", "apache.org:selector-filter:string"),
      value: typed("string", "(("),
    };
    await peer.receiver(0, undefined, {
      dynamic: true,
      filter: [symbolPair("selector", typed("described", described))],
    });
    expect((await peer.next("detach")).error.description).toMatch(/selector/);
    await isAllGone();
    expect((await peer.receiver(1, undefined, { dynamic: true })).source.address).toBeDefined();
  });

  test("over STOMP takes its temporary queue along", async () => {
    const subscribing = (await connectStomp(broker)).ask("SUBSCRIBE", {
      id: 1,
      destination: "/temp-queue/a",
      selector: "((",
    });
    await expect(subscribing).rejects.toMatchObject({ code: "INVALID_SELECTOR" });
    await isAllGone();
  });
});
