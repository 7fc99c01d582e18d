import { once } from "node:events";
import { exportJWK, generateKeyPair, SignJWT } from "jose";
import rhea from "rhea";
import { describe, expect, test } from "vitest";
import { jms, StreamBody } from "../../client/index.js";
import { saslHeader } from "../../lib/amqp/frames.js";
import { accepted } from "../../lib/amqp/performatives.js";
import { symbolPair, typed } from "../../lib/amqp/values.js";
import { startBroker } from "../../server/index.js";
import {
  commandOf,
  connectRhea,
  dialAmqp,
  frameOf,
  inboxOf,
  openTransaction,
  sendWith,
  textPayload,
} from "../support/amqp.js";
import { bodiesOf, connectTo, freshName, numbers, take, useBroker } from "../support/broker.js";
import { cliFor } from "../support/cli.js";
import { guardedBroker } from "../support/logins.js";

const broker = useBroker();
const asJms = { properties: [symbolPair("product", typed("string", "QpidJMS"))] };
const bodyOf = ({ payload }) => rhea.message.decode(payload).body;

async function queueOf(bodies: string[], settings = {}) {
  const [name, native] = [freshName(), await connectTo(broker)];
  await native.admin.configure(name, settings);
  await Promise.all(bodies.map((body) => native.send(name, body)));
  const settlesAt = (counts: object) => expect.poll(() => native.show(name), { timeout: 30_000 }).toMatchObject(counts);
  return { name, native, settlesAt };
}

