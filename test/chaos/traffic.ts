import { setTimeout as sleep } from "node:timers/promises";
import { type Connection, connect } from "../../client/index.js";
import type { World } from "../simulation/world.js";
import { Ledger } from "../support/ledger.js";
import { runWorker } from "../support/pipeline.js";
import { numberedSender, Tally } from "../support/tally.js";
import { type Dial, dials } from "./lines.js";
import { all, login, type Site, zones } from "./site.js";

/** An app without our client gives a connection up after this long without an answer. */
const patienceMs = 7000;
const foreignPairs = [
  ["stomp", "amqp"],
  ["amqp", "rest"],
  ["rest", "stomp"],
] as const;

/** Apps of every protocol, whose histories the simulation's checkers hold against the promises. */
export class Traffic {
  readonly books = new Map<string, Ledger | Tally>();
  readonly errors: unknown[] = [];
  /** One for each shard: when its last confirmed send was made, and the longest that a confirm has taken. */
  readonly probes = zones.map(() => ({ sentAtMs: 0, longestMs: 0 }));
  private producing = true;
  private consuming = true;
  private readonly producers: Promise<unknown>[] = [];
  private readonly connections: Connection[] = [];

  constructor(
    private readonly site: Site,
    private readonly world: World,
  ) {}

  /** All settings are the defaults, but that no operation gives up. */
  async connect() {
    const servers = all("manager").map((host) => this.site.at(host, 7600));
    this.connections.push(await connect({ servers, ...login, tls: false, timeoutMs: 600_000 }));
    return this.connections.at(-1) as Connection;
  }

  async start({ admin }: Connection) {
    // Messages that a dying consumer held must not become dead letters.
    const redelivery = { attempts: "unlimited", delay: "10ms", maxDelay: "100ms" };
    const on = (shard: number) => ({ shards: [shard], redelivery });
    const everywhere = { members: 3, redelivery };
    await admin.apply({
      queues: {
        ...Object.fromEntries(zones.map((shard) => [`plain-${shard}`, on(shard)])),
        // A consumer that was given up may linger beside its successor.
        ...Object.fromEntries(
          foreignPairs.map(([from, to], shard) => [`${from}-to-${to}`, { ...on(shard), exclusive: to !== "rest" }]),
        ),
        ...{ input: on(0), left: on(1), right: on(2), clustered: { ...everywhere, producerThreshold: 5 } },
      },
      topics: { news: everywhere },
    });
    for (const shard of zones) await this.startPlain(shard);
    for (const [from, to] of foreignPairs) this.startForeign(`${from}-to-${to}`, dials[from], dials[to]);
    await this.startSpread("clustered", ["g1", "g2", "g3", "g4", "loose"], { clustered: ["clustered", "clustered"] });
    await this.startSpread("topic:news", ["t"], { one: ["topic:news"], two: ["topic:news"] });
    await runWorker(await this.connect(), "input", ["left", "right"], () => 1 + this.world.below(20), this.errors);
    await this.startSpread("input", ["loose"], { left: ["left"], right: ["right"] });
  }

  async stopProducing() {
    this.producing = false;
    await Promise.all(this.producers);
  }

  async close() {
    this.producing = this.consuming = false;
    await Promise.all(this.connections.map((connection) => connection.close()));
  }

  /** A fault should find messages in consumers' hands. */
  private soonOrLater(action: () => unknown) {
    if (this.world.chance(0.1)) setTimeout(action, this.world.below(2000));
    else action();
  }

  private produce(pauseMs: number, sendOne: () => Promise<unknown>) {
    const sendAll = async () => {
      const sends: Promise<unknown>[] = [];
      for (; this.producing; await sleep(pauseMs)) if (sends.push(sendOne()) > 200) await sends.shift();
      await Promise.all(sends);
    };
    this.producers.push(sendAll());
  }

