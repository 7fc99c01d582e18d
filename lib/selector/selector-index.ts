import type { Selector, SelectorKey } from "./selector.js";
import type { Subject } from "./subject.js";
import type { SelectorValue } from "./tokens.js";

/** With fewer messages or selectors, trying each selector costs less than indexing it. */
const worthIndexing = 4;

interface Selective {
  readonly selector: Selector | undefined;
}

/** Finds the selectors that match a message, without trying those that ask for another value of a property. */
export class SelectorIndex<Item extends Selective> {
  /** These are tried on every message. */
  private readonly unindexed: Item[] = [];
  private readonly byName = new Map<string, { read: SelectorKey["read"]; byValue: Map<unknown, Item[]> }>();

  constructor(items: readonly Item[], messageCount: number) {
    const isWorthIt = items.length >= worthIndexing && messageCount >= worthIndexing;
    for (const item of items) {
      const key = isWorthIt ? item.selector?.key : undefined;
      if (key === undefined) this.unindexed.push(item);
      else this.index(item, key);
    }
  }

  /** The most selectors that one message can be tried on. */
  get triesMax(): number {
    let tries = this.unindexed.length;
    for (const { byValue } of this.byName.values())
      tries += Array.from(byValue.values()).reduce((most, { length }) => Math.max(most, length), 0);
    return tries;
  }

  visitMatches(subject: Subject, visit: (item: Item) => void): void {
    for (const item of this.unindexed) if (item.selector?.matches(subject)) visit(item);
    for (const { read, byValue } of this.byName.values()) {
      const candidates = byValue.get(bucketOf(read(subject)));
      if (candidates !== undefined) for (const item of candidates) if (item.selector?.matches(subject)) visit(item);
    }
  }

  private index(item: Item, { name, read, values }: SelectorKey): void {
    const named = this.byName.get(name) ?? { read, byValue: new Map<unknown, Item[]>() };
    this.byName.set(name, named);
    for (const value of values) {
      const items = named.byValue.get(bucketOf(value));
      if (items === undefined) named.byValue.set(bucketOf(value), [item]);
      else if (items.at(-1) !== item) items.push(item);
    }
  }
}

/** An integer equals the floating-point number that it rounds to. */
function bucketOf(value: SelectorValue): unknown {
  return typeof value === "bigint" ? Number(value) : value;
}