describe("messages", () => {
  test("from AMQP to AMQP, the bare message, its annotations and its footer are kept", async () => {
    const [name, connection] = [freshName(), await connectRhea(broker)];
    const sent = {
      ...{ durable: true, priority: 7, message_id: 12, correlation_id: "c", user_id: "me", to: "elsewhere" },
      ...{ subject: "s", reply_to: "amqp://far/away", content_type: "a/b", content_encoding: "gzip" },
      ...{ creation_time: new Date(5), absolute_expiry_time: new Date(Date.now() + 3_600_000) },
      ...{ group_id: "g", group_sequence: 3, reply_to_group_id: "h", footer: { "x-opt-sum": 1 } },
      message_annotations: { "x-opt-own": [1, "two"], "amqp:to": "no", tracestate: "a=b" },
      application_properties: { region: "eu", none: null },
      body: { list: [1, 2.5, null], when: new Date(7) },
    };
    expect(await sendWith(connection.open_sender(name), sent)).toBeUndefined();
    const filter = rhea.filter.selector("JMSXUserID = 'me' AND JMSXGroupSeq = 3");
    const { message } = await inboxOf(connection.open_receiver({ source: { address: name, filter } }))();
    expect({ ...message, user_id: String(message.user_id) }).toMatchObject(sent);
    expect(message.application_properties).toEqual(sent.application_properties);
  });

  test("headers become the message's own, and several data sections one body", async () => {
    const { name, native } = await queueOf([]);
    const traceparent = `00-${"1".repeat(32)}-${"2".repeat(16)}-01`;
    await sendWith((await connectRhea(broker)).open_sender(`queue://${name}`), {
      ...{ priority: 200, ttl: 60_000, subject: "t", group_id: "g", reply_to: "topic://a.b" },
      application_properties: { traceparent, long: rhea.types.wrap_long(5) },
      body: rhea.message.data_sections([Buffer.from([1]), Buffer.from([2, 3])]),
    });
    const [message] = await take(await native.consume(name), 1);
    expect(message.toJSON()).toMatchObject({
      priority: 9,
      persistent: false,
      type: "t",
      group: "g",
      replyTo: "topic:a.b",
    });
    expect([...(message.body as Uint8Array)]).toEqual([1, 2, 3]);
    expect(message.properties.long).toBe(5n);
    expect(message.producerSpan?.traceId).toBe("1".repeat(32));
    expect(message.expiresAtMs).toBeGreaterThan(Date.now());
  });

  test.each([
    ["text", 5, "text"],
    [{ a: 1 }, 5, '{"a":1}'],
    [new Uint8Array([1]), 3, { content: Buffer.from([1]) }],
    [new Map([["a", jms.byte(1)]]), 2, { a: 1 }],
    [new Map([[1, 2]]), 1, { 1: 2 }],
    [new StreamBody([1, "b"]), 4, { content: [1, "b"] }],
  ])("the body %o is marked with its JMS type", async (body, type, expected) => {
    const { name, native } = await queueOf([]);
    await native.send(name, body, { replyTo: "topic:answers" });
    const { message } = await inboxOf((await connectRhea(broker)).open_receiver(name))();
    expect(message).toMatchObject({ body: expected, to: name, reply_to: "topic:answers", durable: true });
    expect(message.message_annotations).toEqual({
      "x-opt-jms-msg-type": type,
      "x-opt-jms-dest": 0,
      "x-opt-jms-reply-to": 1,
    });
  });

  test.each([
    ["message_annotations", "x-opt-delivery-time", Date.now() + 3_600_000],
    ["message_annotations", "x-opt-delivery-delay", 3_600_000],
    ["application_properties", "_AMQ_SCHED_DELIVERY", Date.now() + 3_600_000],
    ["application_properties", "AMQ_SCHEDULED_DELAY", 3_600_000],
  ])("%s delay a message by %s", async (part, key, value) => {
    const { name, settlesAt } = await queueOf([]);
    await sendWith((await connectRhea(broker)).open_sender(name), { [part]: { [key]: value }, body: "" });
    await settlesAt({ ready: 0, delayed: 1 });
  });

  test.each([
    ["QpidJMS", { message_id: "same" }, 1],
    ["QpidJMS", { message_id: "x".repeat(1000) }, 1],
    ["other", { message_id: "same" }, 2],
    ["other", { application_properties: { _AMQ_DUPL_ID: "same" } }, 1],
    ["other", { application_properties: { _HQ_DUPL_ID: Buffer.from("same") } }, 1],
  ])("%s sends one message twice (%#)", async (product, fields, ready) => {
    const { name, native } = await queueOf([]);
    const sender = (await connectRhea(broker, { properties: { product } })).open_sender(name);
    for (const body of ["a", "b"]) expect(await sendWith(sender, { ...fields, body })).toBeUndefined();
    expect((await native.show(name)).ready).toBe(ready);
  });

  test("a dead letter is redriven although its id is remembered", async () => {
    const { name, native, settlesAt } = await queueOf([]);
    const connection = await connectRhea(broker, { properties: { product: "QpidJMS" } });
    await sendWith(connection.open_sender(name), { message_id: "once", body: "a" });
    const next = inboxOf(connection.open_receiver({ source: name, autoaccept: false }));
    (await next()).delivery.reject();
    await settlesAt({ deadLetters: 1 });
    await native.admin.redrive(`${name}.dlq`);
    expect((await next()).message.message_id).toBe("once");
  });

  test("a refusal is a rejection with its cause, and the link goes on", async () => {
    const { name, settlesAt } = await queueOf(["full"], { limits: { messages: 1 } });
    const sender = (await connectRhea(broker)).open_sender({ target: {} });
    expect(await sendWith(sender, { to: name, body: "" })).toMatchObject({
      condition: "amqp:resource-limit-exceeded",
      info: { "relais-code": "QUEUE_FULL" },
    });
    expect((await sendWith(sender, { body: "" })).description).toContain('"to"');
    expect((await sendWith(sender, { to: "a b", body: "" })).condition).toBe("amqp:not-found");
    const nested = { to: name, application_properties: { list: [1] }, body: "" };
    expect((await sendWith(sender, nested)).condition).toBe("amqp:invalid-field");
    expect(await sendWith(sender, { to: freshName(), body: "" })).toBeUndefined();
    await settlesAt({ ready: 1 });
  });
});

