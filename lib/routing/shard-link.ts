import type { Findings, Survey } from "../../gen/relais/internal/v1/inspection.js";
import { Purpose } from "../../gen/relais/internal/v1/pods.js";
import type { Guard } from "../../gen/relais/internal/v1/requests.js";
import {
  type Attach,
  type Grant,
  Parting,
  type Presence,
  type Release,
  type ShardDelivery,
  type ShardReply,
  type ShardRequest,
} from "../../gen/relais/internal/v1/requests.js";
import type { ReplicaCopy } from "../../gen/relais/v1/admin.js";
import type { Settle } from "../../gen/relais/v1/broker.js";
import type { ClusterView } from "../coordination/cluster-view.js";
import { fromFailure, type RelaisError } from "../errors/relais-error.js";
import type { Timer } from "../host/clock.js";
import type { Host } from "../host/host.js";
import { type FrameKind, Link, silence } from "../wire/link.js";
import { type Done, promised, RequestTable } from "../wire/request-table.js";

export type RequestKind = NonNullable<ShardRequest["kind"]> & { readonly guard?: Guard };
type Results = { [Result in NonNullable<ShardReply["result"]> as Result["$case"]]: Result["value"] };

export const nothingSeen: Settle = { queue: undefined, runs: [], rollback: false };
const redialMsMax = 250;
const firstFrameMsMax = 1000;
/** After this many failures the view may be what is wrong, as when etcd is out of reach, so other replicas are tried. */
const failuresBeforeSearch = 8;

/** A consumer on a shard. It is attached anew to each primary. */
export interface Attachment {
  /** The link fills in the handle and the queue's id, and keeps the credit in step with the shard's own count. */
  readonly terms: Attach;
  readonly guard: Guard | undefined;
  onDelivery(delivery: ShardDelivery, batch: Buffer): void;
  /** It no longer holds what it was given. */
  onReset(): void;
  /** It is about to be attached anew, and may bring its terms up to date. */
  onReattach?(): void;
  /** The shard has closed it. */
  onEnded(cause: RelaisError): void;
}

interface Attached {
  readonly attachment: Attachment;
  state: "attaching" | "attached" | "lost" | "leaving";
}

/** A link to whichever replica leads one shard. Its requests outlast a failover. */
export class ShardLink {
  /** Why requests are held back, or empty. */
  hindrance = "it has not been reached yet";
  /** The pod that is dialled. */
  pod = "";
  /** The last link ended for lack of any answer, even a refusal. */
  isSilent = false;
  /** The replicas that are catching up, as the primary last said. */
  copies: ReplicaCopy[] = [];
  onSurvey: (survey: Survey) => Findings | undefined = () => undefined;
  private readonly table = new RequestTable<
    { kind: RequestKind; bodies: readonly Uint8Array[] },
    ShardReply["result"]
  >();
  private readonly consumers = new Map<number, Attached>();
  /** The connections that are behind this link, which each new primary must be told of. */
  private readonly presences = new Map<Presence, Done<unknown>>();
  private nextHandle = 1;
  private link: Link | undefined;
  private heard = false;
  /** Whether the primary has taken requests on this link. */
  private resumed = false;
  private congested = false;
  private epoch = 0;
  private failures = 0;
  private redial: Timer | undefined;
  private closed: RelaisError | undefined;

  constructor(
    private readonly host: Host,
    private readonly view: ClusterView,
    readonly shard: number,
  ) {
    this.onRecordChange();
  }

  request(
    kind: RequestKind,
    timeoutMs: number,
    done: Done<ShardReply["result"]>,
    bodies: readonly Uint8Array[] = [],
  ): void {
    if (this.closed) done(this.closed);
    else this.table.submit({ kind, bodies }, timeoutMs, done);
  }

  /** For a request whose result has the given case. */
  ask<Case extends keyof Results>(kind: RequestKind, _expected: Case, timeoutMs: number): Promise<Results[Case]> {
    return promised((done) =>
      this.request(kind, timeoutMs, (error, result) => done(error, result?.value as Results[Case])),
    );
  }

  tell(kind: RequestKind, timeoutMs: number): Promise<void> {
    return promised((done) => this.request(kind, timeoutMs, (error) => done(error)));
  }

  /** For a request that has no reply, and that a new primary can do without. */
  notify(kind: RequestKind): void {
    if (this.resumed) this.transmit(0, kind);
  }

