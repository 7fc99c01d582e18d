import type { Ledger } from "../support/ledger.js";
import type { Tally } from "../support/tally.js";

function percentiles(values: number[]) {
  const sorted = values.toSorted((left, right) => left - right);
  const at = (share: number) => Math.round(sorted[Math.ceil(share * sorted.length) - 1]);
  return { count: sorted.length, p50: at(0.5), p90: at(0.9), p99: at(0.99), max: at(1) };
}

export class Report {
  private readonly injected = new Map<string, number>();
  private readonly outages = new Map<string, number[]>();
  private readonly recoveries = new Map<string, number[]>();

  get faultCount() {
    return Array.from(this.injected.values()).reduce((sum, count) => sum + count, 0);
  }

  noteFault = (name: string) => this.injected.set(name, (this.injected.get(name) ?? 0) + 1);
  noteOutage = (name: string, ms: number) => this.outages.set(name, [...(this.outages.get(name) ?? []), ms]);
  noteRecovery = (name: string, ms: number) => this.recoveries.set(name, [...(this.recoveries.get(name) ?? []), ms]);

  print(books: Map<string, Ledger | Tally>) {
    const table = (title: string, rows: [string, object][]) => {
      console.log(`\n${title}`);
      console.table(Object.fromEntries(rows));
    };
    const times = (byName: Map<string, number[]>) =>
      [...Array.from(byName).sort(), ["all", Array.from(byName.values()).flat()] as const].map(
        ([name, values]): [string, object] => [name, percentiles(values)],
      );
    table(
      `${this.faultCount} faults`,
      Array.from(this.injected, ([name, count]): [string, object] => [name, { count }]).sort(),
    );
    table("The longest wait for a confirm on any shard, in ms, under one fault", times(this.outages));
    table("From the mending until every shard confirms, in ms", times(this.recoveries));
    const rows = Array.from(books, ([name, { counts }]): [string, object] => [name, counts]);
    const sums = Object.keys(rows[0][1]).map((key) => [key, rows.reduce((sum, [, counts]) => sum + counts[key], 0)]);
    table("Messages", [...rows, ["all", Object.fromEntries(sums)]]);
  }
}
