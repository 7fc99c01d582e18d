import { quote, RelaisError } from "../../../lib/errors/relais-error.js";
import { bodyBytesMax } from "../../../lib/message/limits.js";
import { type Frame, FrameReader, malformed, type Version } from "../../../lib/stomp/frame-reader.js";
import { encodeFrame, type HeaderList } from "../../../lib/stomp/frame-writer.js";
import type { Line, Speaker } from "../conversation/line.js";
import { Receipts } from "./receipts.js";
import { StompCommands } from "./stomp-commands.js";

const versions: readonly Version[] = ["1.2", "1.1", "1.0"];
const heartbeatMsMin = 500;
/** Timers are late, above all in browsers. */
const heartbeatsMissedMax = 3;
const heartbeat = Buffer.from("\n");

/** One STOMP connection, from its CONNECT to its end. */
export class StompSpeaker implements Speaker {
  private readonly reader = new FrameReader();
  private readonly receipts: Receipts;
  private commands: StompCommands | undefined;

  constructor(private readonly line: Line) {
    this.reader.bodyBytesMax = 0;
    this.receipts = new Receipts(
      (receipt) => this.write("RECEIPT", [["receipt-id", receipt]]),
      (cause) => line.refuse(cause),
      (room) => line.hold(room),
    );
  }

  get isMidFrame(): boolean {
    return this.reader.isMidFrame;
  }

  get unfinishedBytes(): number {
    return this.reader.unfinishedBytes;
  }

  receive(bytes: Buffer): void {
    const { line, reader, receipts } = this;
    reader.push(bytes);
    while (line.isListening) {
      const frame = reader.next();
      if (frame === undefined) return;
      if (this.commands === undefined) line.hold(this.connect(frame));
      else if (frame.command === "DISCONNECT") line.leave(() => this.sayGoodbye(frame));
      else this.commands.execute(frame, receipts.expect(frame.headers.get("receipt")));
    }
  }

  sendHeartbeat(): void {
    this.line.write(heartbeat);
  }

  sendFailure(cause: RelaisError): void {
    const { failure = cause, receipt } = this.receipts.failed ?? {};
    const body = Buffer.from(failure.message);
    const headers: HeaderList = [
      ["message", failure.message],
      ["receipt-id", receipt],
      ["relais-code", failure.code],
      ["relais-outcome", failure.outcome],
      ["version", this.commands === undefined ? versions.toReversed().join(",") : undefined],
      ["content-type", "text/plain; charset=utf-8"],
      ["content-length", String(body.length)],
    ];
    this.write("ERROR", headers, body);
  }

  private sayGoodbye({ headers }: Frame): void {
    this.receipts.expect(headers.get("receipt"))(undefined);
    const failure = this.receipts.failed?.failure;
    if (failure !== undefined) this.sendFailure(failure);
  }

  private async connect({ command, headers }: Frame): Promise<void> {
    const { line, reader } = this;
    if (command !== "CONNECT" && command !== "STOMP")
      throw malformed(`The first frame must be CONNECT or STOMP, and not ${quote(command)}.`);
    const accepted = (headers.get("accept-version") ?? "1.0").split(",").map((text) => text.trim());
    const version = versions.find((each) => accepted.includes(each));
    if (version === undefined) throw new RelaisError("UNSUPPORTED", "This broker speaks STOMP 1.0, 1.1 and 1.2.");
    const beats = /^(\d{1,10}), *(\d{1,10})$/.exec(headers.get("heart-beat") ?? "0,0");
    if (beats === null) throw malformed("heart-beat must be two numbers of milliseconds, as in 10000,10000.");
    const [itsMs = 0, oursMs = 0] = beats.slice(1).map((ms) => Number(ms) && Math.max(Number(ms), heartbeatMsMin));

    await line.logIn(headers.get("login"), headers.get("passcode"));
    await line.open({ protocol: "stomp", clientId: headers.get("client-id") });
    this.write("CONNECTED", [
      ["version", version],
      ["server", "Relais"],
      ["session", line.conversation.id],
      ["heart-beat", `${oursMs},${itsMs}`],
    ]);
    line.silentMsMax = heartbeatsMissedMax * itsMs || Infinity;
    line.quietMsMax = oursMs / 2 || Infinity;
    [reader.version, reader.bodyBytesMax] = [version, bodyBytesMax];
    this.commands = new StompCommands(line, version);
  }

  private write(command: string, headers: HeaderList, body?: Uint8Array): void {
    this.line.write(encodeFrame(this.reader.version, command, headers, body));
  }
}
