import { randomBytes, randomInt } from "node:crypto";
import { parseEndpoint } from "../lib/config/endpoint.js";
import { aKey, aLabel, anInteger, checkSettings, type Rules, timerMsMax } from "../lib/errors/settings.js";
import { systemClock } from "../lib/host/clock.js";
import { heartbeatMsMax, heartbeatMsMin, timeoutMsDefault } from "../lib/message/limits.js";
import type { AccessOptions } from "./access.js";
import { accessOf, accessRules, tokenOf } from "./access.js";
import type { ChannelSettings } from "./channel.js";
import { Connection } from "./connection.js";
import { grpcDialer } from "./grpc-dialer.js";

const serverDefault = "127.0.0.1:7600";

export interface ConnectOptions extends AccessOptions {
  /** Connection managers, as "host:port". One is used at a time. By default 127.0.0.1:7600. */
  servers?: readonly string[];
  /** How long an operation waits for an absent broker or shard before it fails, 30,000 by default. */
  timeoutMs?: number;
  /** Either side gives the stream up after three times this long in silence. 2,000 by default. */
  heartbeatMs?: number;
  /** One connection at a time can have it, in the whole cluster. It is a part of its subscriptions' names. */
  clientId?: string;
  /** Members of clustered destinations in this zone are preferred. By default it is the connection manager's. */
  zone?: string;
}

const rules: Rules<ConnectOptions> = {
  servers: {
    expected: 'a list of addresses, such as ["127.0.0.1:7600"]',
    accepts: (value) => Array.isArray(value) && value.length > 0 && value.every((server) => typeof server === "string"),
  },
  ...accessRules,
  clientId: aKey,
  zone: aLabel,
  timeoutMs: anInteger(1, timerMsMax),
  heartbeatMs: anInteger(heartbeatMsMin, heartbeatMsMax),
};

/** Rejects with UNAVAILABLE if no server answers. Once connected, it reconnects for as long as it is open. */
export async function connect(options: ConnectOptions = {}): Promise<Connection> {
  return Connection.open(channelSettings(options));
}

/** @internal */
export function channelSettings(options: ConnectOptions): ChannelSettings {
  checkSettings("connect", options, rules);
  const {
    servers = [serverDefault],
    timeoutMs = timeoutMsDefault,
    heartbeatMs = 2000,
    clientId = "",
    zone = "",
  } = options;
  const { token } = options;
  servers.forEach(parseEndpoint);
  // Clients spread over the servers.
  const first = randomInt(servers.length);
  return {
    servers: [...servers.slice(first), ...servers.slice(0, first)],
    timeoutMs,
    heartbeatMs,
    clientId,
    zone,
    connectionId: randomBytes(12).toString("base64url"),
    clock: systemClock,
    dial: grpcDialer(accessOf(options)),
    freshToken: typeof token === "function" ? () => tokenOf(token) : undefined,
  };
}
