import { once } from "node:events";
import { connect } from "node:net";
import rhea from "rhea";
import { parseEndpoint } from "../../lib/config/endpoint.js";
import { FrameReader } from "../../lib/stomp/frame-reader.js";
import { encodeFrame } from "../../lib/stomp/frame-writer.js";
import { login, type Site } from "./site.js";

export interface Arrival {
  readonly body: string;
  readonly redelivered: boolean;
  readonly askedAtMs?: number;
  /** Resolves once the broker has confirmed it. */
  ack(): Promise<unknown>;
}

/** One connection of a protocol that does not resume. It ends with the signal, and a broken one calls `fail`. */
export type Dial = (
  site: Site,
  manager: string,
  queue: string,
  signal: AbortSignal,
  fail: () => void,
) => {
  send(body: string, dedupId: string): Promise<unknown>;
  consume(onArrival: (arrival: Arrival) => void): void;
};

const stomp: Dial = (site, manager, queue, signal, fail) => {
  const socket = connect({ ...parseEndpoint(site.at(manager, 61613)), signal, noDelay: true });
  const reader = Object.assign(new FrameReader(), { version: "1.2" });
  let receipts = 0;
  const write = (command: string, headers: object, body = "") =>
    socket.write(encodeFrame("1.2", command, Object.entries(headers), Buffer.from(body)));
  const ask = (command: string, headers: object, body?: string) => {
    const receipt = `receipt ${++receipts}`;
    write(command, { ...headers, receipt }, body);
    return new Promise((resolve) => socket.once(receipt, resolve));
  };
  socket.on("error", fail).on("close", fail);
  socket.on("data", (bytes) => {
    reader.push(bytes);
    for (let frame = reader.next(); frame; frame = reader.next()) {
      const headers = Object.fromEntries(frame.headers);
      socket.emit(
        headers["receipt-id"] && frame.command === "RECEIPT" ? headers["receipt-id"] : frame.command,
        headers,
        frame.body,
      );
    }
  });
  write("CONNECT", { "accept-version": "1.2", host: "any", login: login.user, passcode: login.password });
  return {
    send: (body, dedupId) => ask("SEND", { destination: queue, "dedup-id": dedupId }, body),
    consume(onArrival) {
      write("SUBSCRIBE", { id: "0", destination: queue, ack: "client-individual" });
      socket.on("MESSAGE", ({ ack: id, redelivered }, body) =>
        onArrival({ body: `${body}`, redelivered: redelivered === "true", ack: () => ask("ACK", { id }) }),
      );
    },
  };
};

const amqp: Dial = (site, manager, queue, signal, fail) => {
  const container = rhea.create_container().on("error", fail).on("disconnected", fail);
  const settings = { username: login.user, password: login.password, reconnect: false, tcp_no_delay: true };
  const connection = container.connect({ ...parseEndpoint(site.at(manager, 5672)), ...settings });
  signal.addEventListener("abort", () => connection.socket?.destroy());
  let sender: rhea.Sender | undefined;
  return {
    async send(body, dedupId) {
      sender ??= connection.open_sender(queue).on("rejected", fail);
      if (!sender.sendable()) await once(sender, "sendable");
      sender.send({ body, durable: true, application_properties: { _AMQ_DUPL_ID: dedupId } });
      await once(sender, "accepted");
    },
    consume(onArrival) {
      // In the second settle mode, the broker settles once the outcome is durable.
      const receiver = connection.open_receiver({ source: queue, autoaccept: false, rcv_settle_mode: 1 });
      const settling = new Map<rhea.Delivery, (settled: unknown) => void>();
      receiver.on("settled", ({ delivery }) => settling.get(delivery)?.(settling.delete(delivery)));
      receiver.on("message", ({ message, delivery }) => {
        const ack = () => new Promise((resolve) => settling.set(delivery, resolve) && delivery.accept());
        onArrival({ body: message.body, redelivered: message.delivery_count > 0, ack });
      });
    },
  };
};

const rest: Dial = (site, manager, queue, signal, fail) => {
  const authorization = `Basic ${btoa(`${login.user}:${login.password}`)}`;
  const post = async (path: string, body?: string, headers = {}) => {
    const request = { method: "POST", body, headers: { ...headers, authorization }, signal: AbortSignal.any([signal]) };
    const answer = await fetch(`http://${site.at(manager, 7680)}/v1/${path}`, request);
    const text = await answer.text();
    if (!answer.ok) throw new Error(text);
    return text;
  };
  return {
    send: (body, dedupId) => post(`queues/${queue}/messages`, body, { "idempotency-key": dedupId }),
    consume(onArrival) {
      const poll = async () => {
        for (;;) {
          const askedAtMs = performance.now();
          const { messages } = JSON.parse(await post(`queues/${queue}/receive-batch?wait=2s&hold=5s&max=20`));
          for (const { body, redelivered = false, token } of messages)
            onArrival({ body, redelivered, askedAtMs, ack: () => post(`deliveries/${token}/ack`) });
        }
      };
      poll().catch(fail);
    },
  };
};

export const dials = { stomp, amqp, rest };
