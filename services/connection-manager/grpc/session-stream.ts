import type { ServerHttp2Stream } from "node:http2";
import { SessionRequest, SessionResponse } from "../../../gen/relais/v1/broker.js";
import type { RelaisError } from "../../../lib/errors/relais-error.js";
import { readFrames, writeFrame } from "../../../lib/wire/grpc-stream.js";
import type { Pass } from "../access/pass.js";
import type { Gateway } from "../gateway.js";
import { Session } from "../session.js";
import { responseHeaders, toTrailers } from "./status.js";

/** A client that does not read is not waited for longer than this, once its session is over. */
const lingerMs = 30_000;

export function serveSession(gateway: Gateway, stream: ServerHttp2Stream, pass: Pass, onEnd: () => void): Session {
  let failure: RelaisError | undefined;
  const session = new Session(
    gateway,
    {
      protocol: "grpc",
      write: (response, flushed) => stream.writable && writeFrame(stream, SessionResponse, response, flushed),
      setReading: (reading) => (reading ? stream.resume() : stream.pause()),
      end(error) {
        failure = error;
        onEnd();
        if (stream.destroyed) return;
        stream.resume().end();
        const linger = setTimeout(() => stream.destroy(), lingerMs).unref();
        stream.once("close", () => clearTimeout(linger));
      },
    },
    pass,
  );
  // The cause of a broken stream is the client's to report.
  stream.on("error", () => {}).on("close", () => session.onBroken());
  stream.on("wantTrailers", () => stream.sendTrailers(toTrailers(failure)));
  if (!stream.destroyed) stream.respond(responseHeaders, { waitForTrailers: true });
  readFrames(stream, SessionRequest, {
    onFrame: (request) => session.receive(request),
    onBytes: () => session.hear(),
    onUnfinished: (bytes) => session.noteUnfinished(bytes),
    // Node also ends the reading side of a stream that was broken off.
    onEnd: (error) => (stream.closed || stream.destroyed ? session.onBroken() : session.finish(error)),
  });
  return session;
}
