import type { Event, QueueRef, SessionResponse, Settle } from "../../gen/relais/v1/broker.js";
import type { RelaisError } from "../../lib/errors/relais-error.js";
import { KiB } from "../../lib/message/limits.js";

/** What a protocol gives a session. */
export interface SessionPeer {
  readonly protocol: string;
  /** It is in this process, and so are the deliveries that it has not paid back. It counts its own intake. */
  readonly isLocal?: boolean;
  /** Calls `flushed` once the response has left this process. */
  write(response: SessionResponse, flushed: () => void): void;
  /** A peer in this process can say which messages of a queue a consumer still has, so that it keeps them in a failover. */
  holding?(consumerId: number, queue: QueueRef | undefined): Settle | undefined;
  /** Whether to pass requests on. */
  setReading(reading: boolean): void;
  /** Ends the stream after what was written. */
  end(error?: RelaisError): void;
}

const responseBytesTarget = 256 * KiB;
const eventCostBytes = 256;

/** Gathers a session's events that one read from a shard or a client gives rise to into responses. */
export class Outlet {
  /** Since the last response. The session raises it. */
  quietMs = 0;
  private events: Event[] = [];
  private callbacks: (() => void)[] = [];
  private bytes = 0;
  private withheld = 0;
  private readonly waiting: (() => void)[] = [];

  constructor(readonly peer: SessionPeer) {}

  emit(kind: NonNullable<Event["kind"]>, bytes = 0, flushed?: () => void): void {
    if (this.bytes + bytes > responseBytesTarget) this.flush();
    if (this.events.push({ kind }) === 1) queueMicrotask(this.flush);
    this.bytes += bytes + eventCostBytes;
    if (flushed !== undefined) this.callbacks.push(flushed);
  }

  /** A consumer keeps a delivery back for a moment. It calls the result once it has passed that on. */
  withhold(): () => void {
    this.withheld++;
    return () => {
      if (--this.withheld === 0) for (const action of this.waiting.splice(0)) action();
    };
  }

  afterWithheld(action: () => void): void {
    if (this.withheld === 0) action();
    else this.waiting.push(action);
  }

  readonly flush = (): void => {
    if (this.events.length > 0) this.write();
  };

  /** With no events, this is a heartbeat. */
  write(): void {
    const { events, callbacks } = this;
    this.events = [];
    this.callbacks = [];
    this.bytes = this.quietMs = 0;
    this.peer.write({ events }, () => {
      for (const callback of callbacks) callback();
    });
  }
}
