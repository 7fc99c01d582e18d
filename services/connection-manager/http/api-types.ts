// The page is compiled against these too, so they import nothing of the server's.
import type * as admin from "../../../gen/relais/v1/admin.js";
import type { SendResponse } from "../../../gen/relais/v1/broker.js";
import type * as operations from "../../../gen/relais/v1/operations.js";

export interface Identity {
  /** Empty on a broker without users. */
  readonly user: string;
  readonly isAdministrator: boolean;
  /** The connection manager that has answered. */
  readonly manager: string;
  readonly version: string;
}

/** The body and the properties are text, since a browser would round their long numbers. */
export interface ShownMessage {
  readonly body: string;
  readonly bodyKind: string;
  /** Only the start of the body is here. */
  readonly isCut: boolean;
  /** Each value is JSON. */
  readonly properties: Record<string, string>;
  /** What `relais browse --json` gives besides. */
  readonly headers: {
    readonly id?: unknown;
    readonly timestampMs?: number;
    readonly deadLetter?: { reason: string; origin: string; deliveryCount: number; atMs: number };
  };
}

export interface ShownConnector extends operations.ConnectorStatus {
  /** The queue or subscription here that it takes from. */
  readonly source?: string;
  readonly targets: readonly string[];
  /** Where it puts messages aside. */
  readonly asideQueues: readonly string[];
}

export interface Responses {
  whoami: Identity;
  status: admin.StatusResponse;
  list: admin.ListResponse;
  show: admin.ShowResponse;
  stats: operations.StatsResponse;
  explain: operations.ExplainResponse;
  listConnections: operations.ListConnectionsResponse;
  disconnect: operations.DisconnectResponse;
  listConnectors: { connectors: ShownConnector[] };
  switchConnector: operations.SwitchConnectorResponse;
  browse: { messages: ShownMessage[]; next?: admin.Cursor };
  send: SendResponse;
  pause: admin.PauseResponse;
  purge: admin.SiftResponse;
  redrive: admin.SiftResponse;
  delete: admin.DeleteResponse;
}
