import { once } from "node:events";
import { connect, type Socket } from "node:net";
import { amqpHeader, FrameReader, saslHeader, writeFrame } from "../../lib/amqp/frames.js";
import { accepted, type Performative } from "../../lib/amqp/performatives.js";
import { readSections } from "../../lib/amqp/read-sections.js";
import { header, section } from "../../lib/amqp/sections.js";
import { TypeWriter } from "../../lib/amqp/type-writer.js";
import { typed } from "../../lib/amqp/values.js";
import { Fifo } from "../../lib/collections/fifo.js";
import { parseEndpoint } from "../../lib/config/endpoint.js";
import { MiB } from "../../lib/message/limits.js";
import type { Path, Reach } from "../contender.js";

const creditMax = 2000;
const windows = { incomingWindow: 2 ** 30, nextOutgoingId: 0, outgoingWindow: 2 ** 30 };

/** One connection with one link. rhea alone takes more processor time for a message than Relais does. */
class Client {
  onFrame: (body: Performative, payload: Buffer) => void = () => {};
  private readonly writer = new TypeWriter();
  private readonly socket: Socket;
  private awaitsHeader = true;

  constructor({ address, destination, login }: Reach, isReceiver: boolean) {
    const reader = new FrameReader(MiB);
    this.socket = connect({ ...parseEndpoint(address), noDelay: true });
    this.socket.write(saslHeader);
    const response = Buffer.from(`\0${login?.username ?? "any"}\0${login?.password ?? "any"}`);
    this.send({ type: "sasl-init", mechanism: "PLAIN", response });
    const ends = {
      source: { type: "source", address: isReceiver ? destination : undefined },
      target: { type: "target", address: isReceiver ? undefined : destination },
    } as const;
    this.socket.on("data", (bytes) => {
      reader.push(bytes);
      for (;;) {
        if (this.awaitsHeader && reader.nextProtocolHeader() === undefined) return;
        this.awaitsHeader = false;
        const frame = reader.next();
        if (frame === undefined) return;
        const { body, payload } = frame;
        if (body && "error" in body) throw new Error(body.error?.description);
        if (body?.type === "sasl-outcome") {
          this.awaitsHeader = true;
          this.socket.write(amqpHeader);
          this.send({ type: "open", containerId: `bench-${isReceiver}`, maxFrameSize: MiB });
          this.send({ type: "begin", ...windows });
          this.send({
            type: "attach",
            name: "bench",
            handle: 0,
            isReceiver,
            sndSettleMode: 0,
            initialDeliveryCount: 0,
            ...ends,
          });
        } else if (body !== undefined) this.onFrame(body, payload);
      }
    });
  }

  send(body: Performative, payload?: Buffer): void {
    if (this.writer.length === 0) process.nextTick(() => this.socket.write(this.writer.take()));
    writeFrame(this.writer, 0, body, payload?.length);
    if (payload !== undefined) this.writer.raw(payload);
  }

  close(): Promise<unknown> {
    this.onFrame = ({ type }) => type === "close" && this.socket.destroy();
    this.send({ type: "close" });
    return once(this.socket, "close");
  }
}

/** Each send is unsettled and durable. Deliveries are accepted in one range for each turn of the event loop. */
export async function amqpPath(reach: Reach): Promise<Path> {
  const clients: Client[] = [];
  return {
    send: producerOf(clients[clients.push(new Client(reach, false)) - 1] as Client),
    consume: (onBody) => consume(clients[clients.push(new Client(reach, true)) - 1] as Client, onBody),
    close: () => Promise.all(clients.map((client) => client.close())),
  };
}

function producerOf(client: Client): Path["send"] {
  const [writer, confirms, waiting] = [
    new TypeWriter(),
    new Map<number, () => void>(),
    new Fifo<[Buffer, () => void]>(),
  ];
  let [sent, creditLimit, windowLimit] = [0, 0, 0];
  const pump = (): void => {
    while (sent < Math.min(creditLimit, windowLimit) && waiting.first !== undefined) {
      const [body, confirm] = waiting.shift() as [Buffer, () => void];
      header.write(writer, { type: "header", durable: true });
      writer.descriptor(section.data);
      writer.value(typed("bytes", body));
      const deliveryTag = Buffer.from(String(sent));
      client.send(
        { type: "transfer", handle: 0, deliveryId: sent, deliveryTag, messageFormat: 0, settled: false },
        writer.bytes.subarray(0, writer.length),
      );
      writer.length = 0;
      confirms.set(sent++, confirm);
    }
  };
  client.onFrame = (frame) => {
    if (frame.type === "begin" || frame.type === "flow")
      windowLimit = (frame.type === "flow" ? (frame.nextIncomingId ?? 0) : 0) + frame.incomingWindow;
    if (frame.type === "flow" && frame.handle !== undefined)
      creditLimit = (frame.deliveryCount ?? 0) + (frame.linkCredit ?? 0);
    if (frame.type !== "disposition") return pump();
    if (frame.state?.type !== "accepted") throw new Error(`A message was ${frame.state?.type}.`);
    for (let id = frame.first; id <= (frame.last ?? frame.first); id++) {
      confirms.get(id)?.();
      confirms.delete(id);
    }
  };
  return (body) =>
    new Promise<void>((resolve) => {
      waiting.push([body, resolve]);
      pump();
    });
}

function consume(client: Client, onBody: (body: Uint8Array) => void): Promise<void> {
  let [deliveryCount, nextIncomingId, last] = [0, 0, 0];
  let first: number | undefined;
  const grant = (): void =>
    client.send({ type: "flow", ...windows, nextIncomingId, handle: 0, deliveryCount, linkCredit: creditMax });
  const acceptAll = (): void => {
    client.send({
      type: "disposition",
      isReceiver: true,
      first: first as number,
      last,
      settled: true,
      state: accepted,
    });
    first = undefined;
    grant();
  };
  return new Promise((resolve) => {
    client.onFrame = (frame, payload) => {
      if (frame.type === "begin") nextIncomingId = frame.nextOutgoingId;
      if (frame.type === "attach") {
        deliveryCount = frame.initialDeliveryCount ?? 0;
        resolve(grant());
      }
      if (frame.type !== "transfer") return;
      onBody(readSections(payload).body?.value as Uint8Array);
      [deliveryCount, nextIncomingId, last] = [
        (deliveryCount + 1) >>> 0,
        (nextIncomingId + 1) >>> 0,
        frame.deliveryId as number,
      ];
      if (first === undefined) setImmediate(acceptAll);
      first ??= last;
    };
  });
}
