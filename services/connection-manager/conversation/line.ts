import type { Socket } from "node:net";
import type { Duplex } from "node:stream";
import type { ConversationPeer } from "../../../client/conversation/conversation.js";
import { asRelaisError, RelaisError } from "../../../lib/errors/relais-error.js";
import { KiB, MiB } from "../../../lib/message/limits.js";
import { credentialsOf } from "../access/doorway.js";
import type { Pass } from "../access/pass.js";
import type { Gateway } from "../gateway.js";
import type { Uploader } from "../uploads.js";
import { destroyAfterLinger } from "./linger.js";
import { type Introduction, LocalConversation } from "./local-conversation.js";

const openingMsMax = 9000;
const midFrameMsMax = 30_000;
const keepAliveMs = 30_000;
/** Deliveries stop at the first, and reading at the second, which only replies that the peer does not read can reach. */
const unreadBytesMax = { delivering: 512 * KiB, reading: 40 * MiB };
/** What the stream needs to keep one write, which is many times the size of a receipt. */
const writeCostBytes = 512;
const noBytes = Buffer.alloc(0);

/** What a protocol does with one connection. */
export interface Speaker {
  /** Takes frames for as long as `line.isListening`, and keeps the rest. What it throws ends the line. */
  receive(bytes: Buffer): void;
  /** It has the start of a frame or a message, and waits for the rest. */
  readonly isMidFrame: boolean;
  /** How much it has of that. */
  readonly unfinishedBytes: number;
  sendHeartbeat(): void;
  /** Writes the protocol's error. Nothing can be written after it. */
  sendFailure(cause: RelaisError): void;
}

export interface Carrier {
  readonly stream: Duplex;
  /** What the stream runs over, or the stream itself. */
  readonly socket: Socket;
  /** An HTTP header, which counts if the protocol names no user. */
  readonly authorization?: string | undefined;
  /** Tells the doorway that the peer has logged in. */
  trust(): void;
}

/** One connection of a framed protocol: its login, flow control, heartbeats and end. */
export class Line implements ConversationPeer, Uploader {
  /** Set by `open`. */
  conversation!: LocalConversation;
  /** A heartbeat is sent before the line has been quiet for this long. */
  quietMsMax = Infinity;
  /** The line fails once the peer has been silent for this long. */
  silentMsMax = Infinity;
  private readonly stream: Duplex;
  private readonly speaker: Speaker;
  private pass: Pass | undefined;
  /** While "leaving" it takes no more frames, and still answers those that it has. */
  private state: "open" | "leaving" | "over" = "open";
  private readonly writers: (() => void)[] = [];
  private holds = 0;
  /** The writes that were made since deliveries had to stop. */
  private unreadReplies = 0;
  private isReading = true;
  private hasInputEnded = false;
  private isCorked = false;
  private ageMs = 0;
  private silentMs = 0;
  private quietMs = 0;

  constructor(
    readonly gateway: Gateway,
    private readonly carrier: Carrier,
    speak: (line: Line) => Speaker,
  ) {
    const { stream, socket } = carrier;
    this.stream = stream;
    this.speaker = speak(this);
    // A peer that has sent its last frame may still wait for the answers.
    stream.allowHalfOpen = true;
    socket.setKeepAlive(true, keepAliveMs);
    gateway.tickers.add(this.tick);
    stream.on("error", () => {}).on("data", this.take);
    stream.on("end", this.onInputEnd).on("close", this.onInputEnd);
    stream.on("drain", () => {
      this.regulate();
      this.conversation?.wake();
      this.wakeWriters();
    });
  }

  get isListening(): boolean {
    return this.state === "open" && this.holds === 0;
  }

  get isLoggedIn(): boolean {
    return this.pass !== undefined;
  }

  get hasCertificate(): boolean {
    return credentialsOf(this.carrier.socket, undefined).certificateName !== undefined;
  }

  get isWritable(): boolean {
    return this.state === "open" && this.stream.writable && this.stream.writableLength < unreadBytesMax.delivering;
  }

  /** Gives false if it never will be. */
  async whenWritable(): Promise<boolean> {
    while (this.state === "open" && !this.isWritable) await new Promise<void>((resolve) => this.writers.push(resolve));
    return this.isWritable;
  }

  /** A secret without a user is a token. With neither, a client certificate counts. */
  async logIn(user = "", secret = ""): Promise<void> {
    const { gatekeeper } = this.gateway;
    const shown = credentialsOf(this.carrier.socket, this.carrier.authorization);
    const { address } = shown;
    const pass = await gatekeeper.admit(
      user !== "" ? { address, password: { user, secret } } : secret !== "" ? { address, token: secret } : shown,
    );
    if (this.state !== "open") {
      gatekeeper.dismiss(pass);
      throw new RelaisError("CLOSED", "The connection has ended.");
    }
    this.pass = pass;
    pass.onRevoked = (reason) => this.fail(new RelaisError("UNAUTHENTICATED", reason));
    this.carrier.trust();
  }

  /** After `logIn`. */
  open(introduction: Introduction): Promise<void> {
    this.conversation = new LocalConversation(this.gateway, this.pass as Pass, introduction, this);
    return this.conversation.opened;
  }

