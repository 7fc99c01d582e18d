import type { Verdict } from "../../client/message.js";
import { Parting } from "../../gen/relais/internal/v1/requests.js";
import type { QueueRef, ReceivedMessage, ReceiveRequest, Settle } from "../../gen/relais/v1/broker.js";
import type { Run } from "../../gen/relais/v1/run.js";
import { quote, RelaisError } from "../../lib/errors/relais-error.js";
import { anInteger, checkValue } from "../../lib/errors/settings.js";
import { randomId } from "../../lib/host/host.js";
import { formatAddress, parseAddress } from "../../lib/message/address.js";
import { MiB, timeoutMsDefault } from "../../lib/message/limits.js";
import { namedRun } from "../../lib/message/runs.js";
import { WireCursor, wireSized } from "../../lib/message/wire-cursor.js";
import { holdersOf } from "../../lib/routing/layout.js";
import type { Attachment, ShardLink } from "../../lib/routing/shard-link.js";
import { nothingSeen } from "../../lib/routing/shard-link.js";
import { compileSelector } from "../../lib/selector/selector.js";
import { isTracing } from "../../lib/telemetry/trace-api.js";
import { promised } from "../../lib/wire/request-table.js";
import { blankAttach, withFreshRoute } from "./attach.js";
import type { Asker } from "./catalog.js";
import type { Gateway } from "./gateway.js";
import { traceDelivery } from "./tracing.js";

export const messagesMax = 1000;
export const waitMsMax = 5 * 60_000;
export const holdMsMax = 12 * 3_600_000;
const holdMsDefault = 30_000;
const tokensMax = 65_536;

/** Takes messages for a client that keeps no stream. The shard holds them for a time, whatever becomes of this process. */
export async function receiveWithHold(
  gateway: Gateway,
  request: ReceiveRequest,
  asker: Asker,
  signal: AbortSignal,
): Promise<ReceivedMessage[]> {
  const { address, maxMessages, waitMs, holdMs, selector } = request;
  checkValue("max_messages", maxMessages, anInteger(0, messagesMax));
  checkValue("wait_ms", waitMs, anInteger(0, waitMsMax));
  checkValue("hold_ms", holdMs, anInteger(0, holdMsMax));
  const parsed = parseAddress(address);
  if (parsed.kind === "topic") {
    throw new RelaisError(
      "INVALID_ADDRESS",
      `Between calls nothing would listen to ${address}. Receive from a durable subscription of it.`,
    );
  }
  asker.pass.require("consume", parsed);
  compileSelector(selector);
  const [{ clock }, { guard }] = [gateway.host, asker.pass];
  const deadlineMs = clock.steadyMs() + waitMs;
  const limits = { prefetch: maxMessages || 1, creditBytes: MiB, holdMs: holdMs || holdMsDefault };
  const terms = { ...blankAttach, ...limits, selector, key: randomId(gateway.host) };

  const giveBack = asker.pass.take("consumers");
  const taken = await withFreshRoute(gateway, parsed, true, asker, async ({ layout, target }) => {
    const holders = holdersOf(layout).map((shard) => gateway.linkTo(shard));
    const serving = holders.filter(({ hindrance }) => hindrance === "");
    const links = serving.length > 0 ? serving : holders;
    const first = gateway.host.randomBytes(4).readUInt32LE() % links.length;
    // Members that are asked at once would all give messages, of which only one's can be used.
    for (const link of links.length > 1 ? [...links.slice(first), ...links.slice(0, first)] : []) {
      const found = await hold(gateway, [link], { terms: { ...terms, target }, guard }, 0, signal);
      if (found !== undefined) return found;
    }
    return links.length > 1 && waitMs === 0
      ? undefined
      : hold(gateway, links, { terms: { ...terms, target }, guard }, deadlineMs - clock.steadyMs(), signal);
  }).finally(giveBack);
  if (taken === undefined) return [];
  const { queue, runs, batch } = taken;
  if (signal.aborted) {
    taken.giveBack();
    return [];
  }
  const endSpans = isTracing() ? traceDelivery(batch, formatAddress(parsed), queue.shard, runs) : undefined;
  const messages = unpack(gateway.clusterId, queue, runs, batch);
  endSpans?.();
  return messages;
}

interface Taken {
  readonly queue: QueueRef;
  readonly runs: Run[];
  readonly batch: Buffer;
  /** As unseen, so that it costs the messages no attempt. */
  giveBack(): void;
}