describe("links", () => {
  test("more sends than one grant of credit or of window are all accepted, in ranges", async () => {
    const { name, native } = await queueOf([]);
    const peer = await dialAmqp(broker).begin();
    let grant = await peer.sender(0, name);
    for (let sent = 0; sent < 20_000; grant = await peer.next("flow", ({ handle }) => handle === 0)) {
      const frames = numbers(grant.deliveryCount + grant.linkCredit - sent).map(() =>
        frameOf({ type: "transfer", handle: 0, deliveryId: sent++ }, textPayload("")),
      );
      peer.socket.write(Buffer.concat(frames));
    }
    peer.say({ type: "close" });
    await peer.closed;
    const ranges = peer.frames.filter(({ type }) => type === "disposition");
    expect(ranges.reduce((sum, { first, last }) => sum + last - first + 1, 0)).toBe((await native.show(name)).ready);
    expect(ranges.length).toBeLessThan(1000);
  });

  test("a large message keeps to the frame size and the session's window, and a drain waits for its end", async () => {
    const text = "é".repeat(3000);
    const { name } = await queueOf([text]);
    const peer = await dialAmqp(broker).begin({ maxFrameSize: 512 }, { incomingWindow: 2 });
    await peer.receiver(0, name);
    peer.flow({ handle: 0, linkCredit: 5, drain: true, incomingWindow: 2 });
    for (const _ of [1, 2]) await peer.next("transfer");
    peer.flow({ incomingWindow: 0, echo: true });
    expect(await peer.next("flow")).toMatchObject({ nextOutgoingId: 2 });
    peer.flow({});
    expect(await peer.next("flow")).toMatchObject({ handle: 0, deliveryCount: 5, linkCredit: 0, drain: true });
    const parts = peer.frames.filter(({ type }) => type === "transfer").map(({ payload }) => payload);
    expect(Math.max(...parts.map(({ length }) => length))).toBeLessThan(512);
    expect(bodyOf({ payload: Buffer.concat(parts) })).toBe(text);
  });

  test("an aborted delivery is dropped, and one in many frames is joined", async () => {
    const { name, native } = await queueOf([]);
    const peer = await dialAmqp(broker).begin();
    await peer.sender(0, name);
    peer.say({ type: "transfer", handle: 0, deliveryId: 0, more: true }, textPayload("aborted"));
    peer.say({ type: "transfer", handle: 0, aborted: true });
    for (const byte of textPayload("whole"))
      peer.say({ type: "transfer", handle: 0, deliveryId: 1, more: true }, Buffer.of(byte));
    peer.say({ type: "transfer", handle: 0 });
    expect(await peer.next("disposition")).toMatchObject({ first: 1, state: accepted });
    expect(bodiesOf(await take(await native.consume(name), 1))).toEqual(["whole"]);
  });

  test("each outcome has its effect, and what is given back is there for the very next drain", async () => {
    const { name, settlesAt } = await queueOf(["accepted", "released", "failed", "rejected", "not here"]);
    const peer = await dialAmqp(broker).begin();
    await peer.receiver(0, name);
    peer.flow({ handle: 0, linkCredit: 5, drain: true });
    await peer.next("flow");
    const states = [
      ...[accepted, { type: "released" }, { type: "modified", deliveryFailed: true }, { type: "rejected" }],
      { type: "modified", undeliverableHere: true },
    ];
    peer.socket.cork();
    for (const [first, state] of states.entries())
      peer.say({ type: "disposition", isReceiver: true, first, settled: true, state });
    peer.flow({ handle: 0, deliveryCount: 5, linkCredit: 5, drain: true });
    peer.socket.uncork();
    await peer.next("flow");
    const again = peer.frames.filter(({ type }) => type === "transfer").slice(5);
    expect(
      again.map(({ payload }) => rhea.message.decode(payload)).map((each) => [each.body, each.delivery_count ?? 0]),
    ).toEqual([
      ["released", 0],
      ["failed", 1],
    ]);
    await settlesAt({ inFlight: 2, deadLetters: 2 });
    const { message } = await inboxOf((await connectRhea(broker)).open_receiver(`${name}.dlq`))();
    expect(message.application_properties).toEqual({ JMS_RelaisReason: "rejected", JMS_RelaisOrigin: `queue:${name}` });
  });

  /** It takes messages by the hundred, until the broker holds more for it than that, or up to `takenMax`. */
  async function hurried(takenMax: number, settings = {}) {
    const queue = await queueOf(numbers(takenMax + 500).map(String), settings);
    const peer = await dialAmqp(broker).begin();
    await peer.receiver(0, queue.name);
    let taken = 0;
    while (taken < takenMax && (await queue.native.show(queue.name)).inFlight <= taken) {
      peer.flow({ handle: 0, deliveryCount: taken, linkCredit: 100 });
      taken += 100;
      await peer.next("transfer", ({ deliveryId }) => deliveryId === taken - 1);
    }
    return { ...queue, peer, taken };
  }

  test("what is fetched ahead for a fast consumer goes to others as new once it pauses", async () => {
    const { name, native, settlesAt, peer, taken } = await hurried(20_000);
    expect(taken).toBeLessThan(20_000);
    await settlesAt({ inFlight: taken });
    expect(peer.frames.filter(({ type }) => type === "transfer").length).toBe(taken);
    const [{ body, redelivered }] = await take(await native.consume(name), 1);
    expect([body, redelivered]).toEqual([String(taken), false]);
  });

  test("its crash is not blamed on what was fetched ahead", async () => {
    const { name, native, settlesAt, peer, taken } = await hurried(20_000);
    peer.socket.destroy();
    await settlesAt({ inFlight: 0 });
    const again = await take(await native.consume(name), taken + 100);
    expect(again.map(({ redelivered }) => redelivered)).toEqual(numbers(taken + 100).map((index) => index < taken));
  });

  test("nothing is fetched ahead where a deadline would run for it", async () => {
    expect((await hurried(2000, { ackDeadline: "1h" })).taken).toBe(2000);
  });

  test("an outcome that is not settled is confirmed once it is durable, even over a range of 2^32", async () => {
    const { name, native } = await queueOf(["a", "b"]);
    const peer = await dialAmqp(broker).begin();
    await peer.receiver(0, name, {}, { rcvSettleMode: 1 });
    peer.flow({ handle: 0, linkCredit: 2, drain: true });
    await peer.next("flow");
    peer.say({ type: "disposition", isReceiver: true, first: 0, last: 0xffff_ffff, state: accepted });
    expect(await peer.next("disposition", ({ last }) => last === 1)).toMatchObject({
      isReceiver: false,
      settled: true,
    });
    expect(await native.show(name)).toMatchObject({ ready: 0, inFlight: 0 });
  });

  test.each([
    [asJms, 1],
    [{}, 2],
  ])(
    "what a closed link has not settled counts as delivered, unless Qpid JMS only prefetched it",
    async (open, count) => {
      const { name, native } = await queueOf(["a"]);
      const peer = await dialAmqp(broker).begin(open);
      await peer.receiver(0, name);
      peer.flow({ handle: 0, linkCredit: 1 });
      await peer.next("transfer");
      peer.say({ type: "detach", handle: 0, closed: true });
      await peer.next("detach");
      expect((await take(await native.consume(name), 1))[0].deliveryCount).toBe(count);
    },
  );

  test("a message over the receiver's limit ends the link, and stays in its queue", async () => {
    const { name, settlesAt } = await queueOf(["x".repeat(2000)]);
    const peer = await dialAmqp(broker).begin();
    await peer.receiver(0, name, {}, { maxMessageSize: 1000n });
    peer.flow({ handle: 0, linkCredit: 1 });
    expect((await peer.next("detach")).error.condition).toBe("amqp:link:message-size-exceeded");
    await settlesAt({ ready: 1, inFlight: 0 });
  });

  test("a durable subscription outlasts a detach, is found by its name alone, and ends with a close", async () => {
    const [topic, native, peer] = [`topic:${freshName()}`, await connectTo(broker), await dialAmqp(broker).begin()];
    await peer.receiver(0, topic, { durable: 2 }, { name: "audit" });
    peer.say({ type: "detach", handle: 0 });
    await peer.next("detach");
    await native.send(topic, "kept");
    const find = () => peer.receiver(0, "", {}, { name: "audit", source: undefined });
    expect((await find()).source).toMatchObject({ address: topic.slice(6), capabilities: ["topic"] });
    peer.flow({ handle: 0, linkCredit: 1 });
    expect(bodyOf(await peer.next("transfer"))).toBe("kept");
    peer.say({ type: "detach", handle: 0, closed: true });
    expect((await peer.next("detach")).error).toBeUndefined();
    expect((await find()).source).toBeUndefined();
    expect((await peer.next("detach")).error.condition).toBe("amqp:not-found");
  });

  test("a dynamic source takes replies, and ends with its link", async () => {
    const [native, connection] = [await connectTo(broker), await connectRhea(broker)];
    const receiver = connection.open_receiver({ source: { dynamic: true } });
    const next = inboxOf(receiver);
    await once(receiver, "receiver_open");
    await native.send(receiver.source.address, "reply");
    expect((await next()).message.body).toBe("reply");
    receiver.close();
    await once(receiver, "receiver_close");
    await expect(native.send(receiver.source.address, "late")).rejects.toMatchObject({ code: "NOT_FOUND" });
  });
});

