import type { Log } from "../../lib/host/host.js";
import type { Files } from "./storage/open-files.js";

/** An estimate visits every queue. */
const estimateMs = 500;

/** Has sends refused before a backlog of small messages, which no limit in bytes stops, fills the pod's memory. */
export class MemoryWatch {
  bytes = 0;
  private isFull = false;
  private sinceEstimateMs = 0;

  constructor(
    private readonly log: Log,
    readonly bytesMax = Infinity,
  ) {}

  tick(elapsedMs: number, replicas: readonly Files[]): void {
    this.sinceEstimateMs += elapsedMs;
    if (this.sinceEstimateMs >= estimateMs) this.estimate(replicas);
    // One queue's backlog must leave room for the others.
    const memory = { isFull: this.isFull, shareBytes: this.bytesMax / 2 };
    for (const { housekeeper } of replicas) housekeeper.memory = memory;
  }

  private estimate(replicas: readonly Files[]): void {
    const { bytesMax, isFull: wasFull } = this;
    this.sinceEstimateMs = 0;
    this.bytes = replicas.reduce((sum, { storage }) => sum + storage.state.footprint, 0);
    this.isFull = this.bytes >= bytesMax;
    if (this.isFull && !wasFull)
      this.log.warn({ bytes: this.bytes, bytesMax }, "the backlog nearly fills the memory, so sends are refused");
  }
}
