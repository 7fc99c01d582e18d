import type { Command, Event, GoAway, Reply, SessionResponse } from "../gen/relais/v1/broker.js";
import { fromFailure, RelaisError } from "../lib/errors/relais-error.js";
import type { Clock, Timer } from "../lib/host/clock.js";
import { KiB } from "../lib/message/limits.js";
import { byteLength } from "../lib/message/opaque.js";
import { type Done, promised, RequestTable } from "../lib/wire/request-table.js";
import type { Dialer, Stream } from "./transport.js";

export type CommandKind = NonNullable<Command["kind"]>;
type Results = { [Result in NonNullable<Reply["result"]> as Result["$case"]]: Result["value"] };

/** The broker starts on one request while the next is on its way. */
const requestBytesTarget = 32 * KiB;
const commandCostBytes = 64;
const tickMsMax = 100;
const helloId = Number.MAX_SAFE_INTEGER;
/** The broker times a command out by the same limit, and knows better whether it took effect. */
const graceMs = 1000;
const renewalMs = 30_000;
const redialMsMax = 500;
export const retryMs = 100;

export interface ChannelSettings {
  readonly servers: readonly string[];
  readonly timeoutMs: number;
  readonly heartbeatMs: number;
  readonly connectionId: string;
  readonly clientId: string;
  readonly sharesClientId?: boolean;
  /** Neither a broken stream nor a rollback is a failed attempt. */
  readonly blameless?: boolean;
  readonly zone: string;
  readonly clock: Clock;
  readonly dial: Dialer;
  readonly freshToken?: () => Promise<string>;
}

/** The connection's one stream, through any number of reconnections. */
export class Channel {
  onEvent: (event: NonNullable<Event["kind"]>) => void = () => {};
  onStreamLost: () => void = () => {};
  /** Unanswered commands have been sent again. */
  onStreamReady: () => void = () => {};
  onClosed: (reason: RelaisError) => void = () => {};
  /** Why the channel is closed for good. */
  closed: RelaisError | undefined;
  /** From the first welcome. */
  clusterId: string | undefined;
  /** Resolves with the first welcome, and rejects if every server has failed once. */
  readonly opened: Promise<void>;
  private settleOpened: Done<void> | undefined;
  private readonly table = new RequestTable<CommandKind, Reply["result"]>(graceMs);
  private stream: Stream | undefined;
  private ready = false;
  private generation = 0;
  /** By server, since the last welcome. */
  private readonly faults = new Map<string, string>();
  private sentAway = { reason: "", atMs: -Infinity };
  private failedDials = 0;
  private outbox: Command[] = [];
  private outboxBytes = 0;
  private deferred: (() => void)[] = [];
  private flushScheduled = false;
  private silentMs = 0;
  private quietMs = 0;
  private sinceRenewalMs = 0;
  private readonly ticker: Timer;
  private redial: Timer | undefined;

  constructor(readonly settings: ChannelSettings) {
    const tickMs = Math.min(tickMsMax, settings.heartbeatMs / 2);
    this.ticker = settings.clock.every(tickMs, () => this.tick(tickMs));
    this.opened = promised((done) => {
      this.settleOpened = done;
    });
    this.dial();
  }

  /** Sends a command now or after a reconnection, and again until it is answered. */
  submit(kind: CommandKind, done: Done<Reply["result"]>): void {
    if (this.closed) done(this.closed);
    else this.table.submit(kind, this.settings.timeoutMs, done);
  }

  /** The same, for a command whose result has the given case. */
  ask<Case extends keyof Results>(kind: CommandKind, expected: Case, done: Done<Results[Case]>): void {
    this.submit(kind, (error, result) => {
      if (error !== undefined) done(error);
      else if (result?.$case === expected) done(undefined, result.value as Results[Case]);
      else done(new RelaisError("MALFORMED_FRAME", `The reply to ${kind.$case} has no ${expected}.`, "unknown"));
    });
  }

  call<Case extends keyof Results>(kind: CommandKind, expected: Case): Promise<Results[Case]> {
    return promised((done) => this.ask(kind, expected, done));
  }

  /** For a command that has no result. */
  tell(kind: CommandKind): Promise<void> {
    return promised((done) => this.submit(kind, (error) => done(error)));
  }

  /** Repeats a command for as long as the broker is unavailable and it is still wanted. */
  insist(kind: CommandKind, isWanted: () => boolean, onDelay: Done<void>, done: Done<void>): void {
    this.submit(kind, (error) => {
      if (error?.code !== "UNAVAILABLE" || !isWanted()) return done(error);
      onDelay(new RelaisError(error.code, error.message, "unknown"));
      this.settings.clock.after(retryMs, () => this.insist(kind, isWanted, onDelay, done));
    });
  }

  /** For a command that has no reply, and means nothing on another stream. */
  notify(kind: CommandKind): void {
    if (this.ready) this.post(0, kind);
  }

  /** Runs the action at the end of this turn of the event loop, in time for its commands to leave with the others. */
  defer(action: () => void): void {
    this.deferred.push(action);
    this.scheduleFlush();
  }

  close(reason: RelaisError): void {
    if (this.closed) return;
    this.closed = reason;
    this.ready = false;
    this.ticker.cancel();
    this.redial?.cancel();
    this.stream?.close();
    this.stream = undefined;
    this.settleOpened?.(reason);
    this.onClosed(reason);
    this.table.giveUpAll(reason);
  }

  private get server(): string {
    const { servers } = this.settings;
    return servers[(this.generation - 1) % servers.length] as string;
  }

