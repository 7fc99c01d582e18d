import { Frame, type Greeting } from "../../gen/relais/internal/v1/pods.js";
import type { ClusterView } from "../coordination/cluster-view.js";
import { describe } from "../errors/relais-error.js";
import type { Network, Socket } from "../host/network.js";
import { MiB } from "../message/limits.js";
import { byteLength } from "../message/opaque.js";
import { decodeFrame, encodePieces } from "./codec.js";
import { Reassembler } from "./reassembler.js";

export const wireVersion = 1;

export const silence = "it is silent";

export type FrameKind = NonNullable<Frame["kind"]>;

/** The frame's whole length, and then the length of its protobuf part. */
const prefixBytes = 8;
const frameBytesMax = 128 * MiB;
const heartbeatMs = 500;
const silentMsMax = 5000;

/** Frames between two pods. */
export class Link {
  onFrame: (frame: FrameKind, attachment: Buffer) => void = () => {};
  /** Not called for a close that this side asked for. */
  onClose: Socket["onClose"] = () => {};
  /** The owner raises it on each tick. Any byte that arrives resets it, so a long frame is not taken for silence. */
  silentMs = 0;
  open = true;
  private sinceBeatMs = 0;
  private readonly frames = new Reassembler(
    prefixBytes,
    (bytes, offset) => this.measure(bytes, offset),
    (frame) => this.handle(frame),
  );

  constructor(private readonly socket: Socket) {
    socket.onData = (bytes, borrowed) => {
      this.silentMs = 0;
      this.frames.push(bytes, borrowed);
    };
    socket.onClose = (cause, refused) => this.fail(cause, refused);
  }

  /** Undefined while the pod's address is not known. */
  static dialPod(
    network: Network,
    view: ClusterView,
    greeting: Omit<Greeting, "version" | "clusterId">,
  ): Link | undefined {
    const address = view.tables.pods.get(greeting.pod)?.address;
    if (address === undefined) return undefined;
    const link = new Link(network.dial(address));
    link.send({ $case: "greeting", value: { ...greeting, version: wireVersion, clusterId: view.clusterId ?? "" } });
    return link;
  }

  get unsentBytes(): number {
    return this.socket.unsentBytes ?? 0;
  }

  /** One tick of a link between a connection manager and a primary, on either side. */
  keepAlive(elapsedMs: number): void {
    this.silentMs += elapsedMs;
    this.sinceBeatMs += elapsedMs;
    if (this.silentMs >= silentMsMax) this.fail(silence);
    if (!this.open || this.sinceBeatMs < heartbeatMs) return;
    this.sinceBeatMs = 0;
    this.send({ $case: "heartbeat", value: { committed: 0, diskFull: false } });
  }

  send(kind: FrameKind, attachment: readonly Uint8Array[] = []): void {
    const pieces = encodePieces(Frame, { kind }, prefixBytes);
    const headBytes = byteLength(pieces);
    pieces[0].writeUInt32LE(headBytes + byteLength(attachment), 0);
    pieces[0].writeUInt32LE(headBytes - prefixBytes, 4);
    // Many clients' requests come in one turn. An entry must not wait, or the primary would sync before its backups.
    this.socket.write(attachment.length === 0 ? pieces : [...pieces, ...attachment], kind.$case === "request");
  }

  /** Tells the other side why, and closes. */
  refuse(reason: string): void {
    this.send({ $case: "refusal", value: reason });
    this.close();
  }

  close(): void {
    this.open = false;
    this.frames.stop();
    this.socket.close();
  }

  /** Closes, and reports it like a close by the other side. */
  fail(cause: string, refused = false): void {
    if (!this.open) return;
    this.close();
    this.onClose(cause, refused);
  }

  private measure(bytes: Buffer, offset: number): number {
    const length = bytes.readUInt32LE(offset);
    if (length > frameBytesMax || prefixBytes + bytes.readUInt32LE(offset + 4) > length) {
      this.reject(`a frame's length of ${length} bytes is impossible`);
    }
    return length;
  }

  private handle(frame: Buffer): void {
    const headBytes = prefixBytes + frame.readUInt32LE(4);
    let kind: Frame["kind"];
    try {
      kind = decodeFrame(Frame, frame.subarray(prefixBytes, headBytes)).kind;
    } catch (error) {
      this.reject(`a frame is malformed: ${describe(error)}`);
      return;
    }
    if (kind === undefined) this.reject("a frame is of no known kind");
    else if (kind.$case === "refusal") this.fail(kind.value);
    else this.onFrame(kind, frame.subarray(headBytes));
  }

  /** Tells the other side what it did wrong, and fails. */
  reject(cause: string): void {
    this.send({ $case: "refusal", value: cause });
    this.fail(cause);
  }
}
