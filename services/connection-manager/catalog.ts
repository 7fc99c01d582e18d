import type { Layout } from "../../gen/relais/internal/v1/journal.js";
import { Definition } from "../../gen/relais/internal/v1/journal.js";
import type { Target } from "../../gen/relais/internal/v1/requests.js";
import { denied } from "../../lib/access/rights.js";
import type { Setup } from "../../lib/coordination/cluster-view.js";
import {
  type ClusterView,
  configRow,
  type DestinationRecord,
  type Row,
  type Table,
} from "../../lib/coordination/cluster-view.js";
import { describe, RelaisError } from "../../lib/errors/relais-error.js";
import { sleep } from "../../lib/host/clock.js";
import type { Host } from "../../lib/host/host.js";
import { type Address, formatAddress, rootOf, temporaryShard } from "../../lib/message/address.js";
import { definitionOf } from "../../lib/routing/definition.js";
import { settledOn } from "../../lib/routing/layout.js";
import { MemberChoice } from "../../lib/routing/member-choice.js";
import type { Pass } from "./access/pass.js";

const noBytes = new Uint8Array(0);

export interface Route {
  readonly address: Address;
  readonly layout: Layout;
  readonly target: Target;
}

/** Who a request is made for, and how long it may wait. */
export interface Asker {
  readonly pass: Pass;
  readonly timeoutMs: number;
}

/** Gives what a record should become, or undefined to leave it. It is passed undefined for one that does not exist. */
export type Change = (
  current: DestinationRecord | undefined,
) => Omit<DestinationRecord, "layout" | "creator" | "version" | "generation"> | undefined;

/** Finds each destination's shards in etcd's records, places new ones, and changes them. */
export class Catalog {
  private readonly creating = new Map<string, Promise<unknown>>();
  private readonly choice: MemberChoice;
  /** By user: the destinations that it has created, or is creating. */
  private readonly created = new Map<string, Set<string>>();
  private readonly watchers = new Map<string, Set<() => void>>();
  private readonly routes = new WeakMap<Address, { record: DestinationRecord; route: Route }>();
  private readonly encoded = new WeakMap<DestinationRecord, Uint8Array>();

  constructor(
    private readonly host: Host,
    private readonly view: ClusterView,
  ) {
    this.choice = new MemberChoice(view);
    for (const root of view.tables.destinations.keys()) this.noteCreator(root);
    view.onChange((table, root) => {
      if (table === "destinations") this.noteCreator(root);
      if (table === "destinations") for (const watcher of Array.from(this.watchers.get(root) ?? [])) watcher();
    });
  }

  /** Returns how to stop. */
  watch(root: string, onChange: () => void): () => void {
    const watchers = this.watchers.get(root) ?? new Set();
    this.watchers.set(root, watchers.add(onChange));
    return () => watchers.delete(onChange) && watchers.size === 0 && this.watchers.delete(root);
  }

  /** Resolves with whether the record came to pass the test in time. */
  until(root: string, timeoutMs: number, passes: (record: DestinationRecord | undefined) => boolean): Promise<boolean> {
    if (passes(this.live(root))) return Promise.resolve(true);
    return new Promise((resolve) => {
      const end = (hasPassed: boolean): void => {
        timer.cancel();
        stopWatching();
        resolve(hasPassed);
      };
      const timer = this.host.clock.after(timeoutMs, () => end(false));
      const stopWatching = this.watch(root, () => passes(this.live(root)) && end(true));
    });
  }

  /** Whether it has the members that it should have. */
  isSettled(record: DestinationRecord | undefined): boolean {
    return record === undefined || (record.layout.next.length === 0 && this.choice.nextFor(record) === undefined);
  }

  /** Needs no etcd. */
  known(address: Address): Route | undefined {
    const last = this.routes.get(address);
    if (last !== undefined && last.record === this.live(last.route.target.root)) return last.route;
    const root = rootOf(address);
    const target = { address: formatAddress(address), root, version: 0, definition: noBytes as Uint8Array };
    const temporary = temporaryShard(address);
    if (temporary !== undefined)
      return this.view.shard(temporary) && { address, layout: settledOn([temporary]), target };
    const record = this.live(root);
    if (record === undefined) return undefined;
    target.version = record.version;
    target.definition = this.encoded.get(record) ?? Definition.encode(definitionOf(root, record)).finish();
    this.encoded.set(record, target.definition);
    const route = { address, layout: record.layout, target };
    this.routes.set(address, { record, route });
    return route;
  }

  live(root: string): DestinationRecord | undefined {
    const record = this.view.tables.destinations.get(root);
    return record?.deleted ? undefined : record;
  }

  async find(address: Address): Promise<Route> {
    if (this.known(address) === undefined && temporaryShard(address) === undefined)
      await this.fetch("destinations", rootOf(address));
    const route = this.known(address);
    if (route !== undefined) return route;
    const advice = this.autoCreates
      ? "It is created by its first send or consumer."
      : "autoCreate is off, so create it first.";
    throw new RelaisError(
      "NOT_FOUND",
      `There is no ${rootOf(address)}. ${temporaryShard(address) === undefined ? advice : "It was temporary."}`,
    );
  }

