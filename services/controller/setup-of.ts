import type { Settings } from "../../gen/relais/internal/v1/journal.js";
import type { Setup } from "../../lib/coordination/cluster-view.js";

/** A journal has the settings in force, but not how they were written. This writes a configuration that gives them. */
export function setupOf(settings: Partial<Settings> | undefined, members?: number): Setup {
  const { dropOldest, attempts, retryFactorPercent, ...given } = settings ?? {};
  const config = stated({
    members: members === 1 ? undefined : members,
    limits: stated({
      bytes: given.bytesMax,
      messages: given.messagesMax,
      whenFull: dropOldest === undefined ? undefined : dropOldest ? "drop-oldest" : "refuse",
    }),
    redelivery: stated({
      attempts: attempts === 0 ? "unlimited" : attempts,
      delay: duration(given.retryDelayMs),
      factor: retryFactorPercent && retryFactorPercent / 100,
      maxDelay: duration(given.retryDelayMaxMs),
    }),
    deadLetterQueue: given.deadLetterQueue?.address,
    expiryQueue: given.expiryQueue?.address,
    ackDeadline: duration(given.ackDeadlineMs),
    exclusive: given.exclusive,
    lastValueKey: given.lastValueKey,
    dedupWindow: duration(given.dedupWindowMs),
    idleExpiry: duration(given.idleExpiryMs),
    overrides: stated({ persistent: given.persistent, priority: given.priority, ttl: duration(given.ttlMs) }),
    producerThreshold: given.producerThreshold,
    consumerThreshold: given.consumerThreshold,
    timeThreshold: duration(given.timeThresholdMs),
  });
  return { config, settings, members };
}

function stated(section: object): object | undefined {
  const entries = Object.entries(section).filter(([, value]) => value !== undefined);
  return entries.length === 0 ? undefined : Object.fromEntries(entries);
}

function duration(ms: number | undefined): string | undefined {
  return ms === undefined ? undefined : `${ms}ms`;
}
