import { createHash } from "node:crypto";
import { Parting, type Presence } from "../../gen/relais/internal/v1/requests.js";
import type { CreateTemporary, Hello } from "../../gen/relais/v1/broker.js";
import { ownerPrefix } from "../../lib/access/rights.js";
import { RelaisError } from "../../lib/errors/relais-error.js";
import { randomId } from "../../lib/host/host.js";
import { temporaryName } from "../../lib/message/address.js";
import { timeoutMsDefault } from "../../lib/message/limits.js";
import type { ShardLink } from "../../lib/routing/shard-link.js";
import type { Pass } from "./access/pass.js";
import type { Gateway } from "./gateway.js";

/** It keeps all client ids. */
const clientIdShard = 0;
const claimRetryMs = 100;

/** A session's connection, as the shards know it. What it owns there lasts while it is present. */
export class Visitor {
  readonly connectionId: string;
  readonly generation: number;
  readonly clientId: string;
  readonly zone: string;
  private readonly sharesClientId: boolean;
  readonly timeoutMs: number;
  /** Without an id of the client's own, it cannot come back. */
  readonly canResume: boolean;
  /** Resolves once the client id is its own. */
  claimed: Promise<void> = Promise.resolve();
  private stopClaiming = (): void => {};
  private readonly presences = new Map<ShardLink, Presence>();

  constructor(
    private readonly gateway: Gateway,
    readonly pass: Pass,
    hello?: Hello,
  ) {
    this.canResume = Boolean(hello?.connectionId);
    this.connectionId = ownerPrefix(pass.user) + (hello?.connectionId || randomId(gateway.host));
    this.generation = hello?.generation ?? 0;
    this.clientId = hello?.clientId.normalize("NFC") ?? "";
    this.sharesClientId = hello?.sharesClientId ?? false;
    this.zone = hello?.zone || gateway.zone;
    this.timeoutMs = hello?.timeoutMs || timeoutMsDefault;
  }

  /** `onLost` is called if another connection has the client id, now or after a failover. */
  arrive(resuming: boolean, onLost: (cause: RelaisError) => void): void {
    if (this.clientId !== "" && !this.sharesClientId) this.claim(resuming, onLost);
    // This process cannot know where the connection has things.
    if (resuming) for (const link of this.gateway.allLinks()) this.appearOn(link);
  }

  appearOn(link: ShardLink): void {
    if (this.presences.has(link)) return;
    const presence = { connectionId: this.connectionId, generation: this.generation, clientId: "" };
    this.presences.set(link, presence);
    link.announce(presence, () => {});
  }

  /** A shard that does not hear of it finds out by itself. */
  async leave(parting: Parting): Promise<void> {
    const leaving = Array.from(this.presences, ([link, presence]) =>
      link.withdraw(presence, parting, parting === Parting.CLOSE ? this.timeoutMs : Infinity),
    );
    this.presences.clear();
    this.stopClaiming();
    await Promise.allSettled(leaving);
  }

  async createTemporary({ topic, serial }: CreateTemporary): Promise<string> {
    this.pass.requireAnyRight();
    const digest = createHash("sha256").update(this.connectionId).digest();
    const links = this.gateway.allLinks();
    const link = links[digest.readUInt32LE() % links.length] as ShardLink;
    const address = `${topic ? "topic" : "queue"}:${temporaryName(link.shard, `${digest.toString("hex", 0, 10)}-${serial}`)}`;
    this.appearOn(link);
    const definition = {
      address,
      version: 1,
      generation: 0,
      deleted: false,
      settings: undefined,
      deadLetterSettings: undefined,
      owner: this.connectionId,
      layout: undefined,
    };
    await link.tell({ $case: "define", value: definition, guard: this.pass.guard }, this.timeoutMs);
    return address;
  }

  private claim(resuming: boolean, onLost: (cause: RelaisError) => void): void {
    const { gateway, connectionId, generation, clientId, timeoutMs } = this;
    const link = gateway.knownLink(clientIdShard);
    const presence = { connectionId, generation, clientId };
    this.presences.set(link, presence);
    this.claimed = new Promise((resolve, reject) => {
      let cause = `The client id cannot be confirmed while shard ${clientIdShard} is unavailable.`;
      const lose = (error: RelaisError): void => {
        reject(error);
        onLost(error);
      };
      const timer = resuming
        ? undefined
        : gateway.host.clock.after(timeoutMs, () => lose(new RelaisError("UNAVAILABLE", cause)));
      this.stopClaiming = () => {
        timer?.cancel();
        reject(new RelaisError("CLOSED", "The session has ended."));
      };
      const onAnswer = (error: RelaisError | undefined): void => {
        if (error?.code === "UNAVAILABLE") {
          cause = error.message;
          gateway.host.clock.after(claimRetryMs, () => this.presences.has(link) && link.announce(presence, onAnswer));
          return;
        }
        timer?.cancel();
        if (error === undefined) resolve();
        else lose(new RelaisError(error.code, error.message));
      };
      link.announce(presence, onAnswer);
    });
    this.claimed.catch(() => {});
  }
}
