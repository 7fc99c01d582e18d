import fc from "fast-check";
import { afterEach, beforeEach, expect, test } from "vitest";
import { amqpHeader, saslHeader } from "../../lib/amqp/frames.js";
import { accepted } from "../../lib/amqp/performatives.js";
import { MiB } from "../../lib/message/limits.js";
import {
  commandOf,
  connectRhea,
  dialAmqp,
  frameOf,
  inboxOf,
  mutated,
  sendOddMessage,
  sendWith,
  textPayload,
} from "../support/amqp.js";
import { freshName, numbers, useBroker } from "../support/broker.js";

const broker = useBroker();
const hex = (text: string) => Buffer.from(text.replaceAll(" ", ""), "hex");
const begin = { type: "begin", nextOutgoingId: 0, incomingWindow: 100, outgoingWindow: 100 } as const;
const attach = { type: "attach", name: "a", handle: 0, isReceiver: false, target: { type: "target" } } as const;

// Another client is connected throughout each test, and must not notice.
let passOne: () => Promise<unknown>;
beforeEach(async () => {
  const [name, connection] = [freshName(), await connectRhea(broker)];
  const [sender, next] = [connection.open_sender(name), inboxOf(connection.open_receiver(name))];
  passOne = async () => (await sendWith(sender, { body: "fine" })) ?? (await next()).message.body;
});
afterEach(async () => expect(await passOne()).toBe("fine"));

async function failureOf(peer: ReturnType<typeof dialAmqp>) {
  const { error } = await peer.next("close");
  await peer.closed;
  return `${error.condition} ${error.description}`;
}

test.each([
  ["AMQP 0-9-1", Buffer.from("AMQP\0\0\x09\x01"), "not-implemented This port speaks AMQP 1.0"],
  ["HTTP", Buffer.from("GET / HTTP/1.1\r\n\r\n"), "not-implemented"],
  ["a large frame before the open", Buffer.concat([amqpHeader, hex("00010000 02000000")]), "framing-error"],
  ["a begin before the open", Buffer.concat([amqpHeader, frameOf(begin)]), "illegal-state"],
  [
    "a tiny max-frame-size",
    Buffer.concat([amqpHeader, frameOf({ type: "open", containerId: "", maxFrameSize: 9 })]),
    "512",
  ],
])("%s is answered with the right header and an error", async (_, bytes, failure) => {
  const peer = dialAmqp(broker);
  peer.socket.write(bytes);
  expect(await failureOf(peer)).toContain(failure);
  expect(peer.headers).toEqual([amqpHeader]);
});

test.each([
  ["an oversized frame", hex("ffffffff 02000000"), "framing-error A frame must take from 8 to 1048576 bytes"],
  ["an undersized frame", hex("00000000 02000000"), "framing-error"],
  ["a wrong data offset", hex("00000008 09000000"), "data offset"],
  ["a SASL frame", frameOf({ type: "sasl-init", mechanism: "PLAIN" }), "illegal-state"],
  ["an unknown performative", hex("0000000c 02000000 00539945"), "decode-error"],
  ["a missing field", hex("0000000c 02000000 00531245"), "attach lacks its name"],
  ["a field of the wrong type", hex("0000000f 02000000 005316c0020141"), "handle of detach has the wrong type"],
  ["a second open", frameOf({ type: "open", containerId: "" }), "illegal-state"],
  ["a channel over the limit", frameOf(begin, undefined, 5000), "channel-max"],
  ["a channel without a session", frameOf(attach, undefined, 1), "has no session"],
  ["a handle over the limit", frameOf({ ...attach, handle: 1 << 20 }), "handle-max"],
  ["a handle in use", Buffer.concat([frameOf(attach), frameOf(attach)]), "session:handle-in-use"],
  ["an unknown handle", frameOf({ type: "transfer", handle: 3 }), "session:unattached-handle"],
  ["a truncated frame", frameOf(attach).subarray(0, 20), "in the middle of a frame"],
])("%s ends the connection with an error", async (_, bytes, failure) => {
  const peer = await dialAmqp(broker).begin();
  peer.socket.end(bytes);
  expect(await failureOf(peer)).toContain(failure);
});

test("an unknown mechanism fails the login", async () => {
  const peer = dialAmqp(broker);
  peer.socket.write(Buffer.concat([saslHeader, frameOf({ type: "sasl-init", mechanism: "EXTERNAL" })]));
  expect((await peer.next("sasl-outcome")).code).toBe(1);
  await peer.closed;
});

test("an opening that drips is cut off", async () => {
  const peer = dialAmqp(broker);
  const bytes = [...amqpHeader, ...frameOf({ type: "open", containerId: "x".repeat(250) })];
  const dripping = setInterval(() => peer.socket.write(Buffer.from(bytes.splice(0, 1))), 100);
  expect(await passOne()).toBe("fine");
  expect(await failureOf(peer).finally(() => clearInterval(dripping))).toContain("was not opened within");
});

