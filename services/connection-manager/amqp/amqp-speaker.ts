import { AmqpError } from "../../../lib/amqp/errors.js";
import { amqpHeader, emptyFrame, FrameReader, frameBytesMin, saslHeader } from "../../../lib/amqp/frames.js";
import type { Open, Performative } from "../../../lib/amqp/performatives.js";
import { symbolPair, textOf, typed, valueNamed } from "../../../lib/amqp/values.js";
import { illegalState, RelaisError } from "../../../lib/errors/relais-error.js";
import { KiB, MiB } from "../../../lib/message/limits.js";
import type { Line, Speaker } from "../conversation/line.js";
import { AmqpConnection, channelMax } from "./amqp-connection.js";
import { Outbox } from "./outbox.js";
import { logInBy, mechanismsFor, needsResponse, saslCode } from "./sasl.js";

/** Before the open there is room for a token, and little more. */
const frameBytesMax = { opening: 16 * KiB, open: MiB };
const silentMsMax = 60_000;
const soleConnection = "sole-connection-for-container";
/** Qpid JMS makes a prefix, a UUID and a counter the container id of a connection that has no client id. */
const generatedId = /[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}:\d+$/;

/** One AMQP 1.0 connection, from its protocol header to its close. */
export class AmqpSpeaker implements Speaker {
  private readonly reader = new FrameReader(frameBytesMax.opening);
  private readonly outbox: Outbox;
  private awaited: "header" | "sasl-init" | "sasl-response" | "open" = "header";
  private mechanism = "";
  private connection: AmqpConnection | undefined;

  constructor(private readonly line: Line) {
    this.outbox = new Outbox(line);
  }

  get isMidFrame(): boolean {
    return this.reader.isMidFrame || (this.connection?.partialBytes ?? 0) > 0;
  }

  get unfinishedBytes(): number {
    return this.reader.unfinishedBytes + (this.connection?.partialBytes ?? 0);
  }

  receive(bytes: Buffer): void {
    const { line, reader } = this;
    reader.push(bytes);
    while (line.isListening) {
      if (this.awaited === "header") {
        const header = reader.nextProtocolHeader();
        if (header === undefined) return;
        this.onHeader(header);
        continue;
      }
      const frame = reader.next();
      if (frame === undefined) return;
      if (frame.body === undefined) continue;
      if (this.connection === undefined) this.negotiate(frame.body);
      else if (frame.body.type === "close") this.close(this.connection);
      else this.connection.onFrame(frame.channel, frame.body, frame.payload);
    }
  }

  sendHeartbeat(): void {
    this.line.write(emptyFrame);
  }

  sendFailure(cause: RelaisError): void {
    const { outbox, awaited } = this;
    if (awaited === "sasl-init" || awaited === "sasl-response") {
      const isPassing = cause.code === "UNAVAILABLE" || cause.code === "LIMIT_REACHED" || cause.code === "TIMEOUT";
      outbox.send(0, { type: "sasl-outcome", code: isPassing ? saslCode.unavailable : saslCode.refused });
    } else {
      if (awaited === "header") outbox.raw(amqpHeader);
      if (this.connection === undefined) this.sendOpen(true);
      outbox.send(0, { type: "close", error: outbox.errorOf(cause) });
    }
    outbox.flush();
  }

  private onHeader(header: Buffer): void {
    const { line, outbox } = this;
    if (header.equals(saslHeader) && !line.isLoggedIn) {
      this.awaited = "sasl-init";
      outbox.raw(saslHeader);
      outbox.send(0, { type: "sasl-mechanisms", mechanisms: mechanismsFor(line) });
    } else if (header.equals(amqpHeader)) {
      this.awaited = "open";
      outbox.raw(amqpHeader);
    } else
      throw new RelaisError("UNSUPPORTED", "This port speaks AMQP 1.0, and the client's protocol header is another.");
  }

  private negotiate(body: Performative): void {
    if (body.type !== this.awaited) throw illegalState(`The next frame must be ${this.awaited}, and not ${body.type}.`);
    if (body.type === "open") this.line.hold(this.open(body));
    if (body.type === "sasl-init") this.mechanism = body.mechanism;
    if (body.type !== "sasl-init" && body.type !== "sasl-response") return;
    if (body.response === undefined && needsResponse(this.mechanism)) {
      this.awaited = "sasl-response";
      this.outbox.send(0, { type: "sasl-challenge", challenge: new Uint8Array(0) });
    } else this.line.hold(this.logIn(body.response));
  }

  private async logIn(response: Uint8Array | undefined): Promise<void> {
    await logInBy(this.line, this.mechanism, response);
    this.awaited = "header";
    this.outbox.send(0, { type: "sasl-outcome", code: saslCode.ok });
  }

  private async open(open: Open): Promise<void> {
    const { line, outbox } = this;
    const { containerId: clientId, maxFrameSize = Infinity, idleTimeOut = 0 } = open;
    if (maxFrameSize < frameBytesMin)
      throw new AmqpError("amqp:invalid-field", `max-frame-size must be at least ${frameBytesMin}.`);
    const isJms = textOf(valueNamed("product", open.properties)) === "QpidJMS";
    const isSole = open.desiredCapabilities?.includes(soleConnection) && !(isJms && generatedId.test(clientId));
    outbox.frameBytesMax = Math.min(maxFrameSize, frameBytesMax.open);
    if (!line.isLoggedIn) await line.logIn();
    await line.open({ protocol: "amqp", clientId, sharesClientId: !isSole });
    this.sendOpen(false);
    this.connection = new AmqpConnection(line, outbox, open, isJms);
    this.reader.frameBytesMax = frameBytesMax.open;
    line.silentMsMax = silentMsMax;
    line.quietMsMax = idleTimeOut / 2 || Infinity;
  }

  private sendOpen(hasFailed: boolean): void {
    const properties = [symbolPair("product", typed("string", "Relais"))];
    if (hasFailed) properties.push(symbolPair("amqp:connection-establishment-failed", typed("bool", true)));
    this.outbox.send(0, {
      type: "open",
      containerId: "relais",
      maxFrameSize: frameBytesMax.open,
      channelMax,
      // The standard advises half of the real limit.
      idleTimeOut: silentMsMax / 2,
      offeredCapabilities: [soleConnection, "ANONYMOUS-RELAY", "DELAYED_DELIVERY", "SHARED-SUBS"],
      properties,
    });
  }

  private close(connection: AmqpConnection): void {
    connection.onClose();
    this.line.leave(() => {
      this.outbox.send(0, { type: "close" });
      this.outbox.flush();
    });
  }
}
