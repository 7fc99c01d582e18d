import rhea from "rhea";
import RheaSession from "rhea/lib/session.js";
import { expect, onTestFinished, test, vi } from "vitest";
import { accepted } from "../../lib/amqp/performatives.js";
import { AmqpSession } from "../../services/connection-manager/amqp/amqp-session.js";
import { dialAmqp, textPayload } from "../support/amqp.js";
import { bridge, whenHolding } from "../support/bridges.js";
import { bodiesOf, connectTo, freshName, numbers, take, useBroker } from "../support/broker.js";
import { whenEmpty } from "../support/connectors.js";

const broker = useBroker();
const start = 2 ** 32 - 3;
const ids = numbers(6).map((number) => (start + number) >>> 0);

/** The broker's sessions and sending links begin as if they had been in use for days. */
function startBrokerNearWrap() {
  const { send } = AmqpSession.prototype;
  const spy = vi.spyOn(AmqpSession.prototype, "send").mockImplementation(function (body, payload) {
    if (body.type === "begin") {
      this.transmitter.nextOutgoingId = this.transmitter.nextDeliveryId = body.nextOutgoingId = start;
    } else if (body.type === "attach" && !body.isReceiver) {
      const link = Array.from(this.links.values()).find(({ handle }) => handle === body.handle);
      link.deliveryCount = body.initialDeliveryCount = start;
    }
    send.call(this, body, payload);
  });
  onTestFinished(() => spy.mockRestore());
}

async function filledQueue(bodies: string[]) {
  const [name, native] = [freshName(), await connectTo(broker)];
  await Promise.all(bodies.map((body) => native.send(name, body)));
  return { name, native };
}

test.each([0, 1])("timed receives at prefetch %i have every drain answered, idle and under load", async (prefetch) => {
  const [name, native, peer] = [freshName(), await connectTo(broker), await dialAmqp(broker).begin()];
  await peer.receiver(0, name);
  let [deliveryCount, settled] = [0, 0];
  const transfers = () => peer.frames.filter(({ type }) => type === "transfer");
  async function receive() {
    // With a prefetch the credit is out already when the wait ends, so a message may cross the drain.
    if (prefetch > 0) {
      peer.flow({ handle: 0, deliveryCount, linkCredit: 1 });
      await native.show(name);
    }
    peer.flow({ handle: 0, deliveryCount, linkCredit: 1, drain: true });
    deliveryCount++;
    expect(await peer.next("flow", ({ handle }) => handle === 0)).toMatchObject({ deliveryCount, linkCredit: 0 });
    for (const { deliveryId: first } of transfers().slice(settled)) {
      peer.say({ type: "disposition", isReceiver: true, first, settled: true, state: { type: "accepted" } });
      settled++;
    }
  }
  for (const _ of numbers(20)) await receive();
  expect(settled).toBe(0);
  const sending = (async () => {
    for (const number of numbers(100)) await native.send(name, `${number}`);
  })();
  while (settled < 100) await receive();
  await sending;
  expect(transfers().map(({ payload }) => rhea.message.decode(payload).body)).toEqual(numbers(100).map(String));
});

test("transfer ids, delivery ids and delivery counts wrap at 2^32", async () => {
  const name = freshName();
  const peer = await dialAmqp(broker).begin({}, { nextOutgoingId: start });
  expect(await peer.sender(0, name, { initialDeliveryCount: start })).toMatchObject({ deliveryCount: start });
  for (const deliveryId of ids) peer.say({ type: "transfer", handle: 0, deliveryId }, textPayload(`${deliveryId}`));
  const confirmed = [];
  while (confirmed.length < ids.length) {
    const { first, last = first, state } = await peer.next("disposition");
    expect(state).toMatchObject({ type: "accepted" });
    confirmed.push(...numbers(((last - first) >>> 0) + 1).map((step) => (first + step) >>> 0));
  }
  expect(confirmed).toEqual(ids);
  peer.flow({ handle: 0, deliveryCount: 3, echo: true });
  expect(await peer.next("flow")).toMatchObject({ nextIncomingId: 3, deliveryCount: 3 });
  expect(bodiesOf(await take(await (await connectTo(broker)).consume(name), 6))).toEqual(ids.map(String));
});

test("the broker's own ids wrap too, and window, credit and a range of outcomes hold across the wrap", async () => {
  startBrokerNearWrap();
  const { name, native } = await filledQueue(numbers(8).map(String));
  const peer = await dialAmqp(broker).begin({}, { incomingWindow: 4 });
  const sentIds = () => peer.frames.filter(({ type }) => type === "transfer").map(({ deliveryId }) => deliveryId);
  await peer.receiver(0, name, {}, { rcvSettleMode: 1 });
  // Each grant is counted from before the wrap, as by a peer that has seen no transfer yet.
  const grant = { handle: 0, deliveryCount: start, linkCredit: 6, nextIncomingId: start };
  peer.flow({ ...grant, incomingWindow: 4 });
  for (const _ of numbers(4)) await peer.next("transfer");
  peer.flow({ ...grant, incomingWindow: 4, echo: true });
  expect(await peer.next("flow")).toMatchObject({ nextOutgoingId: 1, deliveryCount: 1, linkCredit: 2 });
  peer.flow({ ...grant, drain: true });
  expect(await peer.next("flow")).toMatchObject({ nextOutgoingId: 3, deliveryCount: 3, linkCredit: 0 });
  expect(sentIds()).toEqual(ids);

  peer.say({ type: "disposition", isReceiver: true, first: ids[1], last: ids[4], state: accepted });
  await peer.next("disposition", ({ last }) => last === ids[4]);
  peer.say({ type: "detach", handle: 0, closed: true });
  await peer.next("detach");
  expect(bodiesOf(await take(await native.consume(name), 4))).toEqual(["0", "5", "6", "7"]);
});

const farSide = (name: string) => ({ type: "amqp", url: `amqp://${broker.amqp}`, remote: `queue:${name}` });

test("a bridge brings each message in once from a broker whose ids wrap", async () => {
  startBrokerNearWrap();
  const bodies = numbers(600).map(String);
  const { name, native } = await filledQueue(bodies);
  await bridge(native, name, { ...farSide(name), to: `${name}.here` });
  await whenEmpty(native, name);
  expect(bodiesOf(await whenHolding(native, `${name}.here`, bodies.length))).toEqual(bodies);
});

test("a bridge sends on when its own transfer ids run out", async () => {
  const { begin } = RheaSession.prototype;
  const spy = vi.spyOn(RheaSession.prototype, "begin").mockImplementationOnce(function () {
    this.outgoing.next_transfer_id = this.local.begin.next_outgoing_id = start;
    begin.call(this);
  });
  onTestFinished(() => spy.mockRestore());
  // The far side renews its window at each message, so also with an id that has wrapped.
  const { settle } = AmqpSession.prototype;
  const renewing = vi.spyOn(AmqpSession.prototype, "settle").mockImplementation(function (...settled) {
    this.sendFlow();
    settle.apply(this, settled);
  });
  onTestFinished(() => renewing.mockRestore());
  const bodies = numbers(20).map(String);
  const { name, native } = await filledQueue(bodies);
  await bridge(native, name, { ...farSide(`${name}.there`), from: name });
  await whenEmpty(native, name);
  expect(bodiesOf(await whenHolding(native, `${name}.there`, bodies.length))).toEqual(bodies);
});
