import { isDeepStrictEqual } from "node:util";
import type { Cursor, ShowResponse, SiftResponse } from "../../../gen/relais/v1/admin.js";
import * as operations from "../../../gen/relais/v1/operations.js";
import { type ConnectorDefinition, defineConnector } from "../../../lib/connectors/definition.js";
import type { ConnectorRecord, SharedRecord } from "../../../lib/coordination/cluster-view.js";
import { configRow, withoutRevision } from "../../../lib/coordination/cluster-view.js";
import { quote, RelaisError } from "../../../lib/errors/relais-error.js";
import { sleep } from "../../../lib/host/clock.js";
import { deadLetterSuffix, parseAddress, rootOf } from "../../../lib/message/address.js";
import { futureOf, ownerOf } from "../../../lib/routing/layout.js";
import { withFreshRoute } from "../attach.js";
import type { Asker } from "../catalog.js";
import { type Gateway, unlessNotFound } from "../gateway.js";
import { survey } from "./connections.js";
import { partOf, pause, redefine } from "./manage.js";
import { show } from "./show.js";
import { sift } from "./walks.js";

const retirePollMs = 50;
/** No user can have this name. Without an owner, whoever may consume the topic could take or delete the backlog. */
const subscriptionOwner = "(connector)";

export async function listConnectors(
  gateway: Gateway,
  _: operations.ListConnectorsRequest,
  asker: Asker,
): Promise<operations.ListConnectorsResponse> {
  const { catalog, view } = gateway;
  asker.pass.requireAdministrator("see routes and connectors");
  const shared = await catalog.fetch("config", configRow).catch(() => view.tables.config.get(configRow));
  const reports = (await survey(gateway, { connectors: true }, asker)).connectors;
  const blank = operations.ConnectorStatus.decode(new Uint8Array(0));
  const connectors = Object.entries(shared?.connectors ?? {}).map(([name, record]) => {
    const { type, settings, source, targets, far } = defineConnector(name, record);
    const queue = source?.startsWith("queue:") ? parseAddress(source) : undefined;
    const accepting = queue && !catalog.live(rootOf(queue))?.[partOf(queue)]?.settings?.sendingPaused;
    // While it changes hands, the one that is still at work counts.
    const own = reports.filter((report) => report.name === name);
    const report = own.find(({ state }) => state !== "stopped") ?? own[0] ?? { ...blank, state: "unowned" };
    return {
      ...report,
      name,
      type,
      from: settings.from ?? far,
      to: targets.join(", ") || far,
      accepting,
      sending: record.sending,
    };
  });
  return { connectors: connectors.sort((left, right) => left.name.localeCompare(right.name, "en")) };
}

export async function switchConnector(
  gateway: Gateway,
  { name, accepting, sending }: operations.SwitchConnectorRequest,
  asker: Asker,
): Promise<operations.SwitchConnectorResponse> {
  asker.pass.requireAdministrator("stop and start routes and connectors");
  const recordIn = ({ connectors = {} }: SharedRecord = {}): ConnectorRecord => {
    if (Object.hasOwn(connectors, name)) return connectors[name] as ConnectorRecord;
    throw new RelaisError("NOT_FOUND", `There is no route or connector ${quote(name)}.`);
  };
  const { source } = defineConnector(name, recordIn(await gateway.catalog.fetch("config", configRow)));
  if (accepting !== undefined) {
    if (!source?.startsWith("queue:"))
      throw new RelaisError("ILLEGAL_STATE", `${name} does not take from a queue, so it has no accepting to switch.`);
    await pause(gateway, { address: source, sending: !accepting, delivery: undefined }, asker);
  }
  if (sending !== undefined)
    await updateShared(gateway, asker, (shared) => ({
      connectors: { ...shared.connectors, [name]: { ...recordIn(shared), sending } },
    }));
  return {};
}

