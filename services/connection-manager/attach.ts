import { Attach } from "../../gen/relais/internal/v1/requests.js";
import { RelaisError } from "../../lib/errors/relais-error.js";
import { sleep } from "../../lib/host/clock.js";
import type { Address } from "../../lib/message/address.js";
import { futureOf, holdersOf, nearestOf, ownerOf } from "../../lib/routing/layout.js";
import type { Asker, Route } from "./catalog.js";
import type { Gateway } from "./gateway.js";
import { unlessNotFound } from "./gateway.js";

export const blankAttach: Attach = Attach.decode(new Uint8Array(0));
const movedRetryMs = 20;

/** Attaches at one shard, with these terms beside the consumer's own. */
export type Attempt<Attached> = (shard: number, terms: Pick<Attach, "target" | "subscribe">) => Promise<Attached>;

export interface Wish {
  readonly address: Address;
  readonly terms: Pick<Attach, "subscribe" | "near" | "key">;
  /** It has been attached before, so what it consumes must not be created anew. */
  readonly isResuming?: boolean;
  readonly asker: Asker;
}

/** Attaches a consumer at its home, and creates its destination and subscription if need be. */
export function attachTo<Attached>(gateway: Gateway, wish: Wish, attempt: Attempt<Attached>): Promise<Attached> {
  const { address, terms, isResuming, asker } = wish;
  return withFreshRoute(gateway, address, !isResuming, asker, async ({ layout, target }) => {
    const { subscribe, near, key } = terms;
    const home = nearestOf(futureOf(layout), near, key);
    if (subscribe === undefined || (subscribe.create && !isResuming)) return attempt(home, { target, subscribe });

    // One that is moving is on its new member before it has left the old, so those that leave are asked first.
    const holders = holdersOf(layout);
    for (const shard of holders) {
      const attached = await attempt(shard, { target, subscribe: { ...subscribe, create: false } }).catch(unlessAbsent);
      if (attached !== undefined) return attached;
    }
    // It may be on a member that this process has not heard of. If etcd is away, the members cannot change.
    // But etcd may be away for this process alone, so a consumer that resumes waits rather than be told of a loss.
    const latest =
      target.version === 0
        ? undefined
        : await gateway.catalog.fetch("destinations", target.root).catch(() => {
            if (isResuming) throw new RelaisError("UNAVAILABLE", `etcd cannot say where ${target.root} is.`);
            return undefined;
          });
    if (latest !== undefined && latest.version !== target.version)
      throw new RelaisError("MOVED", `${target.root} keeps changing its members.`);
    if (isResuming)
      throw new RelaisError(
        "SUBSCRIPTION_LOST",
        "The subscription has ended while its consumer was cut off, so it may have missed messages.",
      );
    // Its name must be unique, and it may have been on another topic until now.
    await gateway.unsubscribe({ address: subscribe.address, shared: subscribe.interest?.shared }, asker, holders);
    return attempt(ownerOf(futureOf(layout), subscribe.address), { target, subscribe: { ...subscribe, create: true } });
  });
}

/** Repeats the action while shards answer that its route is out of date. */
export async function withFreshRoute<Result>(
  gateway: Gateway,
  address: Address,
  mayCreate: boolean,
  asker: Asker,
  action: (route: Route) => Promise<Result>,
): Promise<Result> {
  const { catalog, host } = gateway;
  const { timeoutMs } = asker;
  let wasMissing = false;
  for (let waitedMs = 0; ; waitedMs += movedRetryMs) {
    const route = await (mayCreate && address.kind !== "subscription"
      ? catalog.findOrCreate(address, asker)
      : gateway.locate(address, timeoutMs));
    try {
      return await action(route);
    } catch (error) {
      const { code, message } = error as RelaisError;
      if (code === "MOVED" && waitedMs >= timeoutMs) throw new RelaisError("UNAVAILABLE", message);
      // It may have been deleted, or a subscription have moved, behind this process's back.
      if (code !== "MOVED" && (code !== "NOT_FOUND" || wasMissing)) throw error;
      wasMissing ||= code === "NOT_FOUND";
    }
    if (waitedMs > 0) await sleep(host.clock, movedRetryMs);
    if (route.target.version > 0) await catalog.fetch("destinations", route.target.root).catch(() => {});
  }
}

function unlessAbsent(error: RelaisError): undefined {
  return error.code === "MOVED" ? undefined : unlessNotFound(error);
}
