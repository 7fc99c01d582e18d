import type { Survey } from "../../gen/relais/internal/v1/inspection.js";
import type { ConnectionStatus, ListConnectionsResponse } from "../../gen/relais/v1/operations.js";
import type { RelaisError } from "../../lib/errors/relais-error.js";

const listedMax = 5000;

/** A connection that lasts, of any protocol. */
export interface Guest {
  readonly status: ConnectionStatus;
  /** For good, at an administrator's word. */
  disconnect(): void;
  /** It is to go on through another connection manager. */
  sendAway(cause: RelaisError): void;
}

/** The connections of this connection manager. */
export class Guests extends Set<Guest> {
  answer({ user, disconnect }: Survey): ListConnectionsResponse {
    const subject = disconnect?.subject;
    const matches = Array.from(this, (guest) => ({ guest, status: guest.status })).filter(
      ({ status }) =>
        (user ?? status.user) === status.user && (subject === undefined || status[subject.$case] === subject.value),
    );
    if (subject !== undefined) for (const { guest } of matches) guest.disconnect();
    const connections = matches.map(({ status }) => status).sort((left, right) => right.consumers - left.consumers);
    return { total: connections.length, connections: connections.slice(0, listedMax) };
  }
}
