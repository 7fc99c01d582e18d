import { RelaisError, type RelaisErrorCode } from "../errors/relais-error.js";

/** An error for which AMQP has a more exact condition than its code gives. */
export class AmqpError extends RelaisError {
  constructor(
    readonly condition: string,
    message: string,
    code: RelaisErrorCode = "MALFORMED_FRAME",
  ) {
    super(code, message);
  }
}

export function undecodable(cause: string): AmqpError {
  return new AmqpError("amqp:decode-error", `The AMQP encoding is invalid: ${cause}.`);
}

export function framingError(message: string): AmqpError {
  return new AmqpError("amqp:connection:framing-error", message);
}

/** Qpid JMS chooses the class of its exception by these. */
const conditions: Partial<Record<RelaisErrorCode, string>> = {
  INVALID_ARGUMENT: "amqp:invalid-field",
  INVALID_MESSAGE: "amqp:invalid-field",
  INVALID_SELECTOR: "amqp:invalid-field",
  CLIENT_ID_IN_USE: "amqp:invalid-field",
  INVALID_ADDRESS: "amqp:not-found",
  NOT_FOUND: "amqp:not-found",
  MESSAGE_TOO_LARGE: "amqp:link:message-size-exceeded",
  MALFORMED_FRAME: "amqp:connection:framing-error",
  UNSUPPORTED: "amqp:not-implemented",
  UNAVAILABLE: "amqp:connection:forced",
  CLOSED: "amqp:connection:forced",
  DISCONNECTED: "amqp:connection:forced",
  DISK_FULL: "amqp:resource-limit-exceeded",
  LIMIT_REACHED: "amqp:resource-limit-exceeded",
  QUEUE_FULL: "amqp:resource-limit-exceeded",
  TIMEOUT: "amqp:resource-limit-exceeded",
  PAUSED: "amqp:precondition-failed",
  IN_USE: "amqp:resource-locked",
  SUBSCRIPTION_IN_USE: "amqp:resource-locked",
  SUBSCRIPTION_LOST: "amqp:resource-deleted",
  TRANSACTION_ROLLED_BACK: "amqp:transaction:rollback",
  ILLEGAL_STATE: "amqp:illegal-state",
  UNAUTHENTICATED: "amqp:unauthorized-access",
  PERMISSION_DENIED: "amqp:unauthorized-access",
};

export function conditionOf(error: RelaisError): string {
  return error instanceof AmqpError ? error.condition : (conditions[error.code] ?? "amqp:internal-error");
}
