import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { eventually } from "../scripts/launch.js";
import { amqpPath } from "./clients/amqp.js";
import { restPath, soapPath } from "./clients/http.js";
import { type JavaShape, javaLoad } from "./clients/java.js";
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
import { type Flow, type Load, type Measurement, measureLoad, nodeLoad } from "./flow.js";
import { cpuMicroseconds } from "./usage.js";

/** Relais must be `times` as good as the best of `peers`, or its figure at most `atMost`. */
export type Target = { readonly times: number; readonly peers: readonly string[] } | { readonly atMost: number };

export interface Scenario {
  readonly unit: "messages/s" | "ms";
  /** It leaves the cluster a node short. */
  readonly destructive?: boolean;
  /** The peers that run it. */
  readonly peers: readonly string[];
  readonly targets: readonly Target[];
  run(contender: Contender, name: string, seconds: number): Promise<Measurement>;
}

interface Shape {
  start(contender: Contender, name: string, flow: Flow): Promise<Load>;
  readonly peers: readonly string[];
  /** How many messages arrive for each send. */
  readonly yield?: number;
}

const [rabbit, nodePeers] = [["rabbitmq"], ["rabbitmq", "jetstream"]];
export const allPeers = [...nodePeers, "artemis", "kafka"];

function inNode(
  peers: readonly string[],
  open: (contender: Required<Contender>, name: string) => Promise<Path>,
  perSend = 1,
): Shape {
  const start: Shape["start"] = async (contender, name, flow) =>
    nodeLoad(await open(contender as Required<Contender>, name), flow);
  return { start, peers, yield: perSend };
}

const nodeQueue = inNode(nodePeers, (contender, name) => contender.openQueue(name));
const queue: Shape = {
  peers: allPeers,
  start: (contender, name, flow) =>
    contender.ownJava ? javaLoad(contender.ownJava, name, "queue", flow) : nodeQueue.start(contender, name, flow),
};

function fanOut(count: number, peers = rabbit): Shape {
  return inNode(peers, (contender, name) => contender.openTopic(name, new Array(count).fill(undefined)), count);
}

function many(producers: number, queues: number): Shape {
  return inNode(rabbit, (contender, name) => contender.openMany(name, { producers, queues }));
}

function over(protocol: Protocol, connect: (reach: Reach) => Promise<Path>, peers = rabbit): Shape {
  return inNode(peers, async (contender, name) => {
    const reach = (await contender.reach(protocol, name)) as Reach;
    const path = await connect(reach);
    return { ...path, close: () => path.close().then(reach.remove) };
  });
}

function byQpid(shape: JavaShape, perSend = 1): Shape {
  const start: Shape["start"] = async (contender, name, flow) => {
    const address = `${shape === "selectors" ? "topic" : "queue"}:${name}`;
    return javaLoad(await (contender as Required<Contender>).reachByQpid(address), name, shape, flow);
  };
  return { start, peers: ["artemis"], yield: perSend };
}

function flow(
  bodyBytes: number,
  pace: number | { rate: number },
  shape: Shape,
  ...targets: [times: number, peers?: readonly string[]][]
): Scenario {
  const sending = typeof pace === "number" ? { window: pace } : { window: 0, ...pace };
  const run: Scenario["run"] = (contender, name, seconds) => {
    const terms = { bodyBytes, seconds, yield: shape.yield ?? 1, ...sending };
    const meters = { brokerCpuUs: () => cpuMicroseconds(contender.pids) };
    return measureLoad(() => shape.start(contender, name, terms), terms, meters);
  };
  return {
    unit: typeof pace === "number" ? "messages/s" : "ms",
    peers: shape.peers,
    targets: targets.map(([times, peers = shape.peers]) => ({ times, peers })),
    run,
  };
}

function inThreeSizes(name: string, window: number, shape: Shape, ...targets: [number][]): Record<string, Scenario> {
  return {
    [name]: flow(1024, window, shape, ...targets),
    [`${name}-small`]: flow(128, window, shape, ...targets),
    [`${name}-large`]: flow(65_536, 64, shape, ...targets),
  };
}

/** From a signal to the queue's leader until a send that was made after it is confirmed. */
function outage(signal: NodeJS.Signals, atMost: number): Scenario {
  const run: Scenario["run"] = async (contender, name) => {
    const queue = await (contender as Required<Contender>).openQueue(name, true);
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
  return { unit: "ms", destructive: true, peers: nodePeers, targets: [{ atMost }], run };
}

const selectors = inNode(nodePeers, (contender, name) => contender.openTopic(name, regions));
const transactions = inNode(rabbit, (contender, name) => contender.openTransactions(name), transactionSize);
const requests = inNode(nodePeers, (contender, name) => contender.openRequests(name));

export const scenarios: Record<string, Scenario> = {
  kib: flow(1024, 1000, queue, [8, nodePeers], [2, ["artemis"]], [1, ["kafka"]]),
  small: flow(128, 1000, queue, [15, nodePeers]),
  large: flow(65_536, 64, queue, [1.5, nodePeers]),
  sixteen: flow(1024, 16, queue, [3, nodePeers]),
  single: flow(1024, 1, queue, [2, rabbit]),
  latency: flow(1024, { rate: 5000 }, queue, [2]),
  fanout1: flow(1024, 1000, fanOut(1), [3]),
  fanout: flow(1024, 100, fanOut(fanOutSubscribers, nodePeers), [3, rabbit]),
  fanout1000: flow(1024, 10, fanOut(1000), [3]),
  producers: flow(1024, 200, many(200, 1), [3]),
  queues: flow(1024, 1000, many(1, 1000), [3]),
  selectors: flow(1024, 1000, selectors, [2]),
  transactions: flow(1024, 1, transactions, [2]),
  requests: flow(1024, 100, requests, [2, rabbit]),
  jms: flow(1024, 1000, byQpid("queue"), [2]),
  "jms-transactions": flow(1024, 1, byQpid("transactions", transactionSize), [2]),
  "jms-selectors": flow(1024, 1000, byQpid("selectors"), [2]),
  ...inThreeSizes("amqp", 1000, over("amqp", amqpPath), [2]),
  rhea: flow(1024, 1000, over("amqp", rheaPath)),
  ...inThreeSizes("stomp", 1000, over("stomp", stompPath), [2]),
  ...inThreeSizes("websocket", 1000, over("websocket", stompPath), [2]),
  ...inThreeSizes("rest", 64, over("rest", restPath, [])),
  ...inThreeSizes("soap", 64, over("soap", soapPath, [])),
  crash: outage("SIGKILL", 100),
  freeze: outage("SIGSTOP", 2000),
};