  /** Takes no further frame until the work is done. If it fails, so does the line. */
  hold(work: Promise<unknown>): void {
    this.holds++;
    this.regulate();
    void work
      .catch((error) => this.fail(asRelaisError(error)))
      .then(() => {
        this.holds--;
        this.take(noBytes);
      });
  }

  /** All that is written in one turn leaves together. */
  write(bytes: Uint8Array): void {
    const { stream } = this;
    if (this.state === "over" || !stream.writable) return;
    if (!this.isCorked) {
      this.isCorked = true;
      stream.cork();
      process.nextTick(this.uncork);
    }
    this.quietMs = 0;
    if (stream.writableLength >= unreadBytesMax.delivering) this.unreadReplies++;
    stream.write(bytes);
  }

  /** The peer has said goodbye. `lastWords` is called once all that it has asked for is done and answered. */
  leave(lastWords: () => void): void {
    void this.depart(true, lastWords);
  }

  fail(cause: RelaisError): void {
    if (this.state === "over") return;
    this.speaker.sendFailure(cause);
    this.hangUp();
  }

  /** As `fail`, once all that the peer has asked for so far is done and answered. */
  refuse(cause: RelaisError): void {
    void this.depart(false, () => this.speaker.sendFailure(cause));
  }

  /** The connection manager is stopping. */
  stop(cause: RelaisError): void {
    if (this.conversation === undefined) this.fail(cause);
    else if (this.state === "open") {
      this.state = "leaving";
      this.conversation.finish(cause);
    }
  }

  onEnded(cause: RelaisError): void {
    this.fail(cause);
  }

  regulate(): void {
    const { writableLength } = this.stream;
    if (writableLength < unreadBytesMax.delivering) this.unreadReplies = 0;
    const unreadBytes = writableLength + this.unreadReplies * writeCostBytes;
    const isFull = this.isHeldUp || unreadBytes >= unreadBytesMax.reading;
    // Closing a socket with unread input resets it, and the peer would lose the last words.
    const isReading = this.state !== "open" || (this.holds === 0 && !isFull);
    if (isReading === this.isReading) return;
    this.isReading = isReading;
    if (isReading) this.stream.resume();
    else this.stream.pause();
  }

  private get isHeldUp(): boolean {
    return this.conversation?.isBusy || this.gateway.uploads.mustWait(this);
  }

  private readonly take = (bytes: Buffer): void => {
    if (this.state !== "open") return;
    this.silentMs = 0;
    try {
      this.speaker.receive(bytes);
    } catch (error) {
      this.refuse(asRelaisError(error));
    }
    this.gateway.uploads.note(this, this.state === "open" ? this.speaker.unfinishedBytes : 0);
    this.regulate();
    if (!this.hasInputEnded || !this.isListening) return;
    if (this.speaker.isMidFrame)
      this.refuse(new RelaisError("MALFORMED_FRAME", "The input ends in the middle of a frame."));
    else void this.depart(false, () => {});
  };

  private readonly onInputEnd = (): void => {
    this.hasInputEnded = true;
    this.take(noBytes);
  };

  private readonly uncork = (): void => {
    this.isCorked = false;
    this.stream.uncork();
  };

  private readonly tick = (elapsedMs: number): void => {
    this.regulate();
    this.ageMs += elapsedMs;
    this.quietMs += elapsedMs;
    // A peer that is not being read for the broker's own reasons cannot be heard.
    this.silentMs = this.isListening && !this.isHeldUp ? this.silentMs + elapsedMs : 0;
    const late = (what: string): void => this.fail(new RelaisError("TIMEOUT", what));
    if (this.conversation === undefined && this.ageMs > openingMsMax)
      late(`The connection was not opened within ${openingMsMax} ms.`);
    else if (this.silentMs > this.silentMsMax) late(`No heartbeat came for ${this.silentMsMax} ms.`);
    else if (this.silentMs > midFrameMsMax && this.speaker.isMidFrame)
      late(`The rest of a frame did not come for ${midFrameMsMax} ms.`);
    else if (this.quietMs + elapsedMs >= this.quietMsMax && this.stream.writableLength === 0)
      this.speaker.sendHeartbeat();
  };

  private async depart(saidGoodbye: boolean, lastWords: () => void): Promise<void> {
    if (this.state !== "open") return;
    this.state = "leaving";
    this.regulate();
    await this.conversation?.leave(saidGoodbye);
    if (this.state !== "leaving") return;
    lastWords();
    this.hangUp();
  }

  private wakeWriters(): void {
    for (const wake of this.writers.splice(0)) wake();
  }

  private hangUp(): void {
    const { gateway, stream, pass } = this;
    this.state = "over";
    gateway.tickers.delete(this.tick);
    gateway.uploads.note(this, 0);
    this.wakeWriters();
    this.regulate();
    void Promise.resolve(this.conversation?.leave(false)).then(() => pass && gateway.gatekeeper.dismiss(pass));
    if (stream.destroyed) return;
    stream.end();
    destroyAfterLinger(this.carrier.socket);
  }
}
