// The session's gRPC framing, straight on Node's HTTP/2. grpc-js copies each frame twice more and passes it through
// several promises, on the one path where that shows.
import type { Http2Session, Http2Stream } from "node:http2";
import { unzipSync } from "node:zlib";
import { describe, RelaisError } from "../errors/relais-error.js";
import { MiB, requestBytesMax } from "../message/limits.js";
import { byteLength } from "../message/opaque.js";
import { type Decoder, decodeFrame, type Encoder, encodePieces } from "./codec.js";
import { Reassembler } from "./reassembler.js";

export const sessionPath = "/relais.v1.BrokerService/Session";
export const grpcContentType = "application/grpc";

/** HTTP/2's own 64 KiB would make a sender wait a round trip for each. */
export const wideWindowBytes = 4 * MiB;

export function widenConnectionWindow(session: Http2Session): void {
  if (!session.destroyed) session.setLocalWindowSize(8 * MiB);
}

/** A flag for compression, and a length. */
const prefixBytes = 5;

export function writeFrame<Value>(
  stream: Http2Stream,
  encoder: Encoder<Value>,
  value: Value,
  flushed?: () => void,
): void {
  const pieces = encodePieces(encoder, value, prefixBytes);
  pieces[0][0] = 0;
  pieces[0].writeUInt32BE(byteLength(pieces) - prefixBytes, 1);
  const last = pieces.pop();
  if (pieces.length > 0) stream.cork();
  for (const piece of pieces) stream.write(piece);
  stream.write(last, flushed);
  if (pieces.length > 0) stream.uncork();
}

export interface FrameHandlers<Value> {
  onFrame(value: Value): void;
  /** Any bytes have come, so a long frame need not be taken for silence. */
  onBytes(): void;
  /** After each read: how much has come of a frame that is not whole yet. */
  onUnfinished?(bytes: number): void;
  /** No frame follows this. It has an error if the bytes were not whole frames. */
  onEnd(error?: RelaisError): void;
}

export function readFrames<Value>(stream: Http2Stream, decoder: Decoder<Value>, handlers: FrameHandlers<Value>): void {
  const end = (error?: RelaisError): void => {
    frames.stop();
    stream.off("end", onEnd);
    handlers.onEnd(error);
  };
  const malformed = (cause: string): void => end(new RelaisError("MALFORMED_FRAME", `A frame ${cause}.`));
  const onEnd = (): void => (frames.midFrame ? malformed("is cut short") : end());
  const measure = (bytes: Buffer, offset: number): number => {
    const length = bytes.readUInt32BE(offset + 1);
    if ((bytes[offset] as number) > 1) malformed("does not start as gRPC's do");
    else if (length > requestBytesMax) {
      end(
        new RelaisError(
          "MESSAGE_TOO_LARGE",
          `A frame takes ${length} bytes, over the limit of 32 MiB. A body may take 16 MiB.`,
        ),
      );
    }
    return prefixBytes + length;
  };
  const frames = new Reassembler(prefixBytes, measure, (frame) => {
    let value: Value;
    try {
      const content = frame.subarray(prefixBytes);
      value = decodeFrame(decoder, frame[0] === 0 ? content : unzipSync(content, { maxOutputLength: requestBytesMax }));
    } catch (error) {
      malformed(`cannot be decoded: ${describe(error)}`);
      return;
    }
    handlers.onFrame(value);
  });
  stream.on("end", onEnd).on("data", (bytes: Buffer) => {
    handlers.onBytes();
    frames.push(bytes, false);
    handlers.onUnfinished?.(frames.unfinishedBytes);
  });
}