/** Repeats the change until the record has it. */
export async function updateShared(
  { catalog, view }: Gateway,
  { timeoutMs }: Asker,
  change: (shared: SharedRecord) => SharedRecord,
): Promise<void> {
  for (let row = await catalog.fetch("config", configRow); ; ) {
    const current: SharedRecord = { connectors: {}, retired: {}, ...(row && withoutRevision(row)) };
    const wanted = { ...current, ...change(current) };
    if (isDeepStrictEqual(wanted, current)) return;
    row = await view.swap("config", configRow, row?.revision ?? 0, wanted, timeoutMs);
  }
}

/** Here, and not in the connector's process, so that nothing is missed from the moment that it is configured. */
export async function subscribeFor(
  gateway: Gateway,
  { source, settings }: ConnectorDefinition,
  asker: Asker,
): Promise<void> {
  const [address, { from: pattern = "", selector = "" }] = [source as string, settings];
  const interest = { pattern, selector, noLocal: "", durable: true, shared: true, user: subscriptionOwner };
  await withFreshRoute(gateway, parseAddress(pattern, true), false, asker, async ({ layout, target }) => {
    const existing = await gateway.locate(parseAddress(address), asker.timeoutMs).catch(unlessNotFound);
    const shard = existing?.layout.members[0] ?? ownerOf(futureOf(layout), address);
    const value = { target, subscribe: { address, interest, create: true, amend: true } };
    await gateway.linkTo(shard).tell({ $case: "restoreSubscription", value }, asker.timeoutMs);
  });
}

/** What a subscription still has is kept in a queue. One that is still in use waits for the next apply. */
export async function removeRetired(gateway: Gateway, asker: Asker): Promise<string[]> {
  const { clock } = gateway.host;
  const deadlineMs = clock.steadyMs() + asker.timeoutMs / 2;
  const changes: string[] = [];
  for (const [address, leftover] of Object.entries(gateway.view.tables.config.get(configRow)?.retired ?? {})) {
    const look = (own: string): Promise<ShowResponse | undefined> =>
      show(gateway, { address: own }, asker).catch(unlessNotFound);
    const isInUse = async (): Promise<boolean> => {
      const { consumers = 0, inFlight = 0, locked = 0 } = (await look(address)) ?? {};
      return consumers + inFlight + locked > 0;
    };
    // Another apply may bring its connector back.
    const isRetired = async (): Promise<boolean> =>
      Object.hasOwn((await gateway.catalog.fetch("config", configRow))?.retired ?? {}, address);
    while ((await isInUse()) && (await isRetired()) && clock.steadyMs() < deadlineMs) await sleep(clock, retirePollMs);
    if (!(await isRetired())) continue;
    if (await isInUse()) {
      changes.push(`${address} is still in use, and goes on collecting until the next apply`);
      continue;
    }
    let count = 0;
    for (const own of [address, address + deadLetterSuffix]) {
      const { ready = 0, delayed = 0 } = (await look(own)) ?? {};
      if (ready + delayed > 0) count += await moveAll(gateway, own, leftover, asker);
    }
    if (count > 0) changes.push(`move ${count} undelivered messages of ${address} to ${leftover}`);
    if (!(await isRetired())) continue;
    await gateway.unsubscribe({ address }, asker);
    await updateShared(gateway, asker, ({ retired: { [address]: _, ...retired } = {} }) => ({ retired }));
  }
  return changes;
}

async function moveAll(gateway: Gateway, address: string, to: string, asker: Asker): Promise<number> {
  await redefine(gateway, to, (current) => (current ? undefined : {}), asker);
  let [total, cursor]: [number, Cursor | undefined] = [0, undefined];
  do {
    const slice: SiftResponse = await sift(
      gateway,
      { address, selector: "", action: { $case: "moveTo", value: to }, cursor },
      asker,
    );
    [total, cursor] = [total + slice.count, slice.next];
  } while (cursor !== undefined);
  return total;
}
