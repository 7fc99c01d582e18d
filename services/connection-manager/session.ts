import { Parting } from "../../gen/relais/internal/v1/requests.js";
import type { Command, Hello, Reply, SessionRequest } from "../../gen/relais/v1/broker.js";
import type { ConnectionStatus } from "../../gen/relais/v1/operations.js";
import { asRelaisError, RelaisError, toFailure } from "../../lib/errors/relais-error.js";
import { aKey, aLabel, anInteger, checkValue, timerMsMax } from "../../lib/errors/settings.js";
import { heartbeatMsMax, heartbeatMsMin, KiB, MiB } from "../../lib/message/limits.js";
import { byteLength } from "../../lib/message/opaque.js";
import type { Pass } from "./access/pass.js";
import type { Backlog } from "./backlogs.js";
import { type Answer, Commands } from "./commands.js";
import type { Gateway } from "./gateway.js";
import type { Guest } from "./guests.js";
import { Outlet, type SessionPeer } from "./outlet.js";
import type { Uploader } from "./uploads.js";
import { Visitor } from "./visitor.js";

const pendingBytesMax = 64 * MiB;
const commandCostBytes = KiB;
const connectionIdBytesMax = 128;

/** One client's stream of commands and events. A protocol only translates to and from these. */
export class Session implements Guest, Backlog, Uploader {
  private readonly outlet: Outlet;
  private readonly sinceMs: number;
  private commands: Commands;
  private heartbeatMs = 0;
  /** What it means if the stream breaks. */
  private brokenParting = Parting.CRASH;
  private commandCount = 0;
  private unanswered = 0;
  /** Of the commands whose replies have not left this process. */
  private pendingBytes = 0;
  private reading = true;
  private silentMs = 0;
  private finalError: RelaisError | undefined;
  private finalParting = Parting.UNSPECIFIED;
  private state: "open" | "finishing" | "closed" = "open";

  constructor(
    private readonly gateway: Gateway,
    private readonly peer: SessionPeer,
    private readonly pass: Pass,
  ) {
    this.outlet = new Outlet(peer);
    this.commands = new Commands(gateway, this.outlet, new Visitor(gateway, pass));
    pass.onRevoked = (reason) => {
      this.commands.closeConsumers(Parting.UNSPECIFIED);
      this.finish(new RelaisError("UNAVAILABLE", `The session has ended. ${reason}`));
    };
    this.sinceMs = gateway.host.clock.nowMs();
    gateway.tickers.add(this.tick);
    gateway.guests.add(this);
    // What a remote peer has not read is in its stream.
    if (peer.isLocal) gateway.backlogs.all.add(this);
  }

  get status(): ConnectionStatus {
    const { gateway, pass, sinceMs } = this;
    const { visitor, consumers, sentCount: sent } = this.commands;
    const { connectionId: id, clientId } = visitor;
    return {
      id,
      clientId,
      user: pass.user,
      from: pass.from,
      manager: gateway.name,
      sinceMs,
      consumers: consumers.size,
      sent,
      protocol: this.peer.protocol,
    };
  }

  get unreadBytes(): number {
    let bytes = 0;
    for (const { heldBytes } of this.commands.consumers.values()) bytes += heldBytes;
    return bytes;
  }

  drop(): void {
    const cause = "The client has stopped reading its messages, and this connection manager needs their memory.";
    this.sendAway(new RelaisError("UNAVAILABLE", cause));
  }

  disconnect(): void {
    this.commands.closeConsumers(Parting.CLOSE);
    this.finalParting = Parting.CLOSE;
    this.finish(new RelaisError("DISCONNECTED", "An administrator has ended this connection."));
  }

  sendAway(cause: RelaisError): void {
    this.close(Parting.UNSPECIFIED, cause);
  }

  hear(): void {
    this.silentMs = 0;
  }

  noteUnfinished(bytes: number): void {
    this.gateway.uploads.note(this, this.state === "closed" ? 0 : bytes);
    this.regulate();
  }

  receive({ commands }: SessionRequest): void {
    for (const command of commands) if (this.state === "open") this.start(command);
    this.regulate();
  }

  /** Takes no more commands, answers those that it has, and then ends the stream. */
  finish(error?: RelaisError): void {
    if (this.state !== "open") return;
    this.state = "finishing";
    this.finalError = error;
    this.endIfAnswered();
  }

  /** The stream has ended with no goodbye, as when the app crashes. */
  onBroken(): void {
    this.close(this.state === "open" ? this.brokenParting : Parting.UNSPECIFIED, undefined);
  }

