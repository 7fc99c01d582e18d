import type { Step } from "../step.js";

/** Nothing more is entrusted to a shard that has left something unanswered this long. */
const answerMsMax = 700;

/** Another shard, as far as the bus tells. */
export class Peer {
  /** Of parcels that have no receipt yet. */
  unconfirmedBytes = 0;
  /** Since when an answer is owed. A new primary owes one for ever, since it may not be listening yet. */
  private askedAtMs: number | undefined;

  constructor(
    readonly shard: number,
    public epoch: number,
  ) {}

  get owesAnswer(): boolean {
    return this.askedAtMs !== undefined;
  }

  isReachable({ steadyMs, surroundings }: Step): boolean {
    return surroundings.busConnected && steadyMs - (this.askedAtMs ?? steadyMs) < answerMsMax;
  }

  onAsked(steadyMs: number): void {
    this.askedAtMs ??= steadyMs;
  }

  onAnswered(): void {
    this.askedAtMs = undefined;
  }

  /** Returns whether it has a new primary. */
  noteEpoch(epoch: number): boolean {
    if (epoch <= this.epoch) return false;
    this.epoch = epoch;
    this.askedAtMs = 0;
    return true;
  }
}

export class Peers {
  readonly all = new Map<number, Peer>();

  get(step: Step, shard: number): Peer {
    const peer = this.all.get(shard) ?? new Peer(shard, step.surroundings.epochOf(shard));
    this.all.set(shard, peer);
    return peer;
  }
}
