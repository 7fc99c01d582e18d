import { once } from "node:events";
import { connect } from "node:net";
import { onTestFinished } from "vitest";
import { parseEndpoint } from "../../lib/config/endpoint.js";
import { FrameReader } from "../../lib/stomp/frame-reader.js";
import { encodeFrame } from "../../lib/stomp/frame-writer.js";
import { eventually } from "../../scripts/launch.js";

/** A bare STOMP client, for frames that a stock one would not send. */
export function dialStomp(address: string, socket = connect(parseEndpoint(address))) {
  const reader = new FrameReader();
  const frames = [];
  let [receipts, heartbeats] = [0, 0];
  onTestFinished(() => void socket.destroy());
  socket
    .on("error", () => {})
    .on("data", (bytes) => {
      if (bytes.toString() === "\n") heartbeats++;
      reader.push(bytes);
      for (let frame = reader.next(); frame; frame = reader.next()) {
        const headers = Object.fromEntries(frame.headers);
        frames.push({ command: frame.command, headers, bytes: frame.body, body: frame.body.toString() });
        if (frame.command === "CONNECTED") reader.version = headers.version as "1.2";
      }
    });
  const write = (command: string, headers = {}, body: string | Buffer = "") =>
    socket.write(
      encodeFrame(
        reader.version,
        command,
        Object.entries<string>(headers).map(([name, value]) => [name, String(value)]),
        Buffer.from(body),
      ),
    );
  /** Takes the first frame with this command, or an ERROR. */
  const next = (command = "MESSAGE") =>
    eventually(
      () => {
        const index = frames.findIndex((frame) => [command, "ERROR"].includes(frame.command));
        return index >= 0 && frames.splice(index, 1)[0];
      },
      30_000,
      1,
    );
  return {
    socket,
    frames,
    write,
    next,
    closed: new Promise((resolve) => socket.once("close", resolve)),
    heartbeats: () => heartbeats,
    async take(count: number) {
      const messages = [];
      while (messages.length < count) messages.push(await next());
      return messages;
    },
    /** Sends a frame, and waits for its receipt. */
    async ask(command: string, headers = {}, body: string | Buffer = "") {
      write(command, { ...headers, receipt: `receipt-${++receipts}` }, body);
      const answer = await next("RECEIPT");
      if (answer.command === "ERROR")
        throw Object.assign(new Error(answer.body), { code: answer.headers["relais-code"] });
    },
    async leave() {
      write("DISCONNECT");
      await once(socket, "close");
    },
  };
}

export async function connectStomp({ stomp }: { stomp?: string }, headers = {}, socket?) {
  const client = dialStomp(stomp, socket);
  client.write("CONNECT", { "accept-version": "1.2", host: "any", ...headers });
  const answer = await client.next("CONNECTED");
  if (answer.command === "ERROR") throw Object.assign(new Error(answer.body), { code: answer.headers["relais-code"] });
  return { ...client, connected: answer.headers };
}
