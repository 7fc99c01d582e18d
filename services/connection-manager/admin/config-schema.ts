import { z } from "zod";
import type { Settings } from "../../../gen/relais/internal/v1/journal.js";
import type { DirectoryEntry, LookupResponse } from "../../../gen/relais/v1/admin.js";
import { checkAmqpUrl } from "../../../lib/amqp/url.js";

import { parseEndpoint } from "../../../lib/config/endpoint.js";
import {
  check,
  duration,
  flag,
  invalidConfig,
  isMapping,
  key,
  lastingQueue,
  parsed,
  section,
  whole,
  withoutNulls,
} from "../../../lib/config/schema.js";
import { parseSize } from "../../../lib/config/size.js";
import type { Setup } from "../../../lib/coordination/cluster-view.js";
import { timerMsMax } from "../../../lib/errors/settings.js";
import { deadLetterSuffix, formatAddress, parseAddress } from "../../../lib/message/address.js";
import { heartbeatMsMax, heartbeatMsMin, priorityMax } from "../../../lib/message/limits.js";
import { someOrigins } from "../http/origins.js";

const membersMax = 256;
const common = {
  members: whole(1, membersMax),
  shards: z
    .array(whole(0, 2 ** 31), "it must be a list of shard numbers, such as [0, 2]")
    .min(1, "it must not be empty")
    .max(membersMax, `it may name ${membersMax} shards`)
    .refine((shards) => new Set(shards).size === shards.length, "it names a shard twice"),
  limits: section({
    bytes: parsed("a size, such as 2GiB", parseSize),
    messages: whole(1, Number.MAX_SAFE_INTEGER),
    whenFull: z.enum(["refuse", "drop-oldest"], "it must be refuse or drop-oldest"),
  }),
  redelivery: section({
    attempts: z.union(
      [whole(1, 60_000), z.literal("unlimited")],
      "it must be a whole number from 1 to 60000, or unlimited",
    ),
    delay: duration(),
    factor: z
      .number("it must be a number from 1 to 100")
      .min(1, "it must be at least 1")
      .max(100, "it must be at most 100"),
    maxDelay: duration(),
  }),
  deadLetterQueue: lastingQueue,
  expiryQueue: lastingQueue,
  ackDeadline: duration(0, timerMsMax),
  exclusive: flag,
  lastValueKey: key,
  dedupWindow: duration(1),
  overrides: section({ persistent: flag, priority: whole(0, priorityMax), ttl: duration() }),
};
const queueSchema = section({
  ...common,
  producerThreshold: whole(0, Number.MAX_SAFE_INTEGER),
  consumerThreshold: whole(1, 1_000_000),
  timeThreshold: duration(0, timerMsMax),
});
const clusterSettings = ["members", "shards", "producerThreshold", "consumerThreshold", "timeThreshold"] as const;
const topicSchema = section({ ...common, idleExpiry: duration(1) });

const entrySchema = section({
  destination: parsed("an address", (text) => formatAddress(parseAddress(text, true))),
  servers: z
    .array(
      parsed("a host and port", (text) => parseEndpoint(text) && text),
      "it must be a list",
    )
    .min(1, "it must not be empty"),
  amqp: z.array(parsed("an AMQP URL", checkAmqpUrl), "it must be a list").min(1, "it must not be empty"),
  clientId: key,
  timeout: duration(1, timerMsMax),
  heartbeat: duration(heartbeatMsMin, heartbeatMsMax),
}).refine(
  ({ destination, ...connection }) =>
    destination === undefined ? connection.servers !== undefined : Object.keys(connection).length === 0,
  "it must have either a destination, or servers and other connection settings",
);

const named = z.custom<Record<string, unknown>>(
  (value) => isMapping(value),
  "it must be a mapping of names to their settings",
);
const originsMax = 1000;
const fileSchema = section({
  autoCreate: flag,
  queues: named,
  topics: named,
  directory: named,
  users: named,
  issuers: named,
  limits: z.unknown(),
  allowedOrigins: z
    .custom<string[]>(someOrigins.accepts, `it must be ${someOrigins.expected}`)
    .refine((origins) => origins.length <= originsMax, `it may have ${originsMax} origins`),
  routes: named,
  connectors: named,
});

export function checkSections(config: unknown): z.infer<typeof fileSchema> {
  return check(fileSchema, withoutNulls(config, 1), []);
}

export type Wishes = Omit<Partial<Settings>, "deadLetterQueue" | "expiryQueue"> & {
  deadLetterQueue?: string;
  expiryQueue?: string;
} & Pick<Setup, "members" | "shards">;

export function checkDestination(kind: "queues" | "topics", name: string, config: unknown): Wishes {
  const given: z.infer<typeof topicSchema> & z.infer<typeof queueSchema> = check(
    kind === "topics" ? topicSchema : queueSchema,
    config,
    [kind, name],
  );
  const { limits, redelivery, overrides, deadLetterQueue, expiryQueue, exclusive, lastValueKey, members, shards } =
    given;
  const refuse = (setting: string, cause: string): never => {
    throw invalidConfig([kind, name, setting], cause);
  };
  if (shards !== undefined && (members ?? 0) > shards.length)
    refuse("members", `it is more than the ${shards.length} in shards`);
  if (kind === "queues" && name.endsWith(deadLetterSuffix)) {
    const stray = clusterSettings.find((setting) => given[setting] !== undefined);
    if (stray !== undefined)
      refuse(stray, "dead letters stay on the members of their queue, so it has no such setting");
  }
  if (kind === "queues" && (members ?? shards?.length ?? 1) > 1 && (exclusive || lastValueKey !== undefined))
    refuse(exclusive ? "exclusive" : "lastValueKey", "a queue with several members cannot have it");
  return {
    members,
    shards,
    producerThreshold: given.producerThreshold,
    consumerThreshold: given.consumerThreshold,
    timeThresholdMs: given.timeThreshold,
    bytesMax: limits?.bytes,
    messagesMax: limits?.messages,
    dropOldest: limits?.whenFull && limits.whenFull === "drop-oldest",
    attempts: redelivery?.attempts === "unlimited" ? 0 : redelivery?.attempts,
    retryDelayMs: redelivery?.delay,
    retryFactorPercent: redelivery?.factor && Math.round(redelivery.factor * 100),
    // A delay that is longer than the default's maximum is surely meant.
    retryDelayMaxMs: redelivery?.maxDelay ?? ((redelivery?.delay ?? 0) > 60_000 ? redelivery?.delay : undefined),
    deadLetterQueue,
    expiryQueue,
    ackDeadlineMs: given.ackDeadline,
    exclusive,
    lastValueKey,
    dedupWindowMs: given.dedupWindow,
    idleExpiryMs: given.idleExpiry,
    priority: overrides?.priority,
    ttlMs: overrides?.ttl,
    persistent: overrides?.persistent,
  };
}

export function directoryEntry(config: unknown, name = ""): DirectoryEntry & { found: LookupResponse } {
  const { destination, servers = [], amqp = [], ...others } = check(entrySchema, config, ["directory", name]);
  const value = { servers, clientId: others.clientId, timeoutMs: others.timeout, heartbeatMs: others.heartbeat };
  const entry: LookupResponse["entry"] =
    destination === undefined ? { $case: "connection", value } : { $case: "destination", value: destination };
  return { name, amqp, found: { entry } };
}