  async findOrCreate(address: Address, asker: Asker): Promise<Route> {
    const root = rootOf(address);
    if (this.known(address) === undefined && temporaryShard(address) === undefined) {
      if (!asker.pass.touches(root, ["create"])) {
        await this.fetch("destinations", root);
        if (this.live(root) === undefined) throw denied(asker.pass.user, `create ${root}, which does not exist`);
      }
      const creating =
        this.creating.get(root) ?? this.autoCreate(root, asker).finally(() => this.creating.delete(root));
      this.creating.set(root, creating);
      await creating;
    }
    return this.find(address);
  }

  /** For a placement that another connection manager may have given. */
  async findSince(address: Address, version: number, asker: Asker): Promise<Route> {
    const root = rootOf(address);
    const isKnown = (): boolean => (this.view.tables.destinations.get(root)?.version ?? 0) >= version;
    if (!isKnown()) {
      await this.fetch("destinations", root).catch(async (error) => {
        if (!(await this.until(root, asker.timeoutMs, isKnown))) throw error;
      });
    }
    if (!isKnown())
      throw new RelaisError("INVALID_ARGUMENT", `${root} has never had the version ${version} of this placement.`);
    return this.findOrCreate(address, asker);
  }

  /** Asks etcd itself, for when a lagging answer will not do. */
  fetch<Name extends Table>(table: Name, name: string): Promise<Row<Name> | undefined> {
    return this.view.fetch(table, name).catch((error) => {
      throw new RelaisError("UNAVAILABLE", `etcd cannot say what ${table}/${name} holds: ${describe(error)}`);
    });
  }

  /** Repeats the change until it finds nothing left to do. */
  async update(root: string, change: Change, { pass, timeoutMs }: Asker): Promise<void> {
    try {
      for (let row = this.view.tables.destinations.get(root); ; ) {
        const wanted = change(this.live(root));
        if (wanted === undefined) return;
        const kept = row?.deleted ? undefined : row;
        const layout = kept?.layout ?? (await this.place(root, wanted.main, row, { pass, timeoutMs }));
        const creator = kept ? kept.creator : pass.user || undefined;
        const counters = {
          version: (row?.version ?? 0) + 1,
          generation: (row?.generation ?? 0) + Number(wanted.deleted ?? false),
        };
        const record = { ...wanted, layout, creator, ...counters };
        const { revision, ...stored } = await this.view.swap(
          "destinations",
          root,
          row?.revision ?? 0,
          record,
          timeoutMs,
        );
        // It may have been changed again since, and a deletion must not be repeated on its successor.
        if (
          JSON.stringify(stored) === JSON.stringify(record) ||
          (wanted.deleted && stored.generation >= record.generation)
        )
          return;
        row = { ...stored, revision };
      }
    } finally {
      this.choice.recount(root);
      if (this.live(root)?.creator !== pass.user) this.created.get(pass.user)?.delete(root);
    }
  }

  checkCreation(roots: readonly string[], pass: Pass): void {
    const forbidden = roots.find((root) => !pass.touches(root, ["create"]));
    if (forbidden !== undefined) throw denied(pass.user, `create ${forbidden}`);
    const own = this.createdBy(pass.user);
    const counts = [this.choice.destinationCount, own.size - roots.filter((root) => own.has(root)).length];
    for (const [index, usage] of roots.length > 0 ? pass.usages.entries() : [])
      usage.checkRoom("destinations", (counts[index] as number) + roots.length - 1);
  }

  private createdBy(user: string): Set<string> {
    const roots = this.created.get(user) ?? new Set();
    this.created.set(user, roots);
    return roots;
  }

  private noteCreator(root: string): void {
    const { creator, deleted } = this.view.tables.destinations.get(root) ?? {};
    if (creator !== undefined) this.createdBy(creator)[deleted ? "delete" : "add"](root);
  }

  get autoCreates(): boolean {
    return this.view.tables.config.get(configRow)?.autoCreate ?? true;
  }

  private async autoCreate(root: string, asker: Asker): Promise<void> {
    // A lagging view must not decide this, either way. If etcd is away, the creation waits for it.
    await this.fetch("config", configRow).catch(() => {});
    if (this.autoCreates) await this.update(root, (current) => (current ? undefined : {}), asker);
  }

  private async place(
    root: string,
    setup: Setup | undefined,
    before: DestinationRecord | undefined,
    { pass, timeoutMs }: Asker,
  ): Promise<Layout> {
    const { view, host } = this;
    for (let waitedMs = 0; view.tables.shards.size === 0; waitedMs += 50) {
      if (waitedMs >= timeoutMs)
        throw new RelaisError("UNAVAILABLE", "The cluster has no shard yet: start its shard pods.");
      await sleep(host.clock, 50);
    }
    this.choice.recount(root);
    this.checkCreation([root], pass);
    this.createdBy(pass.user).add(root);
    const members = this.choice.choose(setup, []);
    this.choice.recount(root, members);
    return { ...settledOn(members), frozenAt: before?.version ?? 0 };
  }
}
