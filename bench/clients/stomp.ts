import { once } from "node:events";
import { connect } from "node:net";
import type { Duplex } from "node:stream";
import { createWebSocketStream, WebSocket } from "ws";
import { parseEndpoint } from "../../lib/config/endpoint.js";
import { type Frame, FrameReader } from "../../lib/stomp/frame-reader.js";
import { encodeFrame } from "../../lib/stomp/frame-writer.js";
import type { Path, Reach } from "../contender.js";

type Headers = Record<string, string | undefined>;

/** The stock clients for Node.js read a byte at a time, and would be all that is measured. */
class Client {
  onMessage: (frame: Frame) => void = () => {};
  private readonly stream: Duplex;
  private readonly answers = new Map<string, () => void>();
  private serial = 0;

  constructor(address: string) {
    const reader = new FrameReader();
    this.stream = address.startsWith("ws:")
      ? createWebSocketStream(new WebSocket(address, "v12.stomp"))
      : connect({ ...parseEndpoint(address), noDelay: true });
    this.stream.on("data", (bytes) => {
      reader.push(bytes);
      for (let frame = reader.next(); frame !== undefined; frame = reader.next()) {
        if (frame.command === "ERROR") throw new Error(frame.body.toString());
        if (frame.command === "MESSAGE") this.onMessage(frame);
        else this.answer(frame.headers.get("receipt-id") ?? "");
        reader.version = "1.2";
      }
    });
  }

  write(command: string, headers: Headers, body?: Buffer): void {
    if (this.stream.writableCorked === 0) {
      this.stream.cork();
      process.nextTick(() => this.stream.uncork());
    }
    this.stream.write(encodeFrame("1.2", command, Object.entries(headers), body));
  }

  ask(command: string, headers: Headers, body?: Buffer): Promise<void> {
    const receipt = command === "CONNECT" ? "" : String(++this.serial);
    this.write(command, { ...headers, receipt: receipt || undefined }, body);
    return new Promise((resolve) => this.answers.set(receipt, resolve));
  }

  async close(): Promise<void> {
    await this.ask("DISCONNECT", {});
    await once(this.stream.destroy(), "close");
  }

  private answer(receipt: string): void {
    this.answers.get(receipt)?.();
    this.answers.delete(receipt);
  }
}

/** Each send has a receipt. One cumulative ack goes out in each turn of the event loop. */
export async function stompPath({ address, destination, login }: Reach): Promise<Path> {
  const [producer, receiver] = [new Client(address), new Client(address)];
  for (const client of [producer, receiver])
    await client.ask("CONNECT", {
      "accept-version": "1.2",
      host: "/",
      login: login?.username,
      passcode: login?.password,
    });
  const common = { destination, persistent: "true", "content-type": "application/octet-stream" };
  return {
    send: (body) => producer.ask("SEND", { ...common, "content-length": String(body.length) }, body),
    consume(onBody) {
      let newest: string | undefined;
      const ackAll = (): void => {
        receiver.write("ACK", { id: newest });
        newest = undefined;
      };
      receiver.onMessage = ({ headers, body }) => {
        onBody(body);
        if (newest === undefined) setImmediate(ackAll);
        newest = headers.get("ack");
      };
      return receiver.ask("SUBSCRIBE", { id: "0", destination, ack: "client", "prefetch-count": "2000" });
    },
    close: () => Promise.all([producer.close(), receiver.close()]),
  };
}
