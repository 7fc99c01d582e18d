import { once } from "node:events";
import { createConnection } from "node:net";
import rhea from "rhea";
import { expect, onTestFinished } from "vitest";
import { amqpHeader, FrameReader, writeFrame } from "../../lib/amqp/frames.js";
import { accepted, type Performative, transactionCommand } from "../../lib/amqp/performatives.js";
import { jmsAnnotation, kept, section } from "../../lib/amqp/sections.js";
import { TypeWriter } from "../../lib/amqp/type-writer.js";
import { parseEndpoint } from "../../lib/config/endpoint.js";
import { grpcStub } from "./grpc.js";

/** A rhea connection that ends with the test. */
export async function connectRhea({ amqp }: { amqp: string }, options = {}) {
  const container = rhea.create_container();
  container.on("error", () => {}).on("disconnected", () => {});
  const connection = container.connect({ ...parseEndpoint(amqp), reconnect: false, ...options });
  onTestFinished(() => void connection.socket?.destroy());
  await new Promise((resolve, reject) => {
    connection.on("connection_open", ({ connection }) => {
      if (!connection.properties?.["amqp:connection-establishment-failed"]) resolve(undefined);
    });
    connection.on("connection_error", ({ error }) => reject(error ?? connection.error));
  });
  return connection;
}

/** Gives the error of a rejection, or undefined. */
export async function sendWith(sender: rhea.Sender, message: rhea.Message) {
  if (!sender.sendable()) await once(sender, "sendable");
  sender.send(message);
  const [{ delivery }] = await once(sender, "settled");
  return delivery.remote_state?.error;
}

/** Gives a function that waits for the receiver's next message. */
export function inboxOf(receiver: rhea.Receiver) {
  const arrived: rhea.EventContext[] = [];
  receiver.on("message", (context) => arrived.push(context));
  return async () => {
    while (arrived.length === 0) await once(receiver, "message");
    return arrived.shift() as Required<rhea.EventContext>;
  };
}

export function frameOf(body: Performative, payload: Uint8Array = new Uint8Array(0), channel = 0) {
  const writer = new TypeWriter();
  writeFrame(writer, channel, body, payload.length);
  writer.raw(payload);
  return writer.take();
}

export const textPayload = (text: string) => rhea.message.encode({ body: text });

/** A peer that says exactly the frames that it is told to. */
export function dialAmqp({ amqp }: { amqp: string }) {
  const socket = createConnection({ ...parseEndpoint(amqp), noDelay: true }).on("error", () => {});
  onTestFinished(() => void socket.destroy());
  const [reader, frames, headers] = [new FrameReader(Infinity), [], []];
  let [awaitsHeader, taken] = [true, 0];
  socket.on("data", (bytes) => {
    reader.push(bytes);
    for (;;) {
      const next = awaitsHeader ? reader.nextProtocolHeader() : reader.next();
      if (next === undefined) break;
      if (Buffer.isBuffer(next)) headers.push(next);
      else frames.push({ type: "heartbeat", ...next.body, channel: next.channel, payload: next.payload });
      awaitsHeader = !Buffer.isBuffer(next) && next.body?.type === "sasl-outcome" && next.body.code === 0;
    }
    socket.emit("change");
  });
  const closed = new Promise((resolve) => socket.on("close", resolve)).then(() => socket.emit("change"));
  const peer = {
    ...{ socket, frames, headers, closed },
    say: (body: Performative, payload?: Uint8Array, channel = 0) => void socket.write(frameOf(body, payload, channel)),
    /** Passes over the frames before it. */
    async next(type: string, isWanted = (_: Record<string, unknown>) => true) {
      for (;;) {
        while (taken < frames.length)
          if (frames[taken++].type === type && isWanted(frames[taken - 1])) return frames[taken - 1];
        if (socket.closed) throw new Error(`No ${type} came. The last was ${frames.at(-1)?.error?.description}`);
        await new Promise((resolve) => socket.once("change", resolve));
      }
    },
    async begin(open = {}, begin = {}) {
      socket.write(amqpHeader);
      peer.say({ type: "open", containerId: "raw", ...open });
      peer.say({ type: "begin", nextOutgoingId: 0, incomingWindow: 100_000, outgoingWindow: 100_000, ...begin });
      await peer.next("begin");
      return peer;
    },
    async sender(handle: number, address: string | undefined, more = {}) {
      const target = { type: "target", address } as const;
      peer.say({ type: "attach", name: `s${handle}`, handle, isReceiver: false, target, ...more });
      return peer.next("flow");
    },
    async receiver(handle: number, address: string, source = {}, more = {}) {
      const attach = { name: `r${handle}`, handle, isReceiver: true, ...more };
      peer.say({ type: "attach", source: { type: "source", address, ...source }, ...attach });
      return peer.next("attach");
    },
    flow(fields: object) {
      const firstId = frames.find(({ type }) => type === "begin")?.nextOutgoingId ?? 0;
      const nextIncomingId = (firstId + frames.filter(({ type }) => type === "transfer").length) >>> 0;
      peer.say({ type: "flow", nextIncomingId, incomingWindow: 100_000, ...fields });
    },
  };
  return peer;
}

/** Stores what gRPC can say and AMQP cannot: a mixed array, an id of the wrong type, and misleading annotations. */
export function sendOddMessage({ servers }: { servers: string[] }, address: string) {
  const names = [...Object.values(jmsAnnotation), ...Object.values(kept)];
  const message = {
    typedId: { double: 1.5 },
    value: { array: { values: [{ int32: 1 }, { string: "two" }] } },
    annotations: Object.fromEntries(names.map((name) => [name, { double: 2 }])),
  };
  return grpcStub(servers[0]).call("send", { address, messages: [message] });
}

/** Each edit sets a byte or, from 256 on, drops or doubles it. */
export function mutated(original: Buffer, edits: [position: number, byte: number][]) {
  const bytes = [...original];
  for (const [position, byte] of edits) {
    const at = position % Math.max(bytes.length, 1);
    bytes.splice(at, 1, ...(byte < 256 ? [byte] : byte === 256 ? [] : [bytes[at], bytes[at]]));
  }
  return Buffer.from(bytes);
}

export function commandOf(command: Parameters<typeof transactionCommand.write>[1]) {
  const writer = new TypeWriter();
  writer.descriptor(section.value);
  transactionCommand.write(writer, command);
  return writer.take();
}

/** A peer whose open transaction has accepted one message of `from`, and sent "out" to `to`. */
export async function openTransaction(broker: { amqp: string }, from: string, to: string) {
  const peer = await dialAmqp(broker).begin();
  let deliveryId = 0;
  const ask = async (handle: number, payload: Buffer, state = undefined) => {
    peer.say({ type: "transfer", handle, deliveryId: deliveryId++, state }, payload);
    return (await peer.next("disposition", ({ isReceiver }) => isReceiver === true)).state;
  };
  await peer.sender(0, undefined, { target: { type: "coordinator" } });
  await peer.sender(1, to);
  await peer.receiver(2, from);
  peer.flow({ handle: 2, linkCredit: 1 });
  await peer.next("transfer");
  const { txnId } = await ask(0, commandOf({ type: "declare" }));
  const state = { type: "transactional-state", txnId } as const;
  peer.say({ type: "disposition", isReceiver: true, first: 0, settled: true, state: { ...state, outcome: accepted } });
  expect(await ask(1, textPayload("out"), state)).toMatchObject({ outcome: accepted });
  const discharge = (fail: boolean) => ask(0, commandOf({ type: "discharge", txnId, fail }));
  return { peer, ask, state, discharge };
}
