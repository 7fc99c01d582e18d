import type { ServerHttp2Stream } from "node:http2";
import { RelaisError } from "../../../lib/errors/relais-error.js";
import { timeoutMsDefault } from "../../../lib/message/limits.js";
import type { Decoder, Encoder } from "../../../lib/wire/codec.js";
import { readFrames, writeFrame } from "../../../lib/wire/grpc-stream.js";
import type { Pass } from "../access/pass.js";
import type { Asker } from "../catalog.js";
import type { Uploader, Uploads } from "../uploads.js";
import { refuse, responseHeaders, toTrailers } from "./status.js";

export interface UnaryMethod<Request, Response> {
  readonly name: string;
  readonly requestType: Decoder<Request>;
  readonly responseType: Encoder<Response>;
}

/** The signal is aborted if the client gives up, or its pass is revoked. */
export type UnaryHandler<Request, Response> = (
  request: Request,
  asker: Asker,
  signal: AbortSignal,
) => Promise<Response>;

export function serveUnary<Request, Response>(
  stream: ServerHttp2Stream,
  pass: Pass,
  uploads: Uploads,
  { name, requestType, responseType }: UnaryMethod<Request, Response>,
  handle: UnaryHandler<Request, Response>,
  ending = new AbortController(),
): void {
  let state: "reading" | "working" | "answered" = "reading";
  const uploader: Uploader = { regulate: () => (uploads.mustWait(uploader) ? stream.pause() : stream.resume()) };
  stream.once("close", () => {
    uploads.note(uploader, 0);
    if (state !== "answered") ending.abort();
  });
  pass.onRevoked = (reason) => {
    ending.abort();
    refuse(
      stream,
      new RelaisError(
        "PERMISSION_DENIED",
        `The call has ended. ${reason}`,
        state === "reading" ? "refused" : "unknown",
      ),
    );
    state = "answered";
  };
  const answer = (response: Response): void => {
    state = "answered";
    if (stream.destroyed || stream.closed || stream.headersSent) return;
    stream.respond(responseHeaders, { waitForTrailers: true });
    stream.once("wantTrailers", () => stream.sendTrailers(toTrailers(undefined)));
    writeFrame(stream, responseType, response);
    stream.end();
  };
  readFrames(stream, requestType, {
    onFrame(request) {
      if (state !== "reading") return;
      state = "working";
      handle(request, { pass, timeoutMs: timeoutMsDefault }, ending.signal).then(answer, (error) =>
        refuse(stream, error),
      );
    },
    onBytes() {},
    onUnfinished(bytes) {
      uploads.note(uploader, stream.destroyed ? 0 : bytes);
      uploader.regulate();
    },
    onEnd: (error) =>
      state === "reading" &&
      refuse(stream, error ?? new RelaisError("MALFORMED_FRAME", `The call to ${name} has no request.`)),
  });
}