  private dial(): void {
    const { dial, connectionId, clientId, sharesClientId = false, zone, heartbeatMs, timeoutMs } = this.settings;
    this.generation++;
    this.silentMs = this.quietMs = 0;
    this.stream = dial(this.server, {
      onResponse: (response) => this.receive(response),
      onBytes: () => {
        this.silentMs = 0;
      },
      onLull: this.flush,
      onClose: (cause, refusal) => {
        // A limit may well have room again in a moment, which a connection that is in use can wait for.
        if (refusal?.code === "UNAUTHENTICATED" || (refusal && this.settleOpened)) this.close(refusal);
        else this.lose(cause);
      },
    });
    const hello = {
      connectionId,
      clientId,
      sharesClientId,
      blameless: this.settings.blameless ?? false,
      zone,
      generation: this.generation,
      heartbeatMs,
      timeoutMs,
      resuming: this.clusterId !== undefined,
    };
    this.stream.write({ commands: [{ id: helloId, kind: { $case: "hello", value: hello } }] });
  }

  private lose(cause: string): void {
    const { servers, clock } = this.settings;
    const wasReady = this.ready;
    this.stream?.close();
    this.stream = undefined;
    this.ready = false;
    this.outbox = [];
    this.outboxBytes = 0;
    this.faults.set(this.server, cause);
    this.table.loseLink();
    if (wasReady) this.onStreamLost();

    const rounds = Math.floor(++this.failedDials / servers.length);
    if (this.settleOpened !== undefined && rounds > 0)
      this.close(new RelaisError("UNAVAILABLE", this.describeFaults()));
    else if (this.failedDials % servers.length !== 0) this.dial();
    else this.redial = clock.after(Math.min(5 * 2 ** rounds, redialMsMax), () => this.dial());
  }

  private describeFaults(): string {
    const { timeoutMs, clock } = this.settings;
    const before = clock.steadyMs() - this.sentAway.atMs < timeoutMs ? ` Before that: ${this.sentAway.reason}` : "";
    if (this.ready) return `${this.server} gave no answer in ${timeoutMs} ms.${before}`;
    const faults = Array.from(this.faults, ([server, cause]) => `${server} (${cause})`).join(", ");
    return `Cannot reach a broker at ${faults}. Check that it runs, and its address.`;
  }

  private receive({ events }: SessionResponse): void {
    const { stream } = this;
    for (const { kind } of events) {
      if (kind === undefined || this.stream !== stream) continue;
      if (kind.$case === "goAway") this.onGoAway(kind.value);
      else if (kind.$case !== "reply") this.onEvent(kind);
      else if (kind.value.commandId === helloId) this.onWelcome(kind.value);
      else if (kind.value.result?.$case === "failure")
        this.table.fail(kind.value.commandId, fromFailure(kind.value.result.value));
      else this.table.answer(kind.value.commandId, kind.value.result);
    }
  }

  private onGoAway({ reason, failure }: GoAway): void {
    this.sentAway = { reason, atMs: this.settings.clock.steadyMs() };
    if (failure === undefined) this.lose(reason);
    else this.close(fromFailure(failure));
  }

  private onWelcome({ result }: Reply): void {
    const failure = result?.$case === "failure" ? fromFailure(result.value) : undefined;
    if (failure !== undefined && failure.code !== "UNAVAILABLE") {
      this.close(failure);
      return;
    }
    if (result?.$case !== "welcome") {
      this.lose(failure?.message ?? "it gave no welcome");
      return;
    }
    this.clusterId ??= result.value.clusterId;
    if (this.clusterId !== result.value.clusterId) {
      const cause = `${this.server} is in another cluster than the one that this connection began with. Connect anew.`;
      this.close(new RelaisError("CLOSED", cause));
      return;
    }
    this.ready = true;
    this.failedDials = 0;
    this.faults.clear();
    this.table.resume((id, kind) => this.post(id, kind));
    this.onStreamReady();
    this.settleOpened?.(undefined);
    this.settleOpened = undefined;
  }

  private tick(elapsedMs: number): void {
    const { heartbeatMs } = this.settings;
    this.table.tick(elapsedMs, () => this.describeFaults());
    this.renewToken(elapsedMs);
    if (this.stream === undefined) return;
    this.silentMs += elapsedMs;
    this.quietMs += elapsedMs;
    if (this.silentMs >= 3 * heartbeatMs) this.lose("it is silent");
    else if (this.quietMs + elapsedMs >= heartbeatMs) this.write();
  }

  /** If this fails, the stream ends with the token, and the next one says why. */
  private renewToken(elapsedMs: number): void {
    this.sinceRenewalMs += elapsedMs;
    if (this.sinceRenewalMs < renewalMs || !this.ready) return;
    this.sinceRenewalMs = 0;
    this.settings
      .freshToken?.()
      .then((token) => this.tell({ $case: "renew", value: { token } }))
      .catch(() => {});
  }

  private post(id: number, kind: CommandKind): void {
    const bytes = commandCostBytes + (kind.$case === "send" ? byteLength(kind.value.batch ?? []) : 0);
    this.outbox.push({ id, kind });
    this.outboxBytes += bytes;
    if (this.outboxBytes >= requestBytesTarget) this.write();
    else this.scheduleFlush();
  }

  private scheduleFlush(): void {
    if (this.flushScheduled) return;
    this.flushScheduled = true;
    this.settings.clock.soon(this.flush);
  }

  private readonly flush = (): void => {
    while (this.deferred.length > 0) for (const action of this.deferred.splice(0)) action();
    this.flushScheduled = false;
    if (this.outbox.length > 0) this.write();
  };

  private write(): void {
    const commands = this.outbox;
    this.outbox = [];
    this.outboxBytes = this.quietMs = 0;
    this.stream?.write({ commands });
  }
}
