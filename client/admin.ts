import type { Cursor, DirectoryEntry, ListedDestination, ShardStatus, SiftRequest } from "../gen/relais/v1/admin.js";
import type {
  ConnectorStatus,
  DisconnectRequest,
  ExplainResponse,
  ListConnectionsResponse,
  StatsResponse,
} from "../gen/relais/v1/operations.js";
import { RelaisError } from "../lib/errors/relais-error.js";
import { aBoolean, aFunction, aLabel, aSignal, aText, checkSettings, checkValue } from "../lib/errors/settings.js";
import { sleep } from "../lib/host/clock.js";
import { formatAddress, parseAddress } from "../lib/message/address.js";
import { toJsonText } from "../lib/message/json-body.js";
import { abortError } from "./abort.js";
import {
  type BackupOptions,
  type BackupReport,
  backUp,
  type RestoreOptions,
  type RestoreReport,
  restore,
} from "./backup.js";
import type { Channel } from "./channel.js";

export interface ApplyOptions {
  /** Only says what would change. */
  dryRun?: boolean;
  /** Changes only what the configuration states. A null then takes a setting or a directory entry away. */
  merge?: boolean;
}

/** With neither, both are meant. */
export interface PauseOptions {
  sending?: boolean;
  delivery?: boolean;
}

/** With neither, sending is meant. */
export interface SwitchOptions {
  /** Whether its queue takes sends. */
  accepting?: boolean;
  sending?: boolean;
}

export interface SelectOptions {
  selector?: string;
}

export interface DrainOptions {
  /** Called a few times a second, with the shards that still have a replica on the pod. */
  onProgress?: (left: ShardStatus[]) => void;
  /** Stops waiting. The drain goes on until `cancelDrain`. */
  signal?: AbortSignal;
}

export type ConnectionMatch = { id: string } | { user: string } | { clientId: string };

const stopPollMs = 50;
const drainPollMs = 200;
/** Another connection manager may not have heard of the drain at once. */
const drainUnseenPollsMax = 25;

/** Manages pods, destinations and their messages. docs/configuration.md has the settings. */
export class Admin {
  readonly #channel: Channel;

  /** @internal */
  constructor(channel: Channel) {
    this.#channel = channel;
  }

  /** Makes the broker match a configuration, and returns a line for each change. */
  async apply(config: object, options: ApplyOptions = {}): Promise<string[]> {
    checkSettings("apply", options, { dryRun: aBoolean, merge: aBoolean });
    const { dryRun = false, merge = false } = options;
    return (
      await this.#channel.call({ $case: "apply", value: { configJson: toJsonText(config), dryRun, merge } }, "apply")
    ).changes;
  }

  /** Gives the entries of the directory that `lookup` would find. */
  async directory(): Promise<DirectoryEntry[]> {
    return (await this.#channel.call({ $case: "listDirectory", value: {} }, "listDirectory")).entries;
  }

  /** Creates a queue or topic if need be, and changes the settings that are given. */
  async configure(address: string, settings: object = {}): Promise<string[]> {
    const { kind, name } = parseAddress(address);
    if (kind === "subscription")
      throw new RelaisError("INVALID_ADDRESS", "A subscription has the settings of its topic.");
    return this.apply({ [`${kind}s`]: { [name]: settings } }, { merge: true });
  }

  async list(): Promise<ListedDestination[]> {
    const all: ListedDestination[] = [];
    for (;;) {
      const { destinations } = await this.#channel.call(
        { $case: "list", value: { after: all.at(-1)?.address ?? "" } },
        "list",
      );
      if (destinations.length === 0) return all;
      all.push(...destinations);
    }
  }

  /** Deletes a queue, topic or durable subscription, with all its messages. */
  async delete(address: string): Promise<void> {
    await this.#channel.tell({ $case: "delete", value: { address: checked(address) } });
  }

  pause(address: string, options: PauseOptions = {}): Promise<void> {
    return this.#setPaused(address, options, true);
  }

  resume(address: string, options: PauseOptions = {}): Promise<void> {
    return this.#setPaused(address, options, false);
  }

  /** Deletes the messages that no consumer or transaction holds, and returns how many. */
  purge(address: string, options: SelectOptions = {}): Promise<number> {
    return this.#sift(address, options, { $case: "purge", value: {} });
  }

  async move(address: string, to: string, options: SelectOptions = {}): Promise<number> {
    return this.#sift(address, options, { $case: "moveTo", value: checked(to) });
  }

  /** Sends the dead letters at this address back to where each came from, with fresh attempts. */
  redrive(address: string, options: SelectOptions = {}): Promise<number> {
    return this.#sift(address, options, { $case: "redrive", value: {} });
  }

