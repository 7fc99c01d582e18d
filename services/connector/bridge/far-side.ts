import type { BridgeSettings } from "../../../lib/connectors/bridge-settings.js";
import { fingerprint } from "../fingerprint.js";
import type { Job } from "../job.js";

const timeoutMsDefault = 30_000;

/** The far side takes no message now, so this one is not to blame. */
export class Unwilling extends Error {}

const unwillingWords =
  /full\b|memory|usage|resource.?(alloc|limit)|disk|paused|authori[sz]|authentic|security|denied|shut(ting)? ?down|stopp|unavailable/i;

/** For a refusal that has no code. What it quotes may come from the message, and does not count. */
export function refusal(text: string): Error {
  const cause = `The far side says: ${text}`;
  return unwillingWords.test(text.replace(/".*"/s, "")) ? new Unwilling(cause) : new Error(cause);
}

export function timeoutOf(job: Job<BridgeSettings>): number {
  return job.settings.timeout ?? timeoutMsDefault;
}

/** What the far side knows a bridge's subscription by. Another `remote` gets another one. */
export function farNameOf({ conversation, definition, settings }: Job<{ remote: string }>): string {
  return `relais-${definition.name}-${fingerprint([conversation.channel.clusterId as string, settings.remote]).slice(0, 12)}`;
}
