import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { eventually } from "../scripts/launch.js";
import { amqpPath } from "./clients/amqp.js";
import { restPath, soapPath } from "./clients/http.js";
import { rheaPath } from "./clients/rhea.js";
import { stompPath } from "./clients/stomp.js";
import {
  type Contender,
  fanOutSubscribers,
  type Path,
  type Protocol,
  type Reach,
  regions,
  transactionSize,
} from "./contender.js";
import type { Measurement } from "./flow.js";
import { measureFlow } from "./flow.js";
import { cpuMicroseconds } from "./usage.js";

interface Shape {
  open(contender: Contender, name: string): Promise<Path | undefined> | undefined;
  /** How many messages arrive for each send. */
  readonly yield: number;
}

const queueShape: Shape = { open: (contender, name) => contender.openQueue(name), yield: 1 };

function over(protocol: Protocol, connect: (reach: Reach) => Promise<Path>): Shape {
  const open: Shape["open"] = async (contender, name) => {
    const reach = await contender.reach?.(protocol, name);
    if (reach === undefined) return undefined;
    const path = await connect(reach);
    return { ...path, close: () => path.close().then(reach.remove) };
  };
  return { open, yield: 1 };
}

const twiceRabbit = { times: 2, peers: ["rabbitmq"] };

export interface Scenario {
  readonly unit: "messages/s" | "ms";
  /** It leaves the cluster a node short. */
  readonly destructive?: boolean;
  /** Relais's figure must be at least `times` that of the better of `peers`, or at most `atMost`. */
  readonly target: { times: number; peers?: readonly string[] } | { atMost: number } | undefined;
  run(contender: Contender, name: string, seconds: number): Promise<Measurement>;
}

function flow(bodyBytes: number, window: number, target: Scenario["target"], shape = queueShape): Scenario {
  const run: Scenario["run"] = async (contender, name, seconds) => {
    const path = await shape.open(contender, name);
    const meters = {
      brokerCpuUs: () => cpuMicroseconds(contender.pids),
      clientCpuUs: () => cpuMicroseconds([process.pid]),
    };
    return path === undefined
      ? { value: 0 }
      : measureFlow(path, { bodyBytes, window, seconds, yield: shape.yield }, meters);
  };
  return { unit: "messages/s", target, run };
}

/** From a signal to the queue's leader until a send that was made after it is confirmed. */
function outage(signal: NodeJS.Signals, atMost: number): Scenario {
  const run: Scenario["run"] = async ({ openQueue }, name) => {
    const queue = await openQueue(name, true);
    const body = randomBytes(1024);
    for (let count = 0; count < 200; count++) await eventually(() => queue.send(body, "any"));
    process.kill(queue.leaderPid, signal);
    const startMs = performance.now();
    await sleep(5);
    await eventually(() => queue.send(body, "any"), 120_000);
    const value = performance.now() - startMs;
    await queue.close();
    return { value };
  };
  return { unit: "ms", destructive: true, target: { atMost }, run };
}

export const scenarios: Record<string, Scenario> = {
  kib: flow(1024, 1000, { times: 5 }),
  small: flow(128, 1000, { times: 10 }),
  large: flow(65_536, 64, { times: 1.2 }),
  sixteen: flow(1024, 16, { times: 2 }),
  single: flow(1024, 1, { times: 1.5, peers: ["rabbitmq"] }),
  fanout: flow(
    1024,
    100,
    { times: 2 },
    {
      open: (contender, name) => contender.openTopic(name, new Array(fanOutSubscribers).fill(undefined)),
      yield: fanOutSubscribers,
    },
  ),
  selectors: flow(
    1024,
    1000,
    { times: 2 },
    { open: (contender, name) => contender.openTopic(name, regions), yield: 1 },
  ),
  transactions: flow(
    1024,
    1,
    { times: 2 },
    { open: (contender, name) => contender.openTransactions?.(name), yield: transactionSize },
  ),
  requests: flow(1024, 100, { times: 2 }, { open: (contender, name) => contender.openRequests(name), yield: 1 }),
  amqp: flow(1024, 1000, twiceRabbit, over("amqp", amqpPath)),
  rhea: flow(1024, 1000, undefined, over("amqp", rheaPath)),
  stomp: flow(1024, 1000, twiceRabbit, over("stomp", stompPath)),
  websocket: flow(1024, 1000, twiceRabbit, over("websocket", stompPath)),
  rest: flow(1024, 64, undefined, over("rest", restPath)),
  soap: flow(1024, 64, undefined, over("soap", soapPath)),
  crash: outage("SIGKILL", 250),
  freeze: outage("SIGSTOP", 3000),
};
