import type { z } from "zod";
import { duration, flag, parsed, whole } from "../config/schema.js";
import { parseSize } from "../config/size.js";
import { timerMsMax } from "../errors/settings.js";
import { connectorSchema, line, loginShape, secret, serverList, tlsSwitch, urlWith } from "./settings.js";

const bridgeShape = {
  timeout: duration(300, timerMsMax),
  concurrency: whole(1, 1000),
  maxMessageSize: parsed("a size, such as 1MiB", parseSize),
};
export type BridgeSettings = { [Name in keyof typeof bridgeShape]?: number } & { selector?: string };

/** A comma makes a list of destinations in ActiveMQ, and a question mark begins options. */
const brokerAddress = line.regex(/^(queue|topic):[^,?]+$/, 'it must be queue:NAME or topic:NAME, without "," or "?"');

const subject = line.regex(/^[^\s.]+(\.[^\s.]+)*$/, "it must be a subject: words without spaces, joined by dots");

const wildcardFault = "nothing can be sent to a remote address with wildcards";
const hasOneTarget = ({ from, remote }: { from?: string; remote: string }): boolean =>
  from === undefined || !/(^|[.:])[*>#](\.|$)/.test(remote);

export interface BrokerSettings extends BridgeSettings, Partial<z.infer<z.ZodObject<typeof loginShape>>> {
  url: string;
  remote: string;
  uniqueIds?: boolean;
  virtualHost?: string;
}

function brokerSchema(scheme: string): z.ZodType<BrokerSettings> {
  const own = { url: urlWith(scheme, `${scheme}s`), remote: brokerAddress, uniqueIds: flag, virtualHost: line };
  return connectorSchema({ ...own, ...loginShape, ...bridgeShape }, "url", "remote")
    .refine(hasOneTarget, wildcardFault)
    .refine(({ url, tls }) => !tls || url?.startsWith(`${scheme}s:`), `with tls, its url must start with ${scheme}s://`)
    .refine(({ user, password }) => !user === !password, "it needs both user and password, or neither");
}

export const amqpSchema = brokerSchema("amqp");
export const stompSchema = brokerSchema("stomp");

export const natsSchema = connectorSchema(
  { servers: serverList, remote: subject, ...loginShape, tls: tlsSwitch, token: secret, ...bridgeShape },
  "servers",
  "remote",
).refine(hasOneTarget, wildcardFault);
export type NatsSettings = z.infer<typeof natsSchema>;