  private async startPlain(shard: number) {
    const [queue, ledger, probe] = [`plain-${shard}`, new Ledger(), this.probes[shard]];
    this.books.set(queue, ledger);
    const consumer = await (await this.connect()).consume(queue);
    void (async () => {
      for await (const message of consumer) {
        const name = ledger.received(message);
        if (this.world.chance(0.01)) void message.nack();
        else this.soonOrLater(() => ledger.ack(message, name));
      }
    })().catch((error) => this.errors.push(error));
    const producer = await this.connect();
    let number = 0;
    const sendOne = async () => {
      const [name, sentAtMs] = [`a/${++number}`, performance.now()];
      await producer.send(queue, `${name}/${"x".repeat(this.world.pick([10, 300, 5000]))}`);
      ledger.confirmed.add(name);
      Object.assign(probe, { sentAtMs, longestMs: Math.max(probe.longestMs, performance.now() - sentAtMs) });
    };
    this.produce(40, () => Promise.all([sendOne(), sendOne(), sendOne()]).catch((error) => this.errors.push(error)));
  }

  /** Each reader gets every message, through consumers at the given addresses. Streams that begin with g are groups. */
  private async startSpread(address: string, streams: string[], readers: Record<string, string[]>) {
    const tallies: Tally[] = [];
    for (const [name, sources] of Object.entries(readers)) {
      const tally = new Tally((stream) => stream !== "loose");
      tallies.push(tally);
      this.books.set(name, tally);
      for (const source of sources) {
        const options = source.startsWith("topic:") ? { subscription: name, durable: true } : {};
        void tally.drain(await (await this.connect()).consume(source, options));
      }
    }
    const send = numberedSender(await this.connect(), "a", tallies);
    const sendOne = (stream: string) => send(address, stream, stream.startsWith("g") ? { group: stream } : {});
    this.produce(150, () => Promise.all([0, 1, 2].map(() => sendOne(this.world.pick(streams)))));
  }

  /** The producer repeats a send under its dedup id. Each attempt's body has a number, which shows a second copy. */
  private startForeign(queue: string, producerDial: Dial, consumerDial: Dial) {
    const ledger = new Ledger({ losesConnections: true, isUnordered: consumerDial === dials.rest });
    this.books.set(queue, ledger);
    let [number, attempts] = [1, 0];
    const producing = () => this.producing || attempts > 0;
    const sendAll = async (line: ReturnType<Dial>, alive: () => boolean) => {
      for (; producing() && alive(); await sleep(150)) {
        await line.send(`a/${number}/${++attempts}`, `${number}`);
        if (!alive()) return;
        ledger.confirmed.add(`a/${number++}`);
        attempts = 0;
      }
    };
    this.producers.push(this.keepDialling(producerDial, queue, producing, sendAll));
    const consumeAll = (line: ReturnType<Dial>, alive: () => boolean) =>
      new Promise<void>(() =>
        line.consume((arrival) => {
          if (!alive()) return;
          const sequence = Number(arrival.body.split("/")[2]);
          const name = ledger.received({ ...arrival, sequence }, arrival.askedAtMs);
          this.soonOrLater(() => ledger.ack(arrival, name));
        }),
      );
    void this.keepDialling(consumerDial, queue, () => this.consuming, consumeAll);
  }

  /** `use` calls `alive` at each sign of life, and stops once that gives false. */
  private async keepDialling(
    dial: Dial,
    queue: string,
    isWanted: () => boolean,
    use: (line: ReturnType<Dial>, alive: () => boolean) => Promise<void>,
  ) {
    for (; isWanted(); await sleep(100)) {
      const ending = new AbortController();
      await new Promise<void>((end) => {
        const timer = setTimeout(end, patienceMs);
        ending.signal.addEventListener("abort", () => clearTimeout(timer));
        const line = dial(this.site, this.world.pick(all("manager")), queue, ending.signal, end);
        use(line, () => !ending.signal.aborted && Boolean(timer.refresh())).then(end, end);
      });
      ending.abort();
    }
  }
}
