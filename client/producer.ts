import { asRelaisError, type RelaisError } from "../lib/errors/relais-error.js";
import {
  aBoolean,
  aKey,
  anInteger,
  aSignal,
  aText,
  checkSettings,
  type Rule,
  type Rules,
} from "../lib/errors/settings.js";
import type { Timer } from "../lib/host/clock.js";
import { formatAddress, parseSendAddress, rootOf } from "../lib/message/address.js";
import { type Headers, MessageEncoder } from "../lib/message/encode-message.js";
import { durationMsMax, KiB, priorityMax } from "../lib/message/limits.js";
import type { MessageBatch } from "../lib/message/opaque.js";
import { isTracing } from "../lib/telemetry/trace-api.js";
import type { Annotations } from "../lib/telemetry/trace-context.js";
import type { Done } from "../lib/wire/request-table.js";
import { abortError } from "./abort.js";
import { Batch, type Receipt } from "./batch.js";
import type { Channel } from "./channel.js";
import { Router } from "./router.js";
import { traceSend } from "./tracing.js";
import type { Transaction } from "./transaction.js";

/** Small enough that the broker works on one batch while the app fills the next. */
const batchBytesTarget = 512 * KiB;
const batchMessagesTarget = 512;
const patienceMs = 2;
const targetsKept = 200_000;

export interface SendOptions extends Headers {
  /** Stops waiting. The error's outcome says whether the message had left by then. */
  signal?: AbortSignal;
}

const aPlainObject: Rule = {
  expected: "a plain object",
  accepts: (value) => Object.prototype.toString.call(value) === "[object Object]",
};

export const sendRules: Rules<SendOptions> = {
  properties: aPlainObject,
  priority: anInteger(0, priorityMax),
  persistent: aBoolean,
  ttlMs: anInteger(0, durationMsMax),
  delayMs: anInteger(0, durationMsMax),
  correlationId: { expected: "a single value", accepts: () => true },
  group: aKey,
  dedupId: aKey,
  replyTo: aText,
  type: aText,
  contentType: aText,
  contentEncoding: aText,
  signal: aSignal,
};

interface Target {
  readonly address: string;
  readonly root: string;
  filling: Batch | undefined;
}

/**
 * A connection's sends. Those made to one address in one turn of the event loop form a batch. In a patient transaction
 * a batch waits a moment longer.
 */
export class Producer {
  /** While set, sends are refused with it. */
  refusal: RelaisError | undefined;
  /** Under each spelling of the address. */
  private readonly targets = new Map<string, Target>();
  private readonly router: Router;
  private readonly encoder: MessageEncoder;
  private readonly filling: Target[] = [];
  private isFlushDue = false;
  private patience: Timer | undefined;
  private unsettledBatches = 0;
  private onIdle: () => void = () => {};

  constructor(private readonly channel: Channel) {
    this.encoder = new MessageEncoder(`ID:${channel.settings.connectionId}-`);
    this.router = new Router({
      route: (address, previous, done) =>
        channel.ask({ $case: "route", value: { address, previous } }, "placement", done),
      openLane: (shard, done) =>
        channel.ask({ $case: "openLane", value: { shard } }, "lane", (error, ref) => done(error, ref?.id)),
      closeLane: (shard, id, done) => channel.submit({ $case: "closeLane", value: { shard, id } }, () => done()),
    });
  }

  /** The id that the next message will have. */
  get nextId(): string {
    return this.encoder.idPrefix + (this.encoder.serial + 1);
  }

  send(address: string, body: unknown, options: SendOptions | undefined, transaction?: Transaction): Promise<Receipt> {
    if (!isTracing()) return this.enqueue(address, body, options, transaction, undefined);
    return this.enqueueTraced(address, body, options, transaction);
  }

  /** Apart from `send`, which would else allocate for this closure even when nothing is traced. */
  private enqueueTraced(
    ...send: [string, unknown, SendOptions | undefined, Transaction | undefined]
  ): Promise<Receipt> {
    return traceSend(send[0], send[2], (annotations) => this.enqueue(...send, annotations));
  }

  private enqueue(
    address: string,
    body: unknown,
    options: SendOptions | undefined,
    transaction: Transaction | undefined,
    annotations: Annotations | undefined,
  ): Promise<Receipt> {
    try {
      if (this.refusal !== undefined) throw this.refusal;
      const target = this.targets.get(address) ?? this.addTarget(address);
      if (options !== undefined) checkSettings("send", options, sendRules);
      if (options?.signal?.aborted) throw abortError("The send");
      this.encoder.encode(body, options, this.channel.settings.clock.nowMs(), annotations);
      const receipt = this.batchFor(target, transaction).add(options?.signal);
      this.dispatchIfFull(target);
      return receipt;
    } catch (error) {
      transaction?.doom(asRelaisError(error));
      return Promise.reject(error);
    }
  }

  /** Sends a message that is encoded already, with its own id. It throws if the message cannot leave. */
  forward(address: string, element: MessageBatch, transaction: Transaction | undefined, done: Done<void>): void {
    if (this.refusal !== undefined) throw this.refusal;
    const target = this.targets.get(address) ?? this.addTarget(address);
    this.batchFor(target, transaction).addEncoded(element, done);
    this.dispatchIfFull(target);
  }

  /** Sends the batches that are filling, without waiting for the end of the turn. */
  flush(): void {
    this.patience?.cancel();
    this.patience = undefined;
    this.isFlushDue = false;
    for (const target of this.filling.splice(0)) this.dispatch(target);
  }

  /** Waits for all sends to end, and gives the lanes back. */
  async close(): Promise<void> {
    if (this.unsettledBatches > 0) {
      await new Promise<void>((resolve) => {
        this.onIdle = resolve;
      });
    }
    await this.router.close();
  }

  private addTarget(spelling: string): Target {
    const parsed = parseSendAddress(spelling);
    const address = formatAddress(parsed);
    // A responder meets ever new addresses.
    if (this.targets.size >= targetsKept) {
      this.flush();
      this.targets.clear();
    }
    const target = this.targets.get(address) ?? { address, root: rootOf(parsed), filling: undefined };
    this.targets.set(address, target).set(spelling, target);
    return target;
  }

  private batchFor(target: Target, transaction: Transaction | undefined): Batch {
    if (target.filling?.transaction !== transaction) this.dispatch(target);
    return target.filling ?? this.startBatch(target, transaction);
  }

  private dispatchIfFull(target: Target): void {
    const { bytes, count } = target.filling as Batch;
    if (bytes >= batchBytesTarget || count >= batchMessagesTarget) this.dispatch(target);
  }

  private startBatch(target: Target, transaction: Transaction | undefined): Batch {
    this.unsettledBatches++;
    target.filling = new Batch(this.channel, target.address, this.encoder, transaction, () => {
      if (--this.unsettledBatches === 0) this.onIdle();
    });
    this.filling.push(target);
    if (transaction?.isPatient) this.patience ??= this.channel.settings.clock.after(patienceMs, () => this.flush());
    else if (!this.isFlushDue) {
      this.isFlushDue = true;
      this.channel.defer(() => this.flush());
    }
    return target.filling;
  }

  private dispatch(target: Target): void {
    const batch = target.filling;
    if (batch === undefined) return;
    target.filling = undefined;
    this.router.push(target.root, batch);
  }
}
