import type { Message } from "../../../gen/relais/v1/message.js";
import { asRelaisError, describe } from "../../../lib/errors/relais-error.js";
import { randomId } from "../../../lib/host/host.js";
import { bodyBytesMax, KiB, MiB } from "../../../lib/message/limits.js";
import { Fault } from "../failures.js";
import { Intake } from "../intake.js";
import type { Job } from "../job.js";

/** How many messages a far side may send ahead. */
export const inflowPrefetch = 256;
export const inflowBytesMax = 32 * MiB;
const parcelCostBytes = KiB;
const loadMessagesMax = 4096;
const retryMs = 200;

/** A message as it has come from a far side. */
export interface Parcel {
  readonly bytes: number;
  readonly place: string;
  read(): Message;
  /** As its protocol wrote it. That is what is kept if it cannot be read or stored. */
  raw(): Uint8Array;
  acknowledge(): void;
}

export interface Supply {
  /** Stop or go on reading. */
  regulate(hasRoom: boolean): void;
  /** The far side has no selectors. */
  readonly isUnselected?: boolean;
  /** The far side keeps nothing, so what is held here must be stored somewhere. */
  readonly isFleeting?: boolean;
}

/** Stores a bridge's incoming messages in order, and then acknowledges them. It waits for room without giving them back. */
export class Inflow {
  private readonly held: Parcel[] = [];
  private readonly intake: Intake;
  bytes = 0;
  private window = loadMessagesMax;
  private storing: Promise<void> | undefined;

  constructor(
    private readonly job: Job<{ selector?: string }>,
    private readonly supply: Supply,
  ) {
    this.intake = new Intake(job);
  }

  get hasRoom(): boolean {
    return this.bytes < inflowBytesMax;
  }

  take(parcel: Parcel): void {
    const { job } = this;
    if (job.stopping.aborted && !this.supply.isFleeting) return;
    this.held.push(parcel);
    this.weigh(parcel.bytes + parcelCostBytes);
    this.storing ??= this.storeAll().catch((error) => job.fail(error));
  }

  /** Resolves once the job is stopping, and what it held is stored or left to the far side. */
  async finished(): Promise<void> {
    await this.job.whenStopping;
    await this.storing;
  }

  private weigh(bytes: number): void {
    const hadRoom = this.hasRoom;
    this.bytes += bytes;
    if (hadRoom !== this.hasRoom) this.supply.regulate(this.hasRoom);
  }

  private async storeAll(): Promise<void> {
    const { job, held, supply } = this;
    await new Promise<void>((resolve) => job.clock.soon(resolve));
    // After a failure nothing can be acknowledged, so all would come again.
    while (held.length > 0 && (job.failure === undefined || supply.isFleeting)) {
      const load = held.slice(0, this.window);
      await this.intake
        .together(() => load.map((parcel) => this.store(parcel)))
        .then(
          () => this.release(load),
          (error) => this.onRefused(load, error),
        );
    }
    this.storing = undefined;
  }

  private release(load: Parcel[]): void {
    this.job.hindrance = "";
    this.window = Math.min(2 * this.window, loadMessagesMax);
    this.held.splice(0, load.length);
    for (const parcel of load) parcel.acknowledge();
    this.weigh(-load.reduce((sum, { bytes }) => sum + bytes + parcelCostBytes, 0));
  }

  private async onRefused(load: Parcel[], error: unknown): Promise<void> {
    const { job, intake } = this;
    const { code, outcome, message } = asRelaisError(error);
    if (outcome !== "refused" || job.aborted.aborted) throw error;
    this.window = Math.ceil(load.length / 2);
    if (load.length > 1) return;
    const isForGood = code === "MESSAGE_TOO_LARGE" || code === "INVALID_MESSAGE";
    if (isForGood || (this.supply.isFleeting && (!this.hasRoom || job.stopping.aborted))) {
      const aside = isForGood ? load : [...this.held];
      await intake.together(() => aside.map((parcel) => this.store(parcel, new Fault(message))));
      return this.release(aside);
    }
    job.stopping.throwIfAborted();
    job.hindrance = message;
    await job.sleep(retryMs);
  }

  private async store(parcel: Parcel, refusal?: Fault): Promise<void> {
    const { intake } = this;
    try {
      const message = read(parcel);
      if (this.supply.isUnselected && !intake.isSelected(message)) return;
      await (refusal ? intake.putAside(message, refusal) : intake.store(message, parcel.place));
    } catch (error) {
      if (!(error instanceof Fault)) throw error;
      await this.keepRaw(parcel.raw(), error.message);
    }
  }

  private async keepRaw(raw: Uint8Array, cause: string): Promise<void> {
    const [id, parts] = [`ID:${randomId(this.job.home.host)}`, Math.ceil(raw.length / bodyBytesMax) || 1];
    const keep = (_: unknown, index: number): Promise<void> =>
      this.intake.putAside(
        {
          identity: { $case: "id", value: `${id}-${index + 1}` },
          correlation: { $case: "correlationId", value: id },
          body: { $case: "bytes", value: raw.subarray(index * bodyBytesMax, (index + 1) * bodyBytesMax) },
        },
        new Fault(cause, { part: index + 1, parts }),
      );
    await Promise.all(Array.from({ length: parts }, keep));
  }
}

function read(parcel: Parcel): Message {
  try {
    return parcel.read();
  } catch (error) {
    throw new Fault(describe(error));
  }
}
