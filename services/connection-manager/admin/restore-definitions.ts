import { isDeepStrictEqual } from "node:util";
import type { ListedQueue } from "../../../gen/relais/internal/v1/cut.js";
import type { Interest, QueueCreated } from "../../../gen/relais/internal/v1/journal.js";
import type { BackupDefinitions, BackupSubscription } from "../../../gen/relais/v1/backup.js";
import { configRow } from "../../../lib/coordination/cluster-view.js";
import { quote, RelaisError } from "../../../lib/errors/relais-error.js";
import { formatAddress, parseAddress, rootOf } from "../../../lib/message/address.js";
import { futureOf, ownerOf } from "../../../lib/routing/layout.js";
import { withFreshRoute } from "../attach.js";
import type { Asker } from "../catalog.js";
import type { Gateway } from "../gateway.js";
import { apply, inParallel } from "./apply.js";
import { type ConfigFile, parseConfig } from "./config-file.js";
import { partOf, pause } from "./manage.js";

const namesShownMax = 5;

/** `present` is what the shards have now. Whatever stands in the way is found before anything changes. Returns notes. */
export async function restoreDefinitions(
  gateway: Gateway,
  { configJson, pauses, subscriptions }: BackupDefinitions,
  present: readonly ListedQueue[],
  append: boolean,
  asker: Asker,
): Promise<string[]> {
  const file = parseConfig(configJson);
  if (append) refuseToReplace(gateway, file, present);
  else refuseToMix(file, present);
  const queues = new Map(present.map(({ created }) => [created?.address, created]));
  const missing = subscriptions.filter((subscription) => isMissing(subscription, queues.get(subscription.address)));
  const { config, notes } = fitted(gateway, file);
  await apply(gateway, { configJson: JSON.stringify(config), dryRun: false, merge: true }, asker);
  await inParallel(pauses, ({ address, sending, delivery }) =>
    pause(gateway, { address, sending: sending || undefined, delivery: delivery || undefined }, asker),
  );
  await inParallel(missing, (subscription) => subscribe(gateway, subscription, asker));
  return notes;
}

function refuseToMix({ destinations }: ConfigFile, present: readonly ListedQueue[]): void {
  refuseFilled(
    destinations,
    present,
    "Purge or delete them, or set append (--append) to put the backup's messages behind them.",
  );
}

/** The last to arrive wins, which would be the backup's older value. */
function refuseToReplace({ catalog }: Gateway, { destinations }: ConfigFile, present: readonly ListedQueue[]): void {
  const lastValued = destinations.filter(
    ({ address, config }) =>
      (config as { lastValueKey?: string }).lastValueKey ||
      catalog.live(rootOf(address))?.[partOf(address)]?.settings?.lastValueKey,
  );
  refuseFilled(
    lastValued,
    present,
    "They keep last values, which the backup's older ones would replace. Purge or delete them.",
  );
}

function refuseFilled(destinations: ConfigFile["destinations"], present: readonly ListedQueue[], remedy: string): void {
  const filled = new Set(present.flatMap(({ created, size }) => (size > 0 ? created?.destination : [])));
  const names = Array.from(new Set(destinations.map(({ address }) => rootOf(address)))).filter((root) =>
    filled.has(root),
  );
  if (names.length === 0) return;
  const more = names.length > namesShownMax ? ` and ${names.length - namesShownMax} more` : "";
  throw new RelaisError(
    "ILLEGAL_STATE",
    `There are messages in ${names.slice(0, namesShownMax).join(", ")}${more}, so nothing was restored. ${remedy}`,
  );
}

function isMissing(subscription: BackupSubscription, existing: QueueCreated | undefined): boolean {
  const { kind } = parseAddress(subscription.address);
  if (kind !== "subscription" || parseAddress(subscription.pattern, true).kind !== "topic")
    throw new RelaisError("INVALID_ADDRESS", `${quote(subscription.address)} is not a subscription to a topic.`);
  if (existing === undefined) return true;
  if (isDeepStrictEqual({ ...(existing.role?.value as Interest), user: "" }, { ...interestOf(subscription), user: "" }))
    return false;
  throw new RelaisError(
    "ILLEGAL_STATE",
    `${subscription.address} exists with another topic, selector or kind, so nothing was restored. Delete it first.`,
  );
}

/** A destination that is pinned to a shard that does not exist here keeps its number of members, and goes anywhere. */
function fitted({ view, catalog }: Gateway, file: ConfigFile): { config: object; notes: string[] } {
  const notes: string[] = [];
  const sections: Record<"queues" | "topics", [string, object][]> = { queues: [], topics: [] };
  for (const { section, address, config } of file.destinations) {
    const { shards, ...unpinned } = config as { shards?: number[]; members?: number };
    const absent = shards?.filter((shard) => view.shard(shard) === undefined) ?? [];
    if (absent.length > 0)
      notes.push(`${formatAddress(address)} is no longer pinned, since there is no shard ${absent.join(" or ")}.`);
    const pinnedHere = catalog.live(rootOf(address))?.[partOf(address)]?.shards;
    const members = pinnedHere ? undefined : (unpinned.members ?? shards?.length);
    sections[section].push([address.name, absent.length > 0 ? { ...unpinned, members } : (config as object)]);
  }
  const [queues, topics, directory] = [sections.queues, sections.topics, file.directory].map((each) =>
    Object.fromEntries(each),
  );
  const added: Record<string, [string, object][]> = { routes: [], connectors: [] };
  for (const [name, { section, config }] of file.connectors) {
    if (Object.hasOwn(view.tables.config.get(configRow)?.connectors ?? {}, name)) continue;
    // The cluster that the backup is from may still be running, and a trial restore must call no service.
    added[section]?.push([name, { ...(config as object), sending: false }]);
    notes.push(`${name} is restored with sending off. Run: relais connectors start ${name}`);
  }
  const [routes, connectors] = [added.routes, added.connectors].map((each = []) => Object.fromEntries(each));
  return { config: { queues, topics, directory, routes, connectors, autoCreate: file.autoCreate }, notes };
}

function subscribe(gateway: Gateway, subscription: BackupSubscription, asker: Asker): Promise<void> {
  const { address, pattern } = subscription;
  return withFreshRoute(gateway, parseAddress(pattern, true), false, asker, ({ layout, target }) => {
    const value = { target, subscribe: { address, interest: interestOf(subscription), create: true } };
    return gateway
      .linkTo(ownerOf(futureOf(layout), address))
      .tell({ $case: "restoreSubscription", value }, asker.timeoutMs);
  });
}

function interestOf({ address: _, ...interest }: BackupSubscription): Interest {
  return { ...interest, durable: true };
}
