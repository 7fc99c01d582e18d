import type { SessionRequest, SessionResponse } from "../gen/relais/v1/broker.js";
import type { RelaisError } from "../lib/errors/relais-error.js";

/** One session stream. Neither handler is called after `close`, or from within the dialling. */
export interface Stream {
  write(request: SessionRequest): void;
  close(): void;
}

export interface StreamHandlers {
  onResponse(response: SessionResponse): void;
  /** Any bytes have come. */
  onBytes(): void;
  /** The app has reacted to the responses so far. Without this call, what it has sent leaves at the end of the turn. */
  onLull(): void;
  /** With a refusal, trying again is no use. */
  onClose(cause: string, refusal?: RelaisError): void;
}

export type Dialer = (server: string, handlers: StreamHandlers) => Stream;
