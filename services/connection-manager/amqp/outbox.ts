import { AmqpError, conditionOf } from "../../../lib/amqp/errors.js";
import { frameBytesMin, writeFrame } from "../../../lib/amqp/frames.js";
import type { DeliveryState, ErrorFields, Performative } from "../../../lib/amqp/performatives.js";
import { TypeWriter } from "../../../lib/amqp/type-writer.js";
import { symbolPair, typed } from "../../../lib/amqp/values.js";
import type { RelaisError } from "../../../lib/errors/relais-error.js";
import { KiB } from "../../../lib/message/limits.js";
import type { Line } from "../conversation/line.js";

/** The line cannot tell that the peer is slow from bytes that wait here. */
const gatheredBytesMax = 64 * KiB;
/** What a frame with an error needs beside its description. */
const errorFrameBytes = 256;

interface Settled {
  readonly channel: number;
  readonly isReceiver: boolean;
  readonly first: number;
  last: number;
  readonly state: DeliveryState;
}

/** A connection's frames on their way out. Those of one turn share a buffer, and like dispositions a frame. */
export class Outbox {
  frameBytesMax = frameBytesMin;
  private readonly writer = new TypeWriter();
  private settled: Settled | undefined;
  private isFlushDue = false;

  constructor(private readonly line: Line) {}

  raw(bytes: Uint8Array): void {
    if (bytes.length < gatheredBytesMax) this.writer.raw(bytes);
    else {
      this.flush();
      this.line.write(bytes);
    }
    this.flushSoon();
  }

  send(channel: number, body: Performative, payload?: Uint8Array): void {
    this.sendSettled();
    const size = writeFrame(this.writer, channel, body, payload?.length);
    if (size > this.frameBytesMax) {
      this.writer.length -= size - (payload?.length ?? 0);
      const cause = `The max-frame-size of ${this.frameBytesMax} is too small for ${body.type}, which takes ${size} bytes.`;
      this.line.fail(new AmqpError("amqp:frame-size-too-small", cause));
    } else if (payload !== undefined) this.raw(payload);
    else this.flushSoon();
  }

  /** Neighbours with the same `state` object become one range. */
  settle(channel: number, isReceiver: boolean, id: number, state: DeliveryState): void {
    const { settled } = this;
    const isAlike = settled?.state === state && settled.channel === channel && settled.isReceiver === isReceiver;
    if (isAlike && settled.last + 1 === id) settled.last = id;
    else {
      this.sendSettled();
      this.settled = { channel, isReceiver, first: id, last: id, state };
      this.flushSoon();
    }
  }

  errorOf(cause: RelaisError): ErrorFields {
    const info = [symbolPair("relais-code", typed("string", cause.code))];
    if (cause.code === "CLIENT_ID_IN_USE") info.push(symbolPair("invalid-field", typed("symbol", "container-id")));
    const description = Buffer.from(cause.message).toString("utf8", 0, this.frameBytesMax - errorFrameBytes);
    return { type: "error", condition: conditionOf(cause), description, info };
  }

  flush(): void {
    this.sendSettled();
    if (this.writer.length > 0) this.line.write(this.writer.take());
  }

  private sendSettled(): void {
    if (this.settled === undefined) return;
    const { channel, isReceiver, first, last, state } = this.settled;
    this.settled = undefined;
    this.send(channel, { type: "disposition", isReceiver, first, last, settled: true, state });
  }

  private flushSoon(): void {
    if (this.writer.length >= gatheredBytesMax) this.flush();
    if (this.isFlushDue) return;
    this.isFlushDue = true;
    queueMicrotask(() => {
      this.flush();
      this.isFlushDue = false;
    });
  }
}
