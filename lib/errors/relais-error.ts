import { ErrorCode, type Failure, Outcome } from "../../gen/relais/v1/errors.js";

/** The codes of `proto/relais/v1/errors.proto`, without their prefix. */
export type RelaisErrorCode = keyof typeof ErrorCode;

/** A refused operation had no effect. One with an unknown outcome may have had. */
export type RelaisOutcome = "refused" | "unknown";

/** Programs read `code` and `outcome`, and people read the message. */
export class RelaisError extends Error {
  override readonly name = "RelaisError";

  constructor(
    readonly code: RelaisErrorCode,
    message: string,
    readonly outcome: RelaisOutcome = "refused",
  ) {
    super(message);
  }
}

export function invalidArgument(message: string): RelaisError {
  return new RelaisError("INVALID_ARGUMENT", message);
}

export function illegalState(message: string): RelaisError {
  return new RelaisError("ILLEGAL_STATE", message);
}

export function describe(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** Anything but a `RelaisError` is a bug, so nothing can be said of its outcome. */
export function asRelaisError(error: unknown): RelaisError {
  return error instanceof RelaisError ? error : new RelaisError("INTERNAL", describe(error), "unknown");
}

export function toFailure({ code, message, outcome }: RelaisError): Failure {
  return { code: ErrorCode[code], message, outcome: outcome === "refused" ? Outcome.REFUSED : Outcome.UNKNOWN };
}

export function fromFailure({ code, message, outcome }: Failure): RelaisError {
  const name = (ErrorCode[code] ?? "UNSPECIFIED") as RelaisErrorCode;
  return new RelaisError(name, message, outcome === Outcome.REFUSED ? "refused" : "unknown");
}

/** Quotes a user's text for a message: escaped, and cut short so that a huge input makes no huge error. */
export function quote(text: string): string {
  return JSON.stringify(text.length > 80 ? `${text.slice(0, 80)}…` : text);
}
