// Runs each scenario against Relais and its peers. Exits with 1 if a target is missed.

import { fork } from "node:child_process";
import { once } from "node:events";
import { Argument, Command, Option } from "commander";
import type { Measurement } from "./flow.js";
import { type Scenario, scenarios } from "./scenarios.js";
import { describeMachine, format } from "./scratch.js";

const contenders = ["relais", "rabbitmq", "jetstream"];

const program = new Command("npm run bench --")
  .addArgument(new Argument("[scenarios...]").choices(Object.keys(scenarios)))
  .addOption(new Option("--brokers <names...>").choices(contenders).default(contenders))
  .option("--seconds <n>", "how long each flow is measured", Number, 3)
  .option("--rounds <n>", "how often, of which the best counts", Number, 3)
  .parse();
const { brokers, seconds, rounds } = program.opts<{ brokers: string[]; seconds: number; rounds: number }>();
const chosen = Object.entries(scenarios).filter(([name]) => program.args.length === 0 || program.args.includes(name));
const results = new Map<string, number>();

interface Runner {
  run(name: string): Promise<void>;
  stop(): Promise<unknown>;
}

/** In a process of its own, so that one broker's client leaves no garbage or compiled code to the next. */
async function startRunner(broker: string): Promise<Runner> {
  const child = fork(new URL("measure.js", import.meta.url), [broker, String(seconds)]);
  const exited = once(child, "exit");
  const answer = async (): Promise<Measurement> => {
    const [message] = await Promise.race([once(child, "message"), exited]);
    if (!child.connected) throw new Error(`The benchmark of ${broker} failed.`);
    return message;
  };
  await answer();
  return {
    async run(name) {
      child.send(name);
      const { value, details = {} } = await answer();
      results.set(`${broker} ${name}`, Math.max(value, results.get(`${broker} ${name}`) ?? 0));
      const extras = Object.entries(details).map(([label, figure]) => `, ${label} ${format(figure)}`);
      if (value > 0) console.error(`${broker} ${name}: ${format(value)} ${scenarios[name]?.unit}${extras.join("")}`);
    },
    stop() {
      child.disconnect();
      return exited;
    },
  };
}

/** The brokers take turns at each scenario, since a shared machine's speed drifts from minute to minute. */
async function measure(names: readonly string[], times: number): Promise<void> {
  const runners: Runner[] = [];
  for (const broker of brokers) runners.push(await startRunner(broker));
  for (let round = 0; round < times; round++)
    for (const name of names) for (const runner of runners) await runner.run(name);
  await Promise.all(runners.map((runner) => runner.stop()));
}

function judge(name: string, { target }: Scenario): string {
  if (target === undefined) return "has no target";
  const own = results.get(`relais ${name}`);
  const peers = "times" in target ? (target.peers ?? ["rabbitmq", "jetstream"]) : [];
  const best = Math.max(...peers.map((peer) => results.get(`${peer} ${name}`) ?? Number.NaN));
  if (own === undefined || Number.isNaN(best)) return "not judged";
  const met = "times" in target ? own >= target.times * best : own <= target.atMost;
  if (!met) process.exitCode = 1;
  const claim =
    "times" in target ? `${format(own / best)} times, target ${target.times}` : `target ${target.atMost} ms`;
  return `${claim}: ${met ? "met" : "MISSED"}`;
}

const flows = chosen.filter(([, { destructive }]) => !destructive).map(([name]) => name);
if (flows.length > 0) await measure(flows, rounds);
for (const [name, { destructive }] of chosen) if (destructive) await measure([name], 1);
console.log(
  `\n${describeMachine()}\n\n| Scenario | ${brokers.join(" | ")} | Result |\n|${" --- |".repeat(brokers.length + 2)}`,
);
for (const [name, scenario] of chosen) {
  const figures = brokers
    .map((broker) => results.get(`${broker} ${name}`) as number)
    .map((value) => (value === 0 ? "none" : format(value)));
  console.log(`| ${name}, ${scenario.unit} | ${figures.join(" | ")} | ${judge(name, scenario)} |`);
}