  /** `onAnswer` is called for each primary, but only if there is a client id to confirm. */
  announce(presence: Presence, onAnswer: Done<unknown>): void {
    this.presences.set(presence, onAnswer);
    if (!this.resumed) return;
    const kind = { $case: "present", value: presence } as const;
    if (presence.clientId === "") this.notify(kind);
    else this.request(kind, Infinity, onAnswer);
  }

  withdraw(presence: Presence, parting: Parting, timeoutMs: number): Promise<void> {
    this.presences.delete(presence);
    return this.tell({ $case: "absent", value: { ...presence, parting } }, timeoutMs);
  }

  /** Gives the id of the consumer's queue. */
  attach(attachment: Attachment, timeoutMs: number, done: Done<number>): void {
    attachment.terms.handle = this.nextHandle++;
    this.submitAttach({ attachment, state: "attaching" }, timeoutMs, done);
  }

  /** For a consumer that is served elsewhere meanwhile. A refusal ends it. */
  attachWhenReachable(attachment: Attachment): void {
    const consumer: Attached = { attachment, state: "lost" };
    attachment.terms.handle = this.nextHandle++;
    this.consumers.set(attachment.terms.handle, consumer);
    if (this.resumed) this.reattach(consumer);
  }

  grant(grant: Grant): void {
    const { handle, bytes, revokedBytes, messages, wanting } = grant;
    const terms = this.consumers.get(handle)?.attachment.terms;
    if (terms === undefined) return;
    terms.creditBytes += bytes - revokedBytes;
    terms.prefetch += messages;
    terms.suspended &&= !wanting;
    this.notify({ $case: "grant", value: grant });
  }

  /** Pauses or resumes all deliveries. */
  setCongested(congested: boolean): void {
    this.congested = congested;
    this.notify({ $case: "congested", value: congested });
  }

  /** Deliveries that were on their way still arrive, until `done`. */
  release(release: Release, timeoutMs: number, done: Done<void>): void {
    const { handle, parting } = release;
    const consumer = this.consumers.get(handle);
    const goesOn = parting === Parting.RESTART || parting === Parting.SUSPEND;
    const stays = goesOn || parting === Parting.RETIRE;
    if (consumer !== undefined && parting === Parting.SUSPEND) consumer.attachment.terms.suspended = true;
    if (consumer === undefined || consumer.state === "lost") {
      if (!goesOn) this.consumers.delete(handle);
      done(undefined);
      return;
    }
    if (!goesOn) consumer.state = "leaving";
    const kind = { $case: "release", value: release } as const;
    this.request(kind, timeoutMs, (error) => {
      if (!stays) this.consumers.delete(handle);
      if (error !== undefined && !stays) this.insist(kind);
      done(error);
    });
  }

  /** For a timed hold that has had its delivery. */
  forget(attachment: Attachment): void {
    const { handle } = attachment.terms;
    if (this.consumers.get(handle)?.attachment === attachment) this.consumers.delete(handle);
  }

  onRecordChange(): void {
    const row = this.view.shard(this.shard);
    if (row === undefined || row.epoch <= this.epoch || this.closed) return;
    this.epoch = row.epoch;
    if (this.link !== undefined && this.pod === row.primary.pod) return;
    this.drop("it has a new primary");
    this.failures = 0;
    this.dial();
  }

  tick(elapsedMs: number): void {
    const { link } = this;
    link?.keepAlive(elapsedMs);
    if (link !== undefined && !this.heard && link.silentMs >= firstFrameMsMax) link.fail(silence);
    this.table.tick(elapsedMs, () => {
      return `Shard ${this.shard} is unavailable: ${this.hindrance || `${this.pod} has not answered in time`}.`;
    });
  }

  close(reason: RelaisError): void {
    this.closed = reason;
    this.drop(reason.message);
    this.table.giveUpAll(reason);
  }

  /** A consumer that stayed on the shard would hold its messages for as long as this link lasts. */
  private insist(release: RequestKind): void {
    if (this.link !== undefined) this.request(release, Infinity, () => {});
  }

