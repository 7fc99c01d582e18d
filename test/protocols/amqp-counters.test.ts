import rhea from "rhea";
import { expect, test } from "vitest";
import { dialAmqp, textPayload } from "../support/amqp.js";
import { bodiesOf, connectTo, freshName, numbers, take, useBroker } from "../support/broker.js";

const broker = useBroker();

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
  const [name, start] = [freshName(), 2 ** 32 - 3];
  const ids = numbers(6).map((number) => (start + number) >>> 0);
  const peer = await dialAmqp(broker).begin({}, { nextOutgoingId: start });
  expect(await peer.sender(0, name, { initialDeliveryCount: start })).toMatchObject({ deliveryCount: start });
  for (const deliveryId of ids) peer.say({ type: "transfer", handle: 0, deliveryId }, textPayload(`${deliveryId}`));
  const accepted = [];
  while (accepted.length < ids.length) {
    const { first, last = first, state } = await peer.next("disposition");
    expect(state).toMatchObject({ type: "accepted" });
    accepted.push(...numbers(((last - first) >>> 0) + 1).map((step) => (first + step) >>> 0));
  }
  expect(accepted).toEqual(ids);
  peer.flow({ handle: 0, deliveryCount: 3, echo: true });
  expect(await peer.next("flow")).toMatchObject({ nextIncomingId: 3, deliveryCount: 3 });
  expect(bodiesOf(await take(await (await connectTo(broker)).consume(name), 6))).toEqual(ids.map(String));
});
