// Runs each scenario against Relais and its peers. Exits with 1 if a target is missed.

import { Argument, Command, Option } from "commander";
import { type Measurement, median } from "./flow.js";
import { type Runner, startRunner } from "./runner.js";
import { allPeers, type Scenario, scenarios, type Target } from "./scenarios.js";
import { describeMachine, format } from "./scratch.js";

const contenders = ["relais", ...allPeers];

const program = new Command("npm run bench --")
  .addArgument(new Argument("[scenarios...]").choices(Object.keys(scenarios)))
  .addOption(new Option("--brokers <names...>").choices(contenders).default(contenders))
  .option("--seconds <n>", "how long each flow is measured", Number, 3)
  .option("--rounds <n>", "how often, of which the median counts", Number, 3)
  .parse();
const { brokers, seconds, rounds } = program.opts<{ brokers: string[]; seconds: number; rounds: number }>();
const chosen = Object.entries(scenarios).filter(([name]) => program.args.length === 0 || program.args.includes(name));
/** By "broker scenario", one for each round. */
const results = new Map<string, Measurement[]>();
const resultsOf = (broker: string, name: string): Measurement[] => results.get(`${broker} ${name}`) ?? [];
const runs = (broker: string, { peers }: Scenario): boolean => broker === "relais" || peers.includes(broker);

/** The brokers take turns at each scenario, since a shared machine's speed drifts from minute to minute. */
async function measure(some: typeof chosen, times: number): Promise<void> {
  const runners = new Map<string, Runner>();
  for (const broker of brokers)
    if (some.some(([, scenario]) => runs(broker, scenario))) runners.set(broker, await startRunner(broker, seconds));
  // Brokers that have just started are still compiling, and take the processor from each other.
  for (const [broker, runner] of runners) {
    const first = some.find(([, scenario]) => runs(broker, scenario) && !scenario.destructive);
    if (first !== undefined) await runner.run(first[0]);
  }
  for (const [name, scenario] of some) {
    for (let round = 0; round < times; round++) {
      for (const [broker, runner] of runners) {
        if (!runs(broker, scenario)) continue;
        const result = await runner.run(name);
        results.set(`${broker} ${name}`, [...resultsOf(broker, name), result]);
        const extras = Object.entries(result.details ?? {}).map(([label, figure]) => `, ${label} ${format(figure)}`);
        console.error(`${broker} ${name}: ${format(result.value)} ${scenario.unit}${extras.join("")}`);
      }
    }
  }
  await Promise.all(Array.from(runners.values(), (runner) => runner.stop()));
}

/** A ratio is taken within each round, and the median of those counts. */
function judge(name: string, { unit }: Scenario, target: Target): string {
  const own = resultsOf("relais", name).map(({ value }) => value);
  const verdict = (claim: string, met: boolean): string => {
    if (!met) process.exitCode = 1;
    return `${claim}: ${met ? "met" : "MISSED"}`;
  };
  if (own.length === 0) return "not judged";
  if ("atMost" in target) return verdict(`target ${target.atMost} ms`, median(own) <= target.atMost);
  if (!target.peers.every((peer) => brokers.includes(peer))) return `not judged without ${target.peers.join(" and ")}`;
  const ratios = own.map((value, round) => {
    const others = target.peers.map((peer) => resultsOf(peer, name)[round]?.value as number);
    return unit === "ms" ? Math.min(...others) / value : value / Math.max(...others);
  });
  const ratio = median(ratios);
  return verdict(`${format(ratio)} times ${target.peers.join("/")}, target ${target.times}`, ratio >= target.times);
}

function cell(measured: Measurement[]): string {
  if (measured.length === 0) return "";
  const cpu = ["brokerCpuUs", "clientCpuUs"].map((key) =>
    median(measured.flatMap(({ details }) => details?.[key] ?? [])),
  );
  const figure = format(median(measured.map(({ value }) => value)));
  return cpu.some(Number.isNaN)
    ? figure
    : `${figure} (${cpu
        .map((us) => us.toPrecision(us < 100 ? 2 : 3))
        .map(Number)
        .join(" + ")})`;
}

await measure(
  chosen.filter(([, { destructive }]) => !destructive),
  rounds,
);
for (const each of chosen.filter(([, { destructive }]) => destructive))
  for (let round = 0; round < rounds; round++) await measure([each], 1);
console.log(
  `\n${describeMachine()}\nIn brackets: the broker's and the clients' processor time for a message, in µs.\n`,
);
console.log(`| Scenario | ${brokers.join(" | ")} | Result |\n|${" --- |".repeat(brokers.length + 2)}`);
for (const [name, scenario] of chosen) {
  const cells = brokers.map((broker) => cell(resultsOf(broker, name)));
  const verdicts = scenario.targets.map((target) => judge(name, scenario, target));
  console.log(`| ${name}, ${scenario.unit} | ${cells.join(" | ")} | ${verdicts.join("; ")} |`);
}