describe("transactions", () => {
  async function transacted() {
    const queue = await queueOf(["in"]);
    const remains = async (body: string) => {
      await queue.settlesAt({ ready: 1, inFlight: 0, inTransaction: 0 });
      expect(bodiesOf(await take(await queue.native.consume(queue.name), 1))).toEqual([body]);
    };
    return { ...(await openTransaction(broker, queue.name, queue.name)), remains };
  }

  test.each([
    [false, "out"],
    [true, "in"],
  ])("a discharge with fail = %s leaves %s", async (fail, body) => {
    const { discharge, remains } = await transacted();
    expect(await discharge(fail)).toEqual(accepted);
    expect((await discharge(fail)).error.condition).toBe("amqp:transaction:unknown-id");
    await remains(body);
  });

  test("a send that cannot be read makes the commit fail", async () => {
    const { ask, state, discharge, remains } = await transacted();
    expect((await ask(1, Buffer.from("junk"), state)).outcome.error.condition).toBe("amqp:decode-error");
    expect((await discharge(false)).error.condition).toBe("amqp:transaction:rollback");
    await remains("in");
  });

  test("after commits that did not wait for their sends, one that does still gets its answers", async () => {
    const { name, native } = await queueOf([]);
    const peer = await dialAmqp(broker).begin();
    await peer.sender(0, undefined, { target: { type: "coordinator" } });
    await peer.sender(1, name);
    let ids = 0;
    const transfer = (handle: number, payload: Buffer, state = undefined) =>
      frameOf({ type: "transfer", handle, deliveryId: ids++, state }, payload);
    const ask = async (...frames: Buffer[]) => {
      peer.socket.write(Buffer.concat(frames));
      return (await peer.next("disposition", ({ last }) => last === ids - 1)).state;
    };
    for (const [round, waits] of [false, false, true, false].entries()) {
      const { txnId } = await ask(transfer(0, commandOf({ type: "declare" })));
      const state = { type: "transactional-state", txnId } as const;
      const sends = ["a", "b"].map((letter) => transfer(1, textPayload(round + letter), state));
      if (waits) expect(await ask(...sends.splice(0))).toMatchObject({ outcome: accepted });
      expect(await ask(...sends, transfer(0, commandOf({ type: "discharge", txnId })))).toEqual(accepted);
    }
    expect(bodiesOf(await take(await native.consume(name), 8)).join()).toBe("0a,0b,1a,1b,2a,2b,3a,3b");
  });

  test("the coordinator's end rolls back", async () => {
    const { peer, remains } = await transacted();
    peer.say({ type: "detach", handle: 0, closed: true });
    await remains("in");
  });
});

