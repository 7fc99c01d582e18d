import type { World } from "../simulation/world.js";
import { apps } from "./network.js";
import { all, hosts, inZone, type Site, zones } from "./site.js";

export interface Fault {
  readonly name: string;
  /** Returns what mends it. */
  inject(): Promise<() => unknown>;
  /** The cluster cannot serve every app while it lasts. */
  readonly stopsService?: boolean;
  /** It needs a cluster without other faults. */
  readonly alone?: boolean;
}

/** `targets` has who leads at the start of a round. `hit` is told which hosts a fault has chosen. */
export function faultsOf(
  site: Site,
  { pick }: World,
  targets: { primaries: string[]; etcdLeader: string },
  hit: (hosts: string[]) => void,
): Fault[] {
  const end = (choose: () => string[], signal?: "SIGTERM", meanwhile?: (host: string) => Promise<void>) => async () => {
    const chosen = noted(choose());
    const ended = Promise.all(chosen.map((host) => site.end(host, signal).then(() => meanwhile?.(host))));
    return () => ended.then(() => chosen.forEach((host) => void site.start(host)));
  };
  const freeze = (choose: () => string[]) => async () => {
    const chosen = noted(choose());
    for (const host of chosen) site.signal(host, "SIGSTOP");
    return () => chosen.forEach((host) => void site.signal(host, "SIGCONT"));
  };
  const cut =
    (choose: () => string[], from = [...hosts, apps], verdict = "drop", ways = ["out", "in"]) =>
    () => {
      const inside = noted(choose());
      const outside = from.filter((host) => !inside.includes(host));
      return site.network.filter(
        ways.map((way) => (way === "out" ? [inside, outside] : [outside, inside])),
        verdict,
      );
    };
  const noted = (chosen: string[]) => hit(chosen) ?? chosen;

  const primary = () => [pick(targets.primaries)];
  const any = (role: Parameters<typeof all>[0]) => () => [pick(all(role))];
  const etcdLeader = () => [targets.etcdLeader];
  const leadersZone = () => inZone(Number(targets.etcdLeader.at(-1)));
  const twoOf = (role: "shard" | "etcd") => () => all(role).toSpliced(pick(zones), 1);
  // To its backups a primary behind this looks dead at once, though it lives and keeps its lease.
  const reset = "ip protocol tcp reject with tcp reset";
  const loss = "numgen random mod 100 < 15 drop";

  return [
    { name: "a primary is killed", inject: end(primary) },
    { name: "a primary is stopped", inject: end(primary, "SIGTERM"), alone: true },
    { name: "a primary is killed and wiped", inject: end(primary, undefined, site.wipe), alone: true },
    { name: "a primary freezes", inject: freeze(primary) },
    { name: "a primary is cut off", inject: cut(primary) },
    { name: "a primary hears nothing", inject: cut(primary, undefined, "drop", ["in"]) },
    { name: "a primary is not heard", inject: cut(primary, undefined, "drop", ["out"]) },
    { name: "a primary is cut from the other pods", inject: cut(primary, all("shard")) },
    { name: "a primary is cut from etcd", inject: cut(primary, all("etcd")) },
    { name: "a primary is cut from the managers", inject: cut(primary, all("manager")), stopsService: true },
    { name: "a primary's connections are reset", inject: cut(primary, undefined, reset) },
    { name: "a primary loses 15% of its packets", inject: cut(primary, undefined, loss) },
    { name: "two pods are killed", inject: end(twoOf("shard")), stopsService: true },
    { name: "all pods are killed", inject: end(() => all("shard")), stopsService: true },
    { name: "a manager is killed", inject: end(any("manager")) },
    { name: "a manager freezes", inject: freeze(any("manager")) },
    { name: "a manager is cut off", inject: cut(any("manager")) },
    { name: "a manager is cut from all but its apps", inject: cut(any("manager"), hosts) },
    { name: "etcd's leader is killed", inject: end(etcdLeader) },
    { name: "etcd's leader freezes", inject: freeze(etcdLeader) },
    { name: "etcd loses its quorum", inject: cut(twoOf("etcd")) },
    { name: "a NATS server is killed", inject: end(any("nats")) },
    { name: "a NATS server is cut from the others", inject: cut(any("nats"), all("nats")) },
    { name: "a zone is cut off, with etcd's leader", inject: cut(leadersZone) },
    { name: "a zone is cut from all but its apps, with etcd's leader", inject: cut(leadersZone, hosts) },
    { name: "a zone is killed, with etcd's leader", inject: end(leadersZone) },
  ];
}