  /** Gives each shard's depths and counters, of one queue or topic or of all. `ratesBetween` makes rates of two. */
  async stats(address?: string): Promise<StatsResponse> {
    return this.#channel.call(
      { $case: "stats", value: { address: address === undefined ? "" : checked(address) } },
      "stats",
    );
  }

  /** Watches a destination for a second, and says why its messages are not moving. */
  async explain(address: string): Promise<ExplainResponse> {
    return this.#channel.call({ $case: "explain", value: { address: checked(address) } }, "explain");
  }

  /** Lists the connections of all connection managers. */
  connections(): Promise<ListConnectionsResponse> {
    return this.#channel.call({ $case: "listConnections", value: {} }, "listConnections");
  }

  /** Ends the connections that match for good, and returns how many. */
  async disconnect(match: ConnectionMatch): Promise<number> {
    checkSettings<Partial<Record<"id" | "user" | "clientId", string>>>("disconnect", match, {
      id: aText,
      user: aText,
      clientId: aText,
    });
    const subjects = Object.entries(match).flatMap(([$case, value]) => (value === undefined ? [] : { $case, value }));
    if (subjects.length !== 1)
      throw new RelaisError("INVALID_ARGUMENT", "Name one of a connection's id, a user and a client id.");
    const subject = subjects[0] as DisconnectRequest["subject"];
    return (await this.#channel.call({ $case: "disconnect", value: { subject } }, "disconnect")).count;
  }

  /** Lists the routes and connectors, with what each is doing. */
  async connectors(): Promise<ConnectorStatus[]> {
    return (await this.#channel.call({ $case: "listConnectors", value: {} }, "listConnectors")).connectors;
  }

  /** Resolves once the calls in progress have ended, or were given up after the connector's `stopTimeout`. */
  async stopConnector(name: string, options: SwitchOptions = {}): Promise<void> {
    const { sending } = await this.#switch(name, options, false);
    const isWorking = (each: ConnectorStatus): boolean =>
      each.name === name && !each.sending && each.state !== "stopped" && each.state !== "unowned";
    while (sending === false && (await this.connectors()).some(isWorking))
      await sleep(this.#channel.settings.clock, stopPollMs);
  }

  async startConnector(name: string, options: SwitchOptions = {}): Promise<void> {
    await this.#switch(name, options, true);
  }

  /** Writes all definitions and messages, as they are at one moment, to a file on this machine. */
  backup(file: string, options: BackupOptions = {}): Promise<BackupReport> {
    return backUp(this.#channel, file, options);
  }

  /** Checks a backup, and loads it. If it is repeated, it does only what is left. */
  restore(file: string, options: RestoreOptions = {}): Promise<RestoreReport> {
    return restore(this.#channel, file, options);
  }

  /** Moves all replicas off a pod, and resolves once it can be stopped. */
  async drain(pod: string, options: DrainOptions = {}): Promise<void> {
    checkSettings("drain", options, { onProgress: aFunction, signal: aSignal });
    await this.#setDraining(pod, true);
    for (let unseen = 0; !options.signal?.aborted; await sleep(this.#channel.settings.clock, drainPollMs)) {
      const { pods, shards } = await this.#channel.call({ $case: "status", value: {} }, "status");
      const left = shards.filter(({ replicas }) => replicas.includes(pod));
      if (left.length === 0) return;
      unseen = pods.some(({ name, draining }) => name === pod && draining) ? 0 : unseen + 1;
      if (unseen > drainUnseenPollsMax)
        throw new RelaisError("ABORTED", `The drain of ${pod} was cancelled.`, "unknown");
      options.onProgress?.(left);
    }
    throw abortError("The wait for the drain", "unknown");
  }

  /** Puts a pod that is draining, or drained, back into use. */
  cancelDrain(pod: string): Promise<void> {
    return this.#setDraining(pod, false);
  }

  async #switch(name: string, options: SwitchOptions, isOn: boolean): Promise<SwitchOptions> {
    checkValue("A connector's name", name, aText);
    checkSettings("A connector's switch", options, { accepting: aBoolean, sending: aBoolean });
    const isDefault = options.accepting === undefined && options.sending === undefined;
    const value = {
      name,
      accepting: options.accepting ? isOn : undefined,
      sending: options.sending || isDefault ? isOn : undefined,
    };
    await this.#channel.tell({ $case: "switchConnector", value });
    return value;
  }

  async #setDraining(pod: string, draining: boolean): Promise<void> {
    checkValue("A pod's name", pod, aLabel);
    await this.#channel.tell({ $case: "drain", value: { pod, cancel: !draining } });
  }

  async #setPaused(address: string, options: PauseOptions, paused: boolean): Promise<void> {
    checkSettings("pause", options, { sending: aBoolean, delivery: aBoolean });
    const both = options.sending === undefined && options.delivery === undefined;
    const [sending, delivery] = [options.sending, options.delivery].map((chosen) =>
      chosen || both ? paused : undefined,
    );
    await this.#channel.tell({ $case: "pause", value: { address: checked(address), sending, delivery } });
  }

  async #sift(spelling: string, options: SelectOptions, action: SiftRequest["action"]): Promise<number> {
    checkSettings(action?.$case ?? "", options, { selector: aText });
    // An empty selector means all, and one that is empty by mistake must not purge a whole queue.
    if (options.selector !== undefined)
      checkValue("selector", options.selector, {
        expected: "a condition",
        accepts: () => Boolean(options.selector?.trim()),
      });
    const request = { address: checked(spelling), selector: options.selector ?? "", action };
    let total = 0;
    let cursor: Cursor | undefined;
    do {
      const { count, next } = await this.#channel
        .call({ $case: "sift", value: { ...request, cursor } }, "sift")
        .catch((error: RelaisError) => {
          throw total === 0
            ? error
            : new RelaisError(error.code, `${error.message} ${total} messages were done before that.`, "unknown");
        });
      total += count;
      cursor = next;
    } while (cursor !== undefined);
    return total;
  }
}

function checked(address: string): string {
  return formatAddress(parseAddress(address));
}
