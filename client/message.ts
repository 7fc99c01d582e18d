import { inspect } from "node:util";
import type { Context, SpanContext } from "@opentelemetry/api";
import type { QueueRef } from "../gen/relais/v1/broker.js";
import type { Run } from "../gen/relais/v1/run.js";
import { RelaisError } from "../lib/errors/relais-error.js";
import { MessageView } from "../lib/message/message-view.js";
import type { WireCursor } from "../lib/message/wire-cursor.js";
import { isTracing } from "../lib/telemetry/trace-api.js";
import { contextUnder, fromAnnotations } from "../lib/telemetry/trace-context.js";
import type { Receipt } from "./batch.js";
import type { SendOptions } from "./producer.js";
import type { Scope } from "./scope.js";
import type { Settler } from "./settler.js";
import { inTraceOf } from "./tracing.js";

export type Verdict = "ack" | "nack" | "reject";

/** The consumer that a message came from. */
export interface Source {
  readonly address: string;
  readonly settler: Settler;
  readonly scope: Scope;
}

/** @internal What the messages of one run share. */
export interface Origin {
  readonly source: Source;
  readonly address: string;
  readonly queue: QueueRef;
  readonly run: Run;
}

export interface DeadLetter {
  /** What ended its last attempt ("nack", "rollback", "crash" or "deadline"), "rejected" or "expired". */
  readonly reason: string;
  /** The address that it was in. */
  readonly origin: string;
  /** How often it had been delivered there. */
  readonly deliveryCount: number;
  readonly atMs: number;
}

const shownFields = [
  ...[
    "id",
    "address",
    "body",
    "properties",
    "priority",
    "persistent",
    "timestampMs",
    "expiresAtMs",
    "dueAtMs",
    "group",
  ],
  ...["dedupId", "correlationId", "replyTo", "type", "contentType", "contentEncoding", "redelivered", "deliveryCount"],
  "deadLetter",
] as (keyof QueuedMessage)[];

/** A message, with what the broker knows of it. */
export class QueuedMessage extends MessageView {
  /** @internal */
  readonly origin: Pick<Origin, "address" | "run">;

  /** @internal */
  constructor(batch: WireCursor, start: number, end: number, origin: Pick<Origin, "address" | "run">) {
    super(batch, start, end);
    this.origin = origin;
  }

  /** JMSDestination: its queue, or the topic that it was sent to. */
  get address(): string {
    return this.origin.run.topic || this.origin.address;
  }

  get priority(): number {
    return this.origin.run.priority;
  }

  override get persistent(): boolean {
    return this.origin.run.persistent ?? super.persistent;
  }

  /** JMSXDeliveryCount: 1 the first time. */
  get deliveryCount(): number {
    return this.origin.run.deliveryCount;
  }

  /** JMSRedelivered: some consumer may have seen the message before. */
  get redelivered(): boolean {
    return this.origin.run.deliveryCount > 1;
  }

  /** JMSExpiration, by the broker's clock. */
  get expiresAtMs(): number | undefined {
    return this.origin.run.expiresAtMs || undefined;
  }

  /** JMSDeliveryTime of a message that was delayed, or has waited for a retry, by the broker's clock. */
  get dueAtMs(): number | undefined {
    return this.origin.run.dueAtMs || undefined;
  }

  get deadLetter(): DeadLetter | undefined {
    if (this.origin.run.deadLetter === undefined) return undefined;
    const { reason, origin, deliveryCount, atMs } = this.origin.run.deadLetter;
    return { reason, origin, deliveryCount, atMs };
  }

  /** The OpenTelemetry context that its producer sent it in, for `context.with`. The root context if it carries none. */
  get traceContext(): Context {
    return contextUnder(this.producerSpan);
  }

  /** @internal */
  get producerSpan(): SpanContext | undefined {
    return fromAnnotations(this.annotations);
  }

  toJSON(): Record<string, unknown> {
    return Object.fromEntries(shownFields.map((name) => [name, this[name]]).filter(([, value]) => value !== undefined));
  }

  [inspect.custom](): Record<string, unknown> {
    return this.toJSON();
  }
}

/** A delivered message. The consumer holds it until `ack` or `nack`, and only the first of those counts. */
export class ReceivedMessage extends QueuedMessage {
  /** @internal */
  declare readonly origin: Origin;
  /** @internal */
  readonly sequence: number;
  /** @internal */
  verdict: Verdict | undefined;
  /** @internal An earlier delivery of the same message, which the app still had when it took this one. */
  earlier: ReceivedMessage | undefined;
  /** @internal */
  isSeen = false;
  #settled: Promise<void> | undefined;

  /** @internal */
  constructor(batch: WireCursor, start: number, end: number, origin: Origin, sequence: number) {
    super(batch, start, end, origin);
    this.sequence = sequence;
  }

  /**
   * Removes the message. Await it to know that this is durable. Not awaiting it never crashes the app.
   * In a "client" session it acknowledges all that the session has received, and in a transaction it does nothing.
   */
  ack(): Promise<void> {
    return this.origin.source.scope.ack(this);
  }

  /** Gives the message back, as a failed attempt. In a transaction, roll back instead. */
  nack(): Promise<void> {
    return this.origin.source.scope.nack(this);
  }

  /** Sends to `replyTo`, with this message's correlation id or else its id. In a transaction it is a part of that. */
  reply(body: unknown, options?: SendOptions): Promise<Receipt> {
    const { replyTo } = this;
    if (replyTo === undefined) return Promise.reject(new RelaisError("ILLEGAL_STATE", "The message has no replyTo."));
    const headers = { correlationId: this.correlationId ?? this.typedId, ...options };
    const send = (): Promise<Receipt> => this.origin.source.scope.send(replyTo, body, headers);
    return isTracing() ? inTraceOf(this, send) : send();
  }

  /** @internal */
  settle(verdict: Verdict): Promise<void> {
    if (this.verdict === undefined) {
      this.verdict = verdict;
      this.#settled = this.origin.source.settler.settle(this, verdict);
    }
    return this.#settled ?? Promise.resolve();
  }
}
