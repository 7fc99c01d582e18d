import type { BrokerSettings } from "../../../lib/connectors/bridge-settings.js";
import { MiB } from "../../../lib/message/limits.js";
import { type Frame, FrameReader } from "../../../lib/stomp/frame-reader.js";
import { encodeFrame, type HeaderList } from "../../../lib/stomp/frame-writer.js";
import { refusal, timeoutOf } from "../bridge/far-side.js";
import { FarSocket } from "../bridge/far-socket.js";
import type { Confirm } from "../bridge/outflow.js";
import type { Job } from "../job.js";

const frameBytesMax = 128 * MiB;

/** A STOMP 1.2 client's connection. */
export class StompConnection {
  /** What the far side calls itself. */
  server = "";
  onMessage = (_: Frame): void => {};
  private onConnected = (_: Frame): void => {};
  private readonly reader = new FrameReader(frameBytesMax);
  private readonly receipts = new Map<string | undefined, Confirm>();
  private serial = 0;

  private constructor(readonly far: FarSocket) {
    far.socket.on("data", (bytes) => {
      try {
        this.reader.push(bytes);
        for (let frame = this.reader.next(); frame; frame = this.reader.next()) this.onFrame(frame);
      } catch (error) {
        far.break(error as Error);
      }
    });
  }

  static async open(job: Job<BrokerSettings>, clientId?: string): Promise<StompConnection> {
    const { url, user, password, virtualHost = new URL(url).hostname } = job.settings;
    const [passcode, beatMs] = [await job.secret(password), Math.ceil(timeoutOf(job) / 3)];
    if (/[\0\r\n]/.test(passcode ?? "")) throw new Error("STOMP cannot carry a password with a line break.");
    const stomp = new StompConnection(await FarSocket.dial(job, { plain: 61613, secure: 61614 }));
    const { far } = stomp;
    const login = { login: user, passcode, "client-id": clientId };
    const greeting = { "accept-version": "1.2", host: virtualHost, "heart-beat": `${2 * beatMs},${beatMs}`, ...login };
    far.socket.write(encodeFrame("1.0", "CONNECT", Object.entries(greeting)));
    const { headers } = await far.unlessBroken(new Promise<Frame>((resolve) => (stomp.onConnected = resolve)));
    if (headers.get("version") !== "1.2") throw new Error("The far side does not speak STOMP 1.2.");
    stomp.server = headers.get("server") ?? "";
    const [theirBeatMs = 0] = (headers.get("heart-beat") ?? "0").split(",").map(Number);
    if (!(theirBeatMs > 0 && theirBeatMs < timeoutOf(job))) far.maySleep = () => stomp.receipts.size === 0;
    // Twice as often as promised, since ActiveMQ allows no lateness.
    const beats = job.clock.every(beatMs, () => far.socket.writableLength === 0 && stomp.write(Buffer.from("\n")));
    void far.broken.then(() => beats.cancel());
    return stomp;
  }

  send(command: string, headers: HeaderList, body?: Uint8Array, confirm?: Confirm): void {
    const receipt = confirm && String(++this.serial);
    if (confirm) this.receipts.set(receipt, confirm);
    this.write(encodeFrame("1.2", command, [["receipt", receipt], ...headers], body));
  }

  ask(command: string, headers: HeaderList): Promise<void> {
    return this.far.unlessBroken(
      new Promise((resolve, reject) =>
        this.send(command, headers, undefined, (error) => (error ? reject(error) : resolve())),
      ),
    );
  }

  async leave(): Promise<void> {
    this.send("DISCONNECT", [], undefined, () => this.far.close());
    await this.far.linger();
  }

  private write(bytes: Buffer): void {
    const { socket } = this.far;
    if (!socket.writable) return;
    if (socket.writableCorked === 0) {
      socket.cork();
      process.nextTick(() => socket.uncork());
    }
    socket.write(bytes);
  }

  private onFrame(frame: Frame): void {
    if (frame.command === "MESSAGE") this.onMessage(frame);
    else if (frame.command === "CONNECTED") {
      this.reader.version = "1.2";
      this.onConnected(frame);
    } else this.onAnswer(frame.headers.get("receipt-id"), frame.command === "RECEIPT" ? undefined : errorIn(frame));
  }

  private onAnswer(receipt: string | undefined, error: Error | undefined): void {
    const confirm = this.receipts.get(receipt);
    this.receipts.delete(receipt);
    // ActiveMQ goes on after an ERROR, so the receipts of later messages may still come.
    if (error && confirm) void this.far.linger();
    else if (error) this.far.break(error);
    confirm?.(error);
  }
}

/** ActiveMQ's body is a stack trace, whose first line names the exception. */
function errorIn({ headers, body }: Frame): Error {
  const [message = "", [detail = ""]] = [headers.get("message"), body.toString("utf8", 0, 1000).split("\n")];
  return refusal(
    [headers.get("relais-code") ?? [], detail.includes(message) ? [] : message, detail].flat().join(" ").trim(),
  );
}
