import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { eventually, killAll, whenWhole } from "../../scripts/launch.js";
import { World } from "../simulation/world.js";
import { type Fault, faultsOf } from "./faults.js";
import { Report } from "./report.js";
import { Site } from "./site.js";
import { Traffic } from "./traffic.js";

const faultCount = Number(process.env.FAULTS ?? 1000);
const seed = Number(process.env.SEED ?? 1);
/** A cluster that has not served for this long is stuck. */
const stuckMs = 90_000;

const say = (text: string) => console.log(`${new Date().toISOString().slice(11, 23)} ${text}`);

test(`the promises hold on real processes through ${faultCount} faults: seed ${seed}`, async () => {
  // It stays after a failure.
  const directory = await mkdtemp(join(tmpdir(), "relais-chaos-"));
  say(`Logs and data are in ${directory}.`);
  const [world, report, site] = [new World(seed), new Report(), await Site.start(directory)];
  const traffic = new Traffic(site, new World(seed + 1));
  const observer = await traffic.connect();
  await whenWhole(observer);
  await traffic.start(observer);

  const targets = { primaries: [], etcdLeader: "" };
  let chosen: string[] = [];
  const faults = faultsOf(site, world, targets, (hosts) => {
    chosen = hosts;
  }).filter(({ name }) => new RegExp(process.env.ONLY ?? "").test(name));
  const inject = async (fault: Fault) => {
    const injecting = fault.inject();
    report.noteFault(fault.name);
    say(`${report.faultCount}: ${fault.name} (${chosen})`);
    return injecting;
  };
  const untilServing = (sinceMs = performance.now()) =>
    eventually(() => traffic.probes.every(({ sentAtMs }) => sentAtMs > sinceMs), stuckMs, 10);

  /** It lasts until the cluster serves in spite of it. */
  const bearOne = async (fault: Fault) => {
    for (const probe of traffic.probes) probe.longestMs = 0;
    const mend = await inject(fault);
    await sleep(world.pick([300, 1000, 3000]));
    await untilServing(performance.now() - 100);
    await mend();
    await untilServing();
    const outageMs = Math.max(...traffic.probes.map(({ longestMs }) => longestMs));
    report.noteOutage(fault.name, outageMs);
    say(`The longest wait was ${Math.round(outageMs)} ms.`);
  };
  /** They begin and end at random moments, and need only be survived. */
  const outlast = async (name: string, some: Fault[]) => {
    const spells = some.map(async (fault) => {
      await sleep(world.below(500 * (some.length - 1)));
      const mend = await inject(fault);
      await sleep(world.below(3500));
      await mend();
    });
    await Promise.all(spells);
    const mendedAtMs = performance.now();
    await untilServing();
    report.noteRecovery(name, performance.now() - mendedAtMs);
    say(`It served ${Math.round(performance.now() - mendedAtMs)} ms after the mending.`);
  };
  const whenDelivered = async () => {
    for (const [name, book] of traffic.books) {
      const { size } = book.confirmed;
      // On a busy machine a backlog takes its time, so only a standstill counts.
      for (let left = book.undelivered(size); left.length > 0; left = book.undelivered(size)) {
        const what = `undelivered on ${name}, from ${left[0]}`;
        await eventually(() => expect(book.undelivered(size).length, what).toBeLessThan(left.length), stuckMs, 200);
      }
    }
  };

  try {
    await untilServing();
    const together = faults.filter(({ alone }) => !alone);
    for (let round = 0; report.faultCount < faultCount; round++) {
      await site.whenReady();
      targets.primaries = (await whenWhole(observer)).shards.map(({ primary }) => primary);
      targets.etcdLeader = await site.etcdLeader();
      // Each kind has its turn alone, and then comes a storm.
      const turn = round % (faults.length + 12);
      if (turn >= faults.length) {
        const count = Math.min(3 + world.below(6), faultCount - report.faultCount);
        await outlast(
          "several at once",
          Array.from({ length: count }, () => world.pick(together)),
        );
      } else if (faults[turn].stopsService) await outlast(faults[turn].name, [faults[turn]]);
      else await bearOne(faults[turn]);
      if (turn === faults.length + 11) await whenDelivered();
      const broken = Array.from(traffic.books).flatMap(([name, book]) => book.faults.map((text) => `${name}: ${text}`));
      expect([...site.surprises, ...traffic.errors, ...broken].slice(0, 10)).toEqual([]);
    }
    await traffic.stopProducing();
    await whenDelivered();
    const held = async () => (await observer.admin.list()).filter(({ bytes }) => bytes > 0);
    await eventually(async () => expect(await held()).toEqual([]), stuckMs, 200);
    for (const book of traffic.books.values()) await eventually(() => book.verify(), stuckMs, 200);
  } finally {
    report.print(traffic.books);
  }
  await traffic.close();
  await killAll();
  await rm(directory, { recursive: true });
});
