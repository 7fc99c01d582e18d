import type { Http2Session, ServerHttp2Stream } from "node:http2";
import { wideWindowBytes } from "../../../lib/wire/grpc-stream.js";
import { type WindowPool, type WindowUser, windowBytesMin } from "../window-pool.js";

/** HTTP/2's window for what a client sends. A stream that is not being read fills it, so it comes out of a pool. */
export class ReceiveWindow implements WindowUser {
  private readonly streams = new Set<ServerHttp2Stream>();
  private announcedBytes = windowBytesMin;

  constructor(
    private readonly pool: WindowPool,
    private readonly session: Http2Session,
  ) {
    session.on("localSettings", () => this.announce());
  }

  get heldBytes(): number {
    let bytes = 0;
    for (const { readableLength } of this.streams) bytes += readableLength;
    return bytes;
  }

  /** Call it once the stream has its reader. */
  watch(stream: ServerHttp2Stream): void {
    this.streams.add(stream.once("close", () => this.streams.delete(stream)));
    stream.on("data", ({ length }: Buffer) => {
      this.pool.onUse(this, length, wideWindowBytes);
      this.announce();
    });
  }

  onNarrowed(): void {
    this.announce();
  }

  /** Each change costs two frames, so it goes by powers of two. Node ends a session with many that are not answered. */
  private announce(): void {
    const { session } = this;
    const bytes = 1 << (31 - Math.clz32(this.pool.bytesOf(this)));
    if (bytes === this.announcedBytes || session.destroyed || session.pendingSettingsAck) return;
    this.announcedBytes = bytes;
    session.settings({ initialWindowSize: bytes });
  }
}