test("a transfer without credit, an endless one and a refused one that is settled each end only their link", async () => {
  const peer = await dialAmqp(broker).begin();
  const conditionOfDetach = async () => (await peer.next("detach")).error.condition;
  peer.socket.write(Buffer.concat([frameOf(attach), frameOf({ type: "transfer", handle: 0, deliveryId: 0 })]));
  expect(await conditionOfDetach()).toBe("amqp:link:transfer-limit-exceeded");
  await peer.sender(1, freshName());
  for (const _ of numbers(40))
    peer.say({ type: "transfer", handle: 1, deliveryId: 1, more: true }, Buffer.alloc(MiB / 2));
  expect(await conditionOfDetach()).toBe("amqp:link:message-size-exceeded");
  await peer.sender(2, freshName());
  peer.say({ type: "transfer", handle: 2, deliveryId: 2, settled: true }, Buffer.from("junk"));
  expect(await conditionOfDetach()).toBe("amqp:decode-error");
});

test("unfinished messages on many links are bounded together", async () => {
  const peer = await dialAmqp(broker).begin();
  for (const handle of numbers(5)) await peer.sender(handle, freshName());
  for (const index of numbers(140))
    peer.say({ type: "transfer", handle: index % 5, deliveryId: index % 5, more: true }, Buffer.alloc(MiB / 2));
  expect(await failureOf(peer)).toContain("at most 64 MiB");
});

test("a stored message that AMQP cannot express still reaches its consumer", async () => {
  const name = freshName();
  await sendOddMessage(broker, name);
  const { message } = await inboxOf((await connectRhea(broker)).open_receiver(name))();
  expect(message).toMatchObject({ body: [1, "two"], message_id: "ID:double:1.5", to: name });
});

test("damaged and reordered frames never cause an internal error, and every connection is ended", async () => {
  const [address, txnId] = [freshName(), Buffer.from("1")];
  const state = { type: "transactional-state", txnId, outcome: accepted } as const;
  const receive = (handle: number, source?: object) =>
    frameOf({ ...attach, name: "r", handle, isReceiver: true, source: source && { type: "source", ...source } });
  const credit = (handle: number) =>
    frameOf({ type: "flow", incomingWindow: 99, handle, linkCredit: 9, drain: true, echo: true });
  const transfer = (handle: number, deliveryId: number, payload: Buffer, more = {}) =>
    frameOf({ type: "transfer", handle, deliveryId, ...more }, payload);
  const acts = [
    [
      ...[frameOf({ ...attach, target: { type: "target", address } }), receive(2, { address })],
      frameOf({ ...attach, handle: 1, target: { type: "coordinator" } }),
      ...[receive(3, { address, distributionMode: "copy" }), receive(4, { dynamic: true })],
      ...[receive(5, { address: `topic:${address}`, durable: 2 }), receive(6)],
    ],
    [
      ...[transfer(0, 0, textPayload("a")), transfer(1, 1, commandOf({ type: "declare" }))],
      ...[transfer(0, 2, textPayload("b"), { state, more: true }), transfer(0, 2, Buffer.alloc(0))],
      ...[2, 3, 6].map(credit),
    ],
    [
      frameOf({ type: "disposition", isReceiver: true, first: 0, state }),
      frameOf({ type: "disposition", isReceiver: true, first: 0, last: 5, state: { type: "released" } }),
      transfer(1, 3, commandOf({ type: "discharge", txnId })),
      ...numbers(6).map((handle) => frameOf({ type: "detach", handle, closed: true })),
      frameOf({ type: "end" }),
    ],
  ];
  const all = acts.flat();
  const edits = fc.array(fc.tuple(fc.nat(), fc.nat(255)), { minLength: 1, maxLength: 2 });
  const change = fc.tuple(
    fc.nat(all.length - 1),
    fc.oneof(edits, fc.constantFrom(...all), fc.constant(Buffer.alloc(0))),
  );
  const conditions = new Set<string>();
  const play = async (changes: [number, Buffer | [number, number][]][]) => {
    const peer = await dialAmqp(broker).begin();
    const changed = (frame: Buffer) => {
      const how = changes.find(([index]) => all[index] === frame)?.[1] ?? frame;
      // A frame that claimed more bytes than it has would only be waited for.
      return Buffer.isBuffer(how) ? how : Buffer.concat([frame.subarray(0, 4), mutated(frame.subarray(4), how)]);
    };
    for (const [index, act] of acts.entries()) {
      // The answer to a link's attach follows those to the attaches before it.
      const name = `after ${index}`;
      const marker = index < 2 ? [frameOf({ ...attach, name, handle: 100 + index })] : [frameOf({ type: "close" })];
      peer.socket.write(Buffer.concat([...act.map(changed), ...marker]));
      const hasEnded = await peer
        .next("attach", (frame) => frame.name === name)
        .then(
          () => false,
          () => true,
        );
      if (hasEnded) break;
    }
    await peer.closed;
    expect(peer.frames.at(-1).type).toBe("close");
    for (const frame of peer.frames) {
      const error = frame.error ?? frame.state?.error ?? frame.state?.outcome?.error;
      if (error !== undefined) conditions.add(error.condition);
      expect(error?.condition, error?.description).not.toBe("amqp:internal-error");
    }
  };
  await fc.assert(fc.asyncProperty(fc.array(change, { maxLength: 3 }), play), {
    seed: 7,
    numRuns: 400,
    endOnFailure: true,
  });
  expect(conditions.size).toBeGreaterThan(6);
});
