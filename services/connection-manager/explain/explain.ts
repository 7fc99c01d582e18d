import type { Examination, QueueFacts } from "../../../gen/relais/internal/v1/inspection.js";
import type { ExplainRequest, ExplainResponse, Finding } from "../../../gen/relais/v1/operations.js";
import type { RelaisError } from "../../../lib/errors/relais-error.js";
import { sleep } from "../../../lib/host/clock.js";
import { formatAddress, parseAddress } from "../../../lib/message/address.js";
import { holdersOf } from "../../../lib/routing/layout.js";
import type { Pass } from "../access/pass.js";
import { glanceMs } from "../admin/stats.js";
import { withFreshRoute } from "../attach.js";
import type { Asker, Route } from "../catalog.js";
import type { Gateway } from "../gateway.js";
import { connectorFindings } from "./connector-findings.js";
import { causes, finding, managedAs } from "./finding.js";
import { queueFindings } from "./queue-findings.js";
import { linkFindings, replicaFindings, shardAway } from "./shard-findings.js";
import { type Watched, watch } from "./watched.js";

/** A busy consumer and a stuck one look alike at any one moment. */
const watchMs = 1000;
const findingsMax = 50;
const consumersMax = 1000;

export async function explain(gateway: Gateway, request: ExplainRequest, asker: Asker): Promise<ExplainResponse> {
  const parsed = parseAddress(request.address);
  const address = formatAddress(parsed);
  asker.pass.requireTouch(parsed, "consume");
  const hasty = { ...asker, timeoutMs: Math.min(asker.timeoutMs, glanceMs) };
  return withFreshRoute(gateway, parsed, false, hasty, (route) => explainRoute(gateway, route, hasty)).catch(
    (error: RelaisError) => {
      // A subscription is in no catalog, so it may be on any shard that is away.
      const away = error.code === "UNAVAILABLE" && parsed.kind === "subscription" ? gateway.allLinks() : [];
      const findings = away.filter(({ hindrance }) => hindrance).map((link) => shardAway(address, link));
      if (findings.length === 0) throw error;
      return { address, findings, consumers: [] };
    },
  );
}

async function explainRoute(gateway: Gateway, { layout, target }: Route, asker: Asker): Promise<ExplainResponse> {
  const { address } = target;
  const { pass, timeoutMs } = asker;
  const links = holdersOf(layout).map((shard) => gateway.linkTo(shard));
  const look = (): Promise<(Examination | undefined)[]> =>
    Promise.all(
      links.map(async (link) => {
        if (link.hindrance !== "") return undefined;
        return link
          .ask({ $case: "examine", value: target, guard: pass.guard }, "examination", timeoutMs)
          .catch((error: RelaisError) => (error.code === "UNAVAILABLE" ? undefined : Promise.reject(error)));
      }),
    );
  const before = await look();
  await sleep(gateway.host.clock, watchMs);
  const after = await look();

  const pairs = after.map((second, index) => {
    const first = before[index];
    return first && second && { first, second };
  });

  const nowMs = gateway.host.clock.nowMs();
  const visible = (which: "first" | "second"): QueueFacts[] =>
    pairs
      .flatMap((pair) => pair?.[which].queues.map((queue) => onOwnClock(queue, pair.second.nowMs - nowMs)) ?? [])
      .filter((queue) => queue.topic === "" || pass.maySee(queue));
  const watched = watch(visible("first"), visible("second")).map((queue) => withoutStrangers(queue, pass));
  const findings: Finding[] = links.flatMap((link, index) => {
    const pair = pairs[index];
    if (pair === undefined) return shardAway(address, link);
    const { first, second } = pair;
    return [...replicaFindings(gateway, address, link, second), ...linkFindings(gateway, address, link, first, second)];
  });
  const ofConnectors = await connectorFindings(gateway, new Set(watched.map((queue) => queue.address)), asker);
  const isSuperseded = ({ cause, address }: Finding): boolean =>
    (cause === "no-consumer" || cause === "flowing") && ofConnectors.some((each) => each.address === address);
  findings.push(...ofConnectors);
  for (const queue of watched) findings.push(...queueFindings(queue, nowMs).filter((each) => !isSuperseded(each)));
  if (after.some((each) => each?.sendingPaused)) {
    const advice = `Run: relais resume ${managedAs(address, watched[0]?.topic)} --sending`;
    findings.push(finding("paused", address, "Sending is paused, so sends are refused.", advice));
  }
  if (address.startsWith("topic:") && pairs.every((pair) => pair?.second.queues.length === 0))
    findings.push(
      finding(
        "no-subscription",
        address,
        "It has no subscription, so what is published is dropped.",
        "Subscribe before publishing. A durable subscription keeps messages while its consumer is away.",
      ),
    );
  if (findings.length === 0) findings.push(finding("empty", address, "None of your subscriptions is on it."));
  const rank = ({ cause }: Finding): number => causes.indexOf(cause as (typeof causes)[number]);
  // That all else is well is no news beside a fault.
  const faults = findings.filter(({ advice }) => advice !== "");
  const shown = findings.filter(
    (each) => each.cause !== "empty" || !faults.some((fault) => rank(fault) < causes.indexOf("dead-letters")),
  );
  return {
    address,
    findings: shown.sort((left, right) => rank(left) - rank(right)).slice(0, findingsMax),
    consumers: watched.flatMap(({ consumers }) => consumers.map(({ status }) => status)).slice(0, consumersMax),
  };
}

/** Each member's clock may differ from this one's, and from the others'. */
function onOwnClock(queue: QueueFacts, aheadMs: number): QueueFacts {
  const own = (atMs: number): number => atMs && atMs - aheadMs;
  const groups = queue.groups.map((group) => ({ ...group, retryAtMs: own(group.retryAtMs) }));
  return { ...queue, nextDueMs: own(queue.nextDueMs), groups };
}

function withoutStrangers(queue: Watched, pass: Pass): Watched {
  if (pass.may("administer", queue.topic || queue.address)) return queue;
  for (const named of [...queue.groups, ...queue.consumers.map(({ status }) => status)])
    if (!pass.owns(named.connection)) named.connection = "";
  return queue;
}