describe("connections", () => {
  test("a container id is claimed only on request", async () => {
    const sole = { container_id: freshName(), desired_capabilities: ["sole-connection-for-container"] };
    await connectRhea(broker, sole);
    await connectRhea(broker, { container_id: sole.container_id });
    await expect(connectRhea(broker, sole)).rejects.toMatchObject({ condition: "amqp:invalid-field" });
  });

  test("logins and rights hold", async () => {
    const { broker: guarded } = await guardedBroker({ shop: { rights: { send: ["queue:a"] } } }, { queues: { a: {} } });
    const denied = { condition: "amqp:unauthorized-access" };
    await expect(connectRhea(guarded)).rejects.toMatchObject(denied);
    await expect(connectRhea(guarded, { username: "anonymous" })).rejects.toMatchObject(denied);
    await expect(connectRhea(guarded, { username: "shop", password: "wrong" })).rejects.toMatchObject(denied);
    const connection = await connectRhea(guarded, { username: "shop", password: "shop" });
    expect(await sendWith(connection.open_sender("a"), { body: "" })).toBeUndefined();
    expect((await once(connection.open_receiver("a"), "receiver_error"))[0].receiver.error).toMatchObject(denied);

    const peer = dialAmqp(guarded);
    peer.socket.write(saslHeader);
    expect((await peer.next("sasl-mechanisms")).mechanisms).not.toContain("EXTERNAL");
    peer.say({ type: "sasl-init", mechanism: "PLAIN" });
    await peer.next("sasl-challenge");
    peer.say({ type: "sasl-response", response: Buffer.from("\0shop\0shop") });
    expect((await peer.next("sasl-outcome")).code).toBe(0);
  });

  test("a token logs in by PLAIN and by XOAUTH2", async () => {
    const { publicKey, privateKey } = await generateKeyPair("ES256");
    const issuers = { own: { issuer: "a", jwks: { keys: [await exportJWK(publicKey)] } } };
    const { broker: guarded } = await guardedBroker({ ann: { token: { issuer: "own", subject: "ann" } } }, { issuers });
    const claims = { iss: "a", sub: "ann", aud: "relais", exp: Math.floor(Date.now() / 1000) + 600 };
    const token = await new SignJWT(claims).setProtectedHeader({ alg: "ES256" }).sign(privateKey);
    for (const [mechanism, response, code] of [
      ["PLAIN", `\0\0${token}`, 0],
      ["XOAUTH2", `user=any\x01auth=Bearer ${token}\x01\x01`, 0],
      ["XOAUTH2", `user=ann\x01auth=Bearer ${token}x\x01\x01`, 1],
      ["PLAIN", "admin\0ann\0ann", 1],
    ] as const) {
      const peer = dialAmqp(guarded);
      peer.socket.write(saslHeader);
      peer.say({ type: "sasl-init", mechanism, response: Buffer.from(response) });
      expect((await peer.next("sasl-outcome")).code).toBe(code);
    }
  });

  test("a broker that stops sends its clients elsewhere", async () => {
    const own = await startBroker({ logLevel: "silent" });
    const peer = await dialAmqp(own).begin();
    await peer.sender(0, "a");
    await own.close();
    expect((await peer.next("close")).error.condition).toBe("amqp:connection:forced");
  });

  test("a quiet connection gets heartbeats", async () => {
    const peer = await dialAmqp(broker).begin({ idleTimeOut: 400 });
    for (const _ of [1, 2]) expect(await peer.next("heartbeat")).toMatchObject({ channel: 0 });
  });
});

test("relais jndi needs AMQP addresses, and takes them from the directory or from its flag", async () => {
  const [cli, { admin }] = [cliFor(broker), await connectTo(broker)];
  expect(await cli(["jndi"])).toMatchObject({ status: 1, stderr: expect.stringContaining("--amqp") });
  const factory = { servers: broker.servers, amqp: ["amqp://a:1", "amqps://[::1]:2"] };
  await admin.apply({ directory: { "a b": factory, é: { destination: "topic:t.>" } } });
  expect((await cli(["jndi"])).stdout.split("\n").slice(1, 3)).toEqual([
    "connectionfactory.a\\ b=failover:(amqp://a:1,amqps://[::1]:2)",
    "topic.\\u00e9=t.>",
  ]);
  expect((await cli(["jndi", "--amqp", "amqp://b:3"])).stdout).toContain("=failover:(amqp://b:3)\n");
  const unsafe = { directory: { a: { ...factory, amqp: ["amqp://a:1)?jms.clientID=x"] } } };
  await expect(admin.apply(unsafe)).rejects.toMatchObject({ code: "INVALID_CONFIG" });
});