  /** Its consumers' messages are released. Commands that have gone to a shard still take effect. */
  private close(parting: Parting, error: RelaisError | undefined): void {
    if (this.state === "closed") return;
    this.state = "closed";
    this.gateway.tickers.delete(this.tick);
    this.gateway.guests.delete(this);
    this.gateway.backlogs.all.delete(this);
    this.gateway.uploads.note(this, 0);
    this.commands.close(parting);
    if (error?.code === "UNAVAILABLE" || error?.code === "CLIENT_ID_IN_USE" || error?.code === "DISCONNECTED") {
      const failure = error.code === "UNAVAILABLE" ? undefined : toFailure(error);
      this.outlet.emit({ $case: "goAway", value: { reason: error.message, failure } });
    }
    this.outlet.flush();
    this.peer.end(error);
  }

  private start({ id, kind }: Command): void {
    this.commandCount++;
    if (kind?.$case === "credit") {
      this.commands.payBack(kind.value);
      return;
    }
    const bytes = commandCostBytes + (kind?.$case === "send" ? byteLength(kind.value.batch ?? []) : 0);
    this.unanswered++;
    this.pendingBytes += bytes;
    if (!this.peer.isLocal) this.gateway.intakeBytes += bytes;
    const answer: Answer = (error, result) =>
      this.reply(id, bytes, error ? { $case: "failure", value: toFailure(error) } : result);
    try {
      if (kind?.$case === "hello") this.greet(kind.value, answer);
      else this.commands.execute(kind, answer);
    } catch (error) {
      answer(asRelaisError(error));
    }
  }

  private reply(commandId: number, bytes: number, result: Reply["result"]): void {
    this.unanswered--;
    this.pendingBytes -= bytes - commandCostBytes;
    if (!this.peer.isLocal) this.gateway.intakeBytes -= bytes;
    if (this.state === "closed") return;
    this.outlet.emit({ $case: "reply", value: { commandId, result } }, 0, () => {
      this.pendingBytes -= commandCostBytes;
      this.regulate();
    });
    this.endIfAnswered();
  }

  private greet(hello: Hello, answer: Answer): void {
    if (this.commandCount > 1) throw new RelaisError("INVALID_ARGUMENT", "A hello must be a session's first command.");
    checkValue(
      "The length of connection_id",
      Buffer.byteLength(hello.connectionId),
      anInteger(0, connectionIdBytesMax),
    );
    checkValue("timeout_ms", hello.timeoutMs, anInteger(0, timerMsMax));
    if (hello.heartbeatMs !== 0)
      checkValue("heartbeat_ms", hello.heartbeatMs, anInteger(heartbeatMsMin, heartbeatMsMax));
    if (hello.clientId !== "") checkValue("client_id", hello.clientId, aKey);
    if (hello.clientId !== "") this.pass.requireAnyRight();
    if (hello.zone !== "") checkValue("zone", hello.zone, aLabel);
    const welcome = (): void => answer(undefined, { $case: "welcome", value: { clusterId } });
    const { clusterId } = this.gateway;
    const visitor = new Visitor(this.gateway, this.pass, hello);
    this.commands = new Commands(this.gateway, this.outlet, visitor);
    this.heartbeatMs = hello.heartbeatMs;
    if (hello.blameless) this.brokenParting = Parting.UNSPECIFIED;
    visitor.arrive(hello.resuming, (cause) => this.finish(cause));
    if (hello.resuming || hello.clientId === "") welcome();
    else visitor.claimed.then(welcome, answer);
  }

  readonly regulate = (): void => {
    const crowded = this.unanswered > 0 && this.gateway.isCrowdedBy(this.pendingBytes);
    const reading = this.pendingBytes < pendingBytesMax && !crowded && !this.gateway.uploads.mustWait(this);
    if (reading === this.reading || this.state !== "open") return;
    this.reading = reading;
    this.peer.setReading(reading);
  };

  private readonly tick = (elapsedMs: number): void => {
    const { heartbeatMs } = this;
    // The crowd may have gone while its own requests still wait.
    if (!this.reading) this.regulate();
    if (heartbeatMs === 0) return;
    // A client that is not being read cannot be heard.
    const isHeard = this.reading || (this.unanswered === 0 && !this.gateway.uploads.mustWait(this));
    this.silentMs = isHeard ? this.silentMs + elapsedMs : 0;
    this.outlet.quietMs += elapsedMs;
    if (this.silentMs > 3 * heartbeatMs)
      this.close(this.brokenParting, new RelaisError("UNAVAILABLE", "The client missed three heartbeats."));
    else if (this.outlet.quietMs + elapsedMs >= heartbeatMs) this.outlet.write();
  };

  private endIfAnswered(): void {
    if (this.state === "finishing" && this.unanswered === 0) this.close(this.finalParting, this.finalError);
  }
}