/** Waits for the first delivery from any of the shards. Those that others make meanwhile are given back unseen. */
async function hold(
  gateway: Gateway,
  links: ShardLink[],
  { terms, guard }: Pick<Attachment, "terms" | "guard">,
  waitMs: number,
  signal: AbortSignal,
): Promise<Taken | undefined> {
  let taken: Taken | undefined;
  let failure: RelaisError | undefined;
  let stopWaiting = (): void => {};
  const fail = (cause: RelaisError): void => {
    failure ??= cause;
    stopWaiting();
  };
  const legs = links.map((link) => {
    const attachment: Attachment = {
      terms: { ...terms },
      guard,
      onDelivery({ handle, runs, queueId }, batch) {
        // A timed hold is not attached again after a failover.
        link.forget(attachment);
        const giveBack = (): void =>
          link.notify({
            $case: "release",
            value: { handle, parting: Parting.CLOSE, seen: nothingSeen, kept: undefined },
          });
        if (taken !== undefined) giveBack();
        taken ??= { queue: { shard: link.shard, id: queueId }, runs, batch, giveBack };
        stopWaiting();
      },
      onReset() {},
      onEnded: fail,
    };
    return { link, attachment };
  });
  await Promise.all(
    legs.map(({ link, attachment }) => promised((done) => link.attach(attachment, timeoutMsDefault, done)).catch(fail)),
  );
  if (taken === undefined && failure === undefined && waitMs > 0 && !signal.aborted) {
    await new Promise<void>((resolve) => {
      const timer = gateway.host.clock.after(waitMs, resolve);
      stopWaiting = () => resolve(timer.cancel());
      signal.addEventListener("abort", stopWaiting);
    });
  }
  // A delivery may still come before the answer to this, and is then taken.
  const parting = { parting: Parting.CLOSE, seen: undefined, kept: undefined };
  const releases = legs.map(
    ({
      link,
      attachment: {
        terms: { handle },
      },
    }) => new Promise((resolve) => link.release({ ...parting, handle }, timeoutMsDefault, resolve)),
  );
  if (taken === undefined) await Promise.all(releases);
  if (taken === undefined && failure !== undefined) throw failure;
  return taken;
}

/** Names a delivery to `settleTokens`, on any connection manager. */
export function tokenOf(clusterId: string, { shard, id }: QueueRef, sequence: number, deliveryCount: number): string {
  return `${clusterId}.${shard}.${id}.${sequence}.${deliveryCount}`;
}

function unpack(clusterId: string, queue: QueueRef, runs: readonly Run[], batch: Buffer): ReceivedMessage[] {
  const cursor = new WireCursor(batch);
  return runs.flatMap((whole) =>
    Array.from({ length: whole.count }, (_, index) => {
      cursor.at++;
      const end = cursor.enter(wireSized, batch.length);
      const message = batch.subarray(cursor.at, end);
      cursor.at = end;
      const run = { ...whole, firstSequence: whole.firstSequence + index, count: 1 };
      const { firstSequence, deliveryCount } = run;
      const token = tokenOf(clusterId, queue, firstSequence, deliveryCount);
      return { message, token, deliveryCount, redelivered: deliveryCount > 1, run };
    }),
  );
}

/** If one token is invalid, none is settled. */
export async function settleTokens(
  gateway: Gateway,
  verdict: Verdict,
  tokens: readonly string[],
  asker: Asker,
): Promise<void> {
  asker.pass.requireAnyRight();
  checkValue("The number of tokens", tokens.length, anInteger(0, tokensMax));
  const rejected = verdict === "reject" || undefined;
  const byQueue = new Map<string, Settle>();
  for (const token of tokens) {
    const match = /^(\w+)\.(\d{1,9})\.(\d{1,16})\.(\d{1,15})\.(\d{1,9})$/.exec(token);
    const [shard = 0, id = 0, firstSequence = 0, deliveryCount = 0] = match?.slice(2).map(Number) ?? [];
    if (match?.[1] !== gateway.clusterId || !Number.isSafeInteger(id)) {
      throw new RelaisError("INVALID_ARGUMENT", `${quote(token)} is not a token that this cluster has given out.`);
    }
    gateway.knownLink(shard);
    const settle = byQueue.get(`${shard}.${id}`) ?? { queue: { shard, id }, runs: [], rollback: false, rejected };
    settle.runs.push(namedRun(firstSequence, deliveryCount));
    byQueue.set(`${shard}.${id}`, settle);
  }
  const settling = Array.from(byQueue.values(), (settle) =>
    promised<void>((done) => gateway.settle(verdict === "ack" ? verdict : "nack", settle, asker, done)),
  );
  await Promise.all(settling).catch(({ code, message, outcome }: RelaisError) => {
    throw new RelaisError(code, message, byQueue.size > 1 ? "unknown" : outcome);
  });
}