  private submitAttach(consumer: Attached, timeoutMs: number, done: Done<number>): void {
    const { terms } = consumer.attachment;
    const { handle } = terms;
    this.consumers.set(handle, consumer);
    this.request({ $case: "attach", value: terms, guard: consumer.attachment.guard }, timeoutMs, (error, result) => {
      if (error !== undefined) this.consumers.delete(handle);
      else terms.queueId = result?.value as number;
      if (consumer.state === "attaching") consumer.state = "attached";
      if (error?.code === "UNAVAILABLE" && error.outcome === "unknown") {
        this.insist({
          $case: "release",
          value: { handle, seen: nothingSeen, kept: undefined, parting: Parting.UNSPECIFIED },
        });
      }
      done(error, terms.queueId);
    });
  }

  private dial(): void {
    const { primary, replicas = [] } = this.view.shard(this.shard) ?? {};
    const searching = this.failures >= failuresBeforeSearch && this.failures % 2 === 1;
    this.pod = (searching ? replicas[(this.failures >> 1) % replicas.length] : primary?.pod) ?? "";
    const greeting = { pod: this.pod, shard: this.shard, purpose: Purpose.SERVE, epoch: 0 };
    const onClose = (cause: string): void => {
      if (!searching) this.isSilent = cause === silence;
      this.drop(searching && !this.heard ? this.hindrance : `its primary, ${this.pod}, cannot be used (${cause})`);
      this.redial = this.host.clock.after(Math.min(2 * 2 ** this.failures++, redialMsMax), () => this.dial());
    };
    this.link = Link.dialPod(this.host.network, this.view, greeting);
    this.heard = false;
    if (this.link === undefined) onClose("its address is not known");
    else
      Object.assign(this.link, { onClose, onFrame: (frame: FrameKind, batch: Buffer) => this.receive(frame, batch) });
  }

  private drop(hindrance: string): void {
    this.redial?.cancel();
    this.link?.close();
    this.link = undefined;
    this.resumed = false;
    this.hindrance = hindrance;
    this.table.loseLink();
    for (const consumer of this.consumers.values()) {
      if (consumer.state !== "attached") continue;
      consumer.state = "lost";
      consumer.attachment.onReset();
    }
  }

  private receive(frame: FrameKind, batch: Buffer): void {
    if (frame.$case === "reply") {
      const { requestId, result } = frame.value;
      if (result?.$case === "page") result.value.batch = [batch];
      if (result?.$case === "cutPage" && result.value.messages) result.value.messages.batch = batch;
      if (result?.$case === "failure") this.table.fail(requestId, fromFailure(result.value));
      else this.table.answer(requestId, result);
    } else if (frame.$case === "delivery") {
      const attachment = this.consumers.get(frame.value.handle)?.attachment;
      if (attachment === undefined) return;
      const { terms } = attachment;
      terms.queueId = frame.value.queueId;
      terms.creditBytes -= batch.length;
      if (terms.batching) for (const { count } of frame.value.runs) terms.prefetch -= count;
      attachment.onDelivery(frame.value, batch);
    } else if (frame.$case === "notice") {
      const { handle, failure } = frame.value;
      const attachment = this.consumers.get(handle)?.attachment;
      if (failure === undefined) attachment?.onReset();
      else {
        this.consumers.delete(handle);
        attachment?.onEnded(fromFailure(failure));
      }
    } else if (frame.$case === "survey") {
      this.link?.send({ $case: "surveyAnswer", value: { id: frame.value.id, found: this.onSurvey(frame.value) } });
    } else if (frame.$case === "copying") {
      this.copies = frame.value.copies;
    } else if (frame.$case === "hindrance") {
      this.heard = true;
      this.isSilent = false;
      this.failures = 0;
      this.hindrance = frame.value;
      if (frame.value === "") this.resume();
      else this.table.pause();
    }
  }

  /** Acks go before consumers, or their messages would be delivered again. */
  private resume(): void {
    this.table.resume((id, { kind, bodies }) => this.transmit(id, kind, bodies));
    if (this.resumed) return;
    this.resumed = true;
    if (this.congested) this.setCongested(true);
    for (const [presence, onAnswer] of this.presences) this.announce(presence, onAnswer);
    for (const consumer of this.consumers.values()) if (consumer.state === "lost") this.reattach(consumer);
  }

  private reattach(consumer: Attached): void {
    consumer.state = "attaching";
    consumer.attachment.onReattach?.();
    this.submitAttach(consumer, Infinity, (error) => error && !this.closed && consumer.attachment.onEnded(error));
  }

  private transmit(id: number, kind: RequestKind, bodies?: readonly Uint8Array[]): void {
    this.link?.send({ $case: "request", value: { id, kind, guard: kind.guard } }, bodies);
  }
}
