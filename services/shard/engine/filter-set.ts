import { compileSelector } from "../../../lib/selector/selector.js";
import { SelectorIndex } from "../../../lib/selector/selector-index.js";
import type { Chunk } from "../state/chunk.js";
import type { Queue } from "../state/queue.js";
import type { Reach } from "./filter.js";
import { Filter } from "./filter.js";
import { Slice } from "./slice.js";
import type { Step } from "./step.js";

/** Kept after their consumers have gone, so that one that comes back does not search the queue from the start. */
const idleFiltersMax = 16;
const unreadSliceMax = 65_536;

/** The filters of one queue, and the scans that keep them up to date. */
export class FilterSet {
  /** By selector. */
  readonly filters = new Map<string, Filter>();
  /** The selectors of those without users, the least recently used first. */
  private readonly idle = new Set<string>();
  private scanning = false;
  private scans = 0;
  /** No filter has judged a message from this sequence on. */
  private judgedBelow = 0;

  constructor(
    private readonly queue: Queue,
    private readonly onScanned: () => void,
  ) {}

  /** Undefined for one who takes everything. */
  take(source: string, reach: Reach): Filter | undefined {
    const selector = this.filters.get(source)?.selector ?? compileSelector(source);
    if (selector === undefined && reach === "all") return undefined;
    const filter = this.filters.get(source) ?? new Filter(this.queue, source, selector);
    filter.users++;
    filter.distantUsers += Number(reach !== "all");
    this.idle.delete(source);
    this.filters.set(source, filter);
    return filter;
  }

  giveBack(filter: Filter | undefined, reach: Reach): void {
    if (filter === undefined) return;
    filter.distantUsers -= Number(reach !== "all");
    if (--filter.users > 0) return;
    this.idle.add(filter.source);
    const [oldest = ""] = this.idle;
    if (this.idle.size > idleFiltersMax && this.idle.delete(oldest)) this.filters.delete(oldest);
  }

  onReady(chunk: Chunk, slot: number): void {
    if (chunk.firstSequence + slot >= this.judgedBelow) return;
    for (const filter of this.filters.values()) filter.onReady(chunk, slot);
  }

  /** Filters that have come equally far read the next slice together. Those that are behind take turns with them. */
  scan(step: Step): void {
    const { nextSequence } = this.queue;
    const behind: Filter[] = [];
    for (const filter of this.filters.values()) {
      if (filter.users === 0 || filter.scanned >= nextSequence) continue;
      if (filter.selector !== undefined) behind.push(filter);
      else {
        this.judgedBelow = nextSequence;
        filter.admitSlice(unreadSliceMax);
        if (filter.scanned < nextSequence) this.onScanned();
      }
    }
    if (this.scanning || behind.length === 0) return;
    const places = Array.from(new Set(behind.map(({ scanned }) => scanned))).sort((left, right) => left - right);
    const turn = this.scans++ % places.length;
    const together = behind.filter(({ scanned }) => scanned === places[turn]);
    const selectors = new SelectorIndex(together, nextSequence - (places[turn] as number));
    const countMax = Math.min(4096, Math.ceil(65_536 / selectors.triesMax));
    const slice = new Slice(this.queue, places[turn] as number, places[turn + 1] ?? nextSequence, () => true, countMax);
    this.scanning = true;
    this.judgedBelow = nextSequence;
    slice.inspect(
      step,
      ({ chunk, slot }, subject) => selectors.visitMatches(subject, (filter) => filter.addMatch(chunk, slot)),
      () => {
        for (const filter of together) filter.scanned = slice.next;
        this.scanning = false;
        this.onScanned();
      },
    );
  }
}
