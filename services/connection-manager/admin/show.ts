import type { ShowRequest, ShowResponse } from "../../../gen/relais/v1/admin.js";
import { parseAddress } from "../../../lib/message/address.js";
import { futureOf, holdersOf } from "../../../lib/routing/layout.js";
import { withFreshRoute } from "../attach.js";
import type { Asker } from "../catalog.js";
import type { Gateway } from "../gateway.js";
import { partOf } from "./manage.js";

const counts = [
  "ready",
  "inFlight",
  "delayed",
  "inTransaction",
  "locked",
  "consumers",
  "bytes",
  "deadLetters",
] as const;

/** Adds up what the members say. */
export function show(gateway: Gateway, request: ShowRequest, asker: Asker): Promise<ShowResponse> {
  const { pass, timeoutMs } = asker;
  pass.requireTouch(parseAddress(request.address));
  return withFreshRoute(gateway, parseAddress(request.address), false, asker, async ({ address, layout, target }) => {
    const ask = (shard: number): Promise<ShowResponse> =>
      gateway.linkTo(shard).ask({ $case: "show", value: target, guard: pass.guard }, "show", timeoutMs);
    const parts = await Promise.all(
      holdersOf(layout)
        .toSorted((left, right) => left - right)
        .map(ask),
    );
    const setup = address.kind === "subscription" ? undefined : gateway.catalog.live(target.root)?.[partOf(address)];
    const members = parts
      .flatMap((part) => part.members)
      .map((member) => {
        const { shard } = member;
        const state = !layout.members.includes(shard)
          ? "joining"
          : futureOf(layout).includes(shard)
            ? "active"
            : "draining";
        return { ...member, state, primary: gateway.linkTo(shard).pod, zone: gateway.view.zoneOf(shard) };
      });
    const subscriptions = parts
      .flatMap((part) => part.subscriptions)
      .filter((subscription) => pass.maySee(subscription));
    const whole = {
      ...(parts[0] as ShowResponse),
      settingsJson: JSON.stringify(setup?.config ?? {}),
      members,
      subscriptions,
    };
    for (const name of counts) whole[name] = parts.reduce((sum, part) => sum + part[name], 0);
    // Those of dead letters take from every member alike.
    if (address.kind === "queue" && partOf(address) === "deadLetters")
      whole.consumers = Math.max(...parts.map(({ consumers }) => consumers));
    return whole;
  });
}
