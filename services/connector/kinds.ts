import type { ConnectorType } from "../../lib/connectors/definition.js";
import type { Run } from "./job.js";

/** Each is loaded, with its library, only where it is used. */
export const kinds: Record<ConnectorType, () => Promise<{ run: Run<never> }>> = {
  route: () => import("./ferry/route.js"),
  relais: () => import("./ferry/relais-bridge.js"),
  smtp: () => import("./mail/smtp-connector.js"),
  imap: () => import("./mail/imap-connector.js"),
  ftp: () => import("./ftp/ftp-connector.js"),
  amqp: () => import("./amqp/amqp-bridge.js"),
  stomp: () => import("./stomp/stomp-bridge.js"),
  nats: () => import("./nats/core-bridge.js"),
  jetstream: () => import("./nats/jetstream-bridge.js"),
  http: () => import("./http/http-connector.js"),
};
