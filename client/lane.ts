import type { LaneTicket, Sent } from "../gen/relais/v1/broker.js";
import { Fifo } from "../lib/collections/fifo.js";
import { TransitMap } from "../lib/collections/transit-map.js";
import { RelaisError } from "../lib/errors/relais-error.js";
import { MiB } from "../lib/message/limits.js";
import type { Done } from "../lib/wire/request-table.js";

const windowBytes = 8 * MiB;
/** Half of the refusals that a shard remembers. */
const windowSends = 2048;

/** One send, as a lane sees it. */
export interface Parcel {
  readonly bytes: number;
  transmit(ticket: LaneTicket, done: Done<Sent>): void;
  readonly done: Done<Sent>;
}

export interface LaneKeeper {
  open(done: Done<number>): void;
  close(lane: number, done: () => void): void;
}

/** Numbers the sends to one shard, so that the shard can tell a repeat, and keeps them in order when a lane breaks. */
export class Lane {
  private id: number | undefined;
  private nextNumber = 1;
  private readonly waiting = new Fifo<Parcel>();
  private readonly inFlight = new TransitMap<number, Parcel>();
  private inFlightBytes = 0;
  /** Refused only because a send before them was, so they go again on the next lane. */
  private bounced: [number, Parcel][] = [];
  private broken = false;
  private changing = false;

  constructor(private readonly keeper: LaneKeeper) {}

  push(parcel: Parcel): void {
    this.waiting.push(parcel);
    this.pump();
  }

  /** Lets the shard forget the lane. A later send opens another. */
  close(done: () => void): void {
    const { id } = this;
    this.id = undefined;
    if (id === undefined) done();
    else this.keeper.close(id, done);
  }

  private pump(): void {
    if (this.changing || (this.waiting.first === undefined && this.bounced.length === 0)) return;
    if (this.id === undefined || this.broken) {
      if (this.inFlight.size === 0) this.change();
      return;
    }
    while (!this.broken && this.inFlightBytes < windowBytes && this.inFlight.size < windowSends) {
      const parcel = this.waiting.shift();
      if (parcel === undefined) return;
      const number = this.nextNumber++;
      this.inFlight.set(number, parcel);
      this.inFlightBytes += parcel.bytes;
      const answeredThrough = (this.inFlight.keys().next().value as number) - 1;
      parcel.transmit({ lane: this.id, number, answeredThrough }, (error, sent) => this.settle(number, error, sent));
    }
  }

  private settle(number: number, error: RelaisError | undefined, sent: Sent | undefined): void {
    const parcel = this.inFlight.take(number) as Parcel;
    this.inFlightBytes -= parcel.bytes;
    this.broken ||= error !== undefined;
    if (error?.code === "LANE_BROKEN" && error.outcome === "refused") this.bounced.push([number, parcel]);
    else parcel.done(error, sent);
    this.pump();
  }

  /** The close goes first, so that no send of unknown outcome can land behind those of the new lane. */
  private change(): void {
    this.changing = true;
    this.close(() => {});
    const bounced = this.bounced.splice(0).sort(([left], [right]) => left - right);
    const parcels = [...bounced.map(([, parcel]) => parcel), ...this.waiting.takeAll()];
    for (const parcel of parcels) this.waiting.push(parcel);
    this.keeper.open((error, id) => {
      this.changing = this.broken = false;
      this.id = id;
      this.nextNumber = 1;
      // Only those that have waited all this time are given up.
      for (let left = error ? parcels.length : 0; left > 0 && error; left--) {
        this.waiting.shift()?.done(new RelaisError(error.code, error.message));
      }
      this.pump();
    });
  }
}
