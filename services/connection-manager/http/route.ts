import type { IncomingMessage, OutgoingHttpHeaders, ServerResponse } from "node:http";
import { asRelaisError, RelaisError, type RelaisErrorCode } from "../../../lib/errors/relais-error.js";
import type { Pass } from "../access/pass.js";

export interface Exchange {
  readonly request: IncomingMessage;
  /** Without the query. */
  readonly path: string;
  readonly query: string;
  readonly response: ServerResponse;
  /** Aborted when the client leaves or the port closes. */
  readonly signal: AbortSignal;
  /** Call it before reading the body. The pass lasts until the reply has gone, and revoking it ends the connection. */
  logIn(): Promise<Pass>;
}

export interface Reply {
  readonly status: number;
  readonly body?: string | Uint8Array;
  /** In place of a body: it is called once the head is written, and must end the response. */
  readonly stream?: () => void;
  /** Plain text by default. */
  readonly contentType?: string;
  readonly headers?: OutgoingHttpHeaders;
}

export interface Route {
  readonly path: RegExp;
  readonly methods: readonly string[];
  /** What it throws becomes a reply in JSON. */
  handle(exchange: Exchange): Reply | Promise<Reply>;
  /** Takes the request's socket over, for a WebSocket. Call `trust` once the peer has logged in. */
  upgrade?(request: IncomingMessage, head: Buffer, trust: () => void): Promise<void>;
}

export function readOnly(path: RegExp, handle: Route["handle"]): Route {
  return { path, methods: ["GET", "HEAD"], handle };
}

export function jsonReply(value: object, status = 200): Reply {
  return { status, body: JSON.stringify(value), contentType: "application/json" };
}

const statuses: Partial<Record<RelaisErrorCode, number>> = {
  UNAUTHENTICATED: 401,
  PERMISSION_DENIED: 403,
  NOT_FOUND: 404,
  PAUSED: 409,
  QUEUE_FULL: 409,
  SUBSCRIPTION_IN_USE: 409,
  ILLEGAL_STATE: 409,
  MESSAGE_TOO_LARGE: 413,
  LIMIT_REACHED: 429,
  INTERNAL: 500,
  STORAGE_UNUSABLE: 500,
  UNAVAILABLE: 503,
  MOVED: 503,
  CLOSED: 503,
  TIMEOUT: 504,
  DISK_FULL: 507,
};

/** For a status that says more than the code's own. */
export class HttpError extends RelaisError {
  constructor(
    readonly status: number,
    code: RelaisErrorCode,
    message: string,
  ) {
    super(code, message);
  }
}

const passing: readonly RelaisErrorCode[] = [
  "QUEUE_FULL",
  "PAUSED",
  "LIMIT_REACHED",
  "UNAVAILABLE",
  "MOVED",
  "DISK_FULL",
];

export function errorReply(error: unknown): Reply {
  const { code, message, outcome } = asRelaisError(error);
  const reply = jsonReply(
    { code, message, outcome },
    error instanceof HttpError ? error.status : (statuses[code] ?? 400),
  );
  if (passing.includes(code)) return { ...reply, headers: { "retry-after": "1" } };
  // Offering Basic would make a browser ask for the password itself, and then send it along unasked.
  return code === "UNAUTHENTICATED" ? { ...reply, headers: { "www-authenticate": "Bearer" } } : reply;
}
