import { RelaisError } from "../../../lib/errors/relais-error.js";
import type { Line, Speaker } from "../conversation/line.js";

/** One AMQP 1.0 connection. */
export class AmqpSpeaker implements Speaker {
  readonly isMidFrame = false;

  constructor(readonly line: Line) {}

  receive(): void {
    throw new RelaisError("UNSUPPORTED", "AMQP is not built yet.");
  }

  sendHeartbeat(): void {}

  sendFailure(): void {}
}
