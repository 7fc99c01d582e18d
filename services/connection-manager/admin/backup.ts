// Takes a backup. It keeps no state, so the pages can be read through any connection manager.
import { CutCursor, type CutSummary } from "../../../gen/relais/internal/v1/cut.js";
import type { BackupStep } from "../../../gen/relais/internal/v1/requests.js";
import type * as backup from "../../../gen/relais/v1/backup.js";
import { noAccessRules } from "../../../lib/access/access-record.js";
import {
  accessRow,
  configRow,
  type DestinationRecord,
  withoutRevision,
} from "../../../lib/coordination/cluster-view.js";
import { RelaisError } from "../../../lib/errors/relais-error.js";
import { randomId } from "../../../lib/host/host.js";
import { deadLetterSuffix, parseAddress } from "../../../lib/message/address.js";
import { holdersOf } from "../../../lib/routing/layout.js";
import type { RequestKind } from "../../../lib/routing/shard-link.js";
import type { Asker } from "../catalog.js";
import type { Gateway } from "../gateway.js";
import { inParallel } from "./apply.js";
import { planBackup, rescueQueuesIn, type Saved } from "./backup-plan.js";

const deed = "take a backup";
const attemptsMax = 3;

export async function beginBackup(
  gateway: Gateway,
  _: backup.BeginBackupRequest,
  asker: Asker,
): Promise<backup.BeginBackupResponse> {
  asker.pass.requireAdministrator(deed);
  for (let attempt = 1; ; attempt++) {
    const id = randomId(gateway.host);
    try {
      return await begin(gateway, id, asker.timeoutMs);
    } catch (error) {
      // It goes through the table of requests, so that it cannot overtake a hold that waits there.
      for (const link of gateway.allLinks())
        link.request(stepOf({ $case: "end", value: id }), asker.timeoutMs, () => {});
      if ((error as RelaisError).code !== "ABORTED" || attempt === attemptsMax) throw error;
    }
  }
}

export async function readBackup(
  gateway: Gateway,
  request: backup.ReadBackupRequest,
  { pass, timeoutMs }: Asker,
): Promise<backup.ReadBackupResponse> {
  pass.requireAdministrator(deed);
  const cursor = cursorFrom(request.cursor);
  notifyAll(gateway, { $case: "keep", value: cursor.backup });
  const { messages, next } = await gateway
    .knownLink(cursor.shard)
    .ask(stepOf({ $case: "read", value: cursor }), "cutPage", timeoutMs);
  return {
    messages,
    next: next === undefined ? new Uint8Array(0) : CutCursor.encode({ ...cursor, sequence: next }).finish(),
  };
}

export function endBackup(
  gateway: Gateway,
  { id }: backup.EndBackupRequest,
  { pass }: Asker,
): backup.EndBackupResponse {
  pass.requireAdministrator(deed);
  notifyAll(gateway, { $case: "end", value: id });
  return {};
}

async function begin(gateway: Gateway, id: string, timeoutMs: number): Promise<backup.BeginBackupResponse> {
  const { catalog, host, clusterId } = gateway;
  const links = gateway.allLinks();
  const tellAll = (kind: BackupStep["kind"]): Promise<unknown> =>
    Promise.all(links.map((link) => link.tell(stepOf(kind), timeoutMs)));
  // No shard is held up for one that is away.
  await tellAll({ $case: "keep", value: id });
  await tellAll({ $case: "hold", value: id });
  const atMs = host.clock.nowMs();
  const cuts = new Map(
    await Promise.all(
      links.map(
        async (link) => [link.shard, await link.ask(stepOf({ $case: "cut", value: id }), "cut", timeoutMs)] as const,
      ),
    ),
  );
  const records = new Map<string, Saved>([...rescueQueuesIn(cuts), ...(await recordsFor(gateway, cuts))]);
  const [shared, access] = await Promise.all([catalog.fetch("config", configRow), catalog.fetch("access", accessRow)]);
  const { cursors, estimate, subscriptions, preparedXids } = planBackup(id, cuts, records);
  const { pauses, ...sections } = setupsIn(records);
  const [routes, connectors] = ["routes", "connectors"].map((wanted) =>
    Object.fromEntries(
      Object.entries(shared?.connectors ?? {}).flatMap(([name, { section, config }]) =>
        section === wanted ? [[name, config]] : [],
      ),
    ),
  );
  const configJson = JSON.stringify({
    ...sections,
    routes,
    connectors,
    autoCreate: shared?.autoCreate,
    directory: shared?.directory,
  });
  const accessJson = JSON.stringify(access ? withoutRevision(access) : noAccessRules);
  return {
    head: { id, clusterId, atMs, definitions: { configJson, pauses, subscriptions }, accessJson, preparedXids },
    cursors: cursors.map((cursor) => CutCursor.encode(cursor).finish()),
    estimate,
  };
}

/** This process's view may lag behind the shards, which would leave destinations or whole shards out. */
async function recordsFor(
  { catalog, view }: Gateway,
  cuts: ReadonlyMap<number, CutSummary>,
): Promise<Map<string, DestinationRecord>> {
  const definitions = Array.from(cuts.values()).flatMap((cut) => cut.definitions);
  const newer = definitions.filter(
    ({ address, version, owner }) => owner === "" && version > (view.tables.destinations.get(address)?.version ?? 0),
  );
  await inParallel(newer, ({ address }) => catalog.fetch("destinations", address));
  const records = new Map(Array.from(view.tables.destinations).filter(([, { deleted }]) => !deleted));
  const missed = Array.from(records.values())
    .flatMap(({ layout }) => holdersOf(layout))
    .find((shard) => !cuts.has(shard));
  if (missed !== undefined) throw new RelaisError("ABORTED", `Shard ${missed} was added while the backup began.`);
  return records;
}

function setupsIn(records: ReadonlyMap<string, Saved>): {
  queues: object;
  topics: object;
  pauses: backup.BackupPause[];
} {
  const setups = Array.from(records).flatMap(([root, { main, deadLetters }]) => [
    { address: root, ...main },
    ...(deadLetters ? [{ address: root + deadLetterSuffix, ...deadLetters }] : []),
  ]);
  const section = (kind: string): object =>
    Object.fromEntries(
      setups
        .filter(({ address }) => address.startsWith(kind))
        .map(({ address, config = {} }) => [parseAddress(address).name, config]),
    );
  const pauses = setups
    .map(({ address, settings }) => ({
      address,
      sending: settings?.sendingPaused ?? false,
      delivery: settings?.deliveryPaused ?? false,
    }))
    .filter(({ sending, delivery }) => sending || delivery);
  return { queues: section("queue:"), topics: section("topic:"), pauses };
}

function cursorFrom(bytes: Uint8Array): CutCursor {
  try {
    return CutCursor.decode(bytes);
  } catch {
    throw new RelaisError("INVALID_ARGUMENT", "The cursor is not one that a backup has given.");
  }
}

function stepOf(kind: BackupStep["kind"]): RequestKind {
  return { $case: "backup", value: { kind } };
}

function notifyAll(gateway: Gateway, kind: BackupStep["kind"]): void {
  for (const link of gateway.allLinks()) link.notify(stepOf(kind));
}
