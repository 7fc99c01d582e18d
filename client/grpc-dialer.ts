import { type ClientHttp2Stream, connect, type IncomingHttpHeaders } from "node:http2";
import { unescape as percentDecode } from "node:querystring";
import type { ConnectionOptions } from "node:tls";
import { SessionRequest, SessionResponse } from "../gen/relais/v1/broker.js";
import { describe, RelaisError } from "../lib/errors/relais-error.js";
import {
  grpcContentType,
  readFrames,
  sessionPath,
  widenConnectionWindow,
  wideWindowBytes,
  writeFrame,
} from "../lib/wire/grpc-stream.js";
import type { Dialer } from "./transport.js";

export interface Access {
  /** Undefined for plain text. */
  tlsFor(server: string): ConnectionOptions | undefined;
  /** The value of the header. It is asked for anew for each stream. */
  authorization(): Promise<string | undefined>;
}

const settled = Promise.resolve();

/** Each stream has a connection of its own, so that giving one up leaves nothing of it behind. */
export function grpcDialer(access: Access): Dialer {
  return (server, handlers) => {
    const tls = access.tlsFor(server);
    const session = connect(`${tls ? "https" : "http"}://${server}`, {
      ...tls,
      settings: { initialWindowSize: wideWindowBytes, enablePush: false },
      maxSessionMemory: 1024,
    });
    const early: SessionRequest[] = [];
    let stream: ClientHttp2Stream | undefined;
    let open = true;
    const close = (): void => {
      open = false;
      session.destroy();
    };
    const end = (cause: string, refusal?: RelaisError): void => {
      if (!open) return;
      close();
      handlers.onClose(cause, refusal);
    };
    const onError = (error: NodeJS.ErrnoException): void =>
      end(explain((error.cause ?? error) as NodeJS.ErrnoException, tls !== undefined));
    const onStatus = (headers: IncomingHttpHeaders): void => {
      const {
        ":status": status = 200,
        "grpc-status": grpcStatus,
        "grpc-message": message,
        "relais-code": code,
      } = headers;
      const cause = message ? percentDecode(String(message)) : "it ended the stream";
      if (Number(status) !== 200) end(`it answers with HTTP status ${status}`);
      else if (grpcStatus !== undefined)
        end(cause, code === "UNAUTHENTICATED" || code === "LIMIT_REACHED" ? new RelaisError(code, cause) : undefined);
    };
    const write = (request: SessionRequest): void => {
      if (stream === undefined) early.push(request);
      else if (stream.writable) writeFrame(stream, SessionRequest, request);
    };
    // What is written before Node has finished a read leaves with no further turn, and so waits for no other socket.
    let isLullDue = false;
    const onLull = (): void => {
      isLullDue = false;
      if (open) handlers.onLull();
    };
    const afterPromises = (): void => process.nextTick(onLull);
    const onFrame = (response: SessionResponse): void => {
      if (open) handlers.onResponse(response);
      if (!isLullDue) void settled.then(afterPromises);
      isLullDue = true;
    };
    const begin = (authorization: string | undefined): void => {
      if (!open) return;
      stream = session.request({
        ":method": "POST",
        ":path": sessionPath,
        "content-type": grpcContentType,
        te: "trailers",
        authorization,
      });
      stream.on("response", onStatus).on("trailers", onStatus).on("error", onError);
      stream.on("close", () => end(closedCause(tls !== undefined)));
      readFrames(stream, SessionResponse, {
        onFrame,
        onBytes: handlers.onBytes,
        onEnd: (error) => end(error?.message ?? closedCause(tls !== undefined)),
      });
      early.splice(0).forEach(write);
    };
    session.on("connect", widenConnectionWindow).on("error", onError);
    access
      .authorization()
      .then(begin)
      .catch((error) => end(`there is no token: ${describe(error)}`));
    return { write, close };
  };
}

/** A TLS server hangs up on plain text without a word. */
function closedCause(hasTls: boolean): string {
  return hasTls ? "the connection was closed" : "the connection was closed, as it is if the broker needs TLS";
}

function explain({ code, message }: NodeJS.ErrnoException, hasTls: boolean): string {
  if (code === "ERR_HTTP2_ERROR") return hasTls ? "it does not speak gRPC" : "it does not speak gRPC, or needs TLS";
  if (code === "ERR_SSL_WRONG_VERSION_NUMBER" || code === "ERR_SSL_PACKET_LENGTH_TOO_LONG")
    return "it does not speak TLS";
  if (code === "ECONNRESET") return closedCause(hasTls);
  return /certificate/i.test(message) ? `its certificate is not trusted: ${message}` : (code ?? message);
}
