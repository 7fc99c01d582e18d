// Finds costs that grow faster than the job: each job runs at a usual size and at ten times that. Exits with 1 on a miss.
import { type Connection, type Consumer, connect } from "../client/index.js";
import { launchRelais } from "../scripts/launch.js";
import { numbered } from "./contender.js";
import { fill, report } from "./figures.js";
import { describeMachine, format, inScratch } from "./scratch.js";
import { cpuMicroseconds } from "./usage.js";

const bodyBytes = 128;

interface Job {
  readonly usualSize: number;
  /** Its work must be in proportion to the size. */
  run(connection: Connection, name: string, size: number): Promise<unknown>;
}

/** Resolves once the consumers have acknowledged that many between them. */
function receiveAll(consumers: readonly Consumer[], count: number): Promise<void> {
  let left = count;
  return new Promise((resolve, reject) => {
    const drain = async (consumer: Consumer): Promise<void> => {
      for await (const message of consumer) {
        const acked = message.ack();
        if (--left === 0) resolve(acked);
      }
    };
    for (const consumer of consumers) drain(consumer).catch(reject);
  });
}

/** There are 100 messages for each consumer. */
function withConsumers(
  usualSize: number,
  open: (connection: Connection, name: string, index: number) => Promise<Consumer>,
  send: (connection: Connection, name: string, index: number) => Promise<unknown>,
): Job {
  const run: Job["run"] = async (connection, name, size) => {
    const consumers = await Promise.all(numbered(name, size).map((_, index) => open(connection, name, index)));
    const received = receiveAll(consumers, 100 * size);
    let next = 0;
    const keepSending = async (): Promise<void> => {
      while (next < 100 * size) await send(connection, name, next++ % size);
    };
    await Promise.all([received, ...Array.from({ length: 1000 }, keepSending)]);
  };
  return { usualSize, run };
}

function withBacklog(usualSize: number, options: (size: number) => Parameters<typeof fill>[4]): Job {
  const run: Job["run"] = async (connection, name, size) => {
    await fill(connection, name, size, bodyBytes, options(size));
    await receiveAll([await connection.consume(name)], size);
  };
  return { usualSize, run };
}

const body = Buffer.alloc(bodyBytes);
let serial = 0;
const jobs: Record<string, Job> = {
  consumers: withConsumers(
    400,
    (connection, name) => connection.consume(name),
    (connection, name) => connection.send(name, body),
  ),
  "selectors on a queue": withConsumers(
    100,
    (connection, name, index) => connection.consume(name, { selector: `account = 'a${index}'` }),
    (connection, name, index) => connection.send(name, body, { properties: { account: `a${index}` } }),
  ),
  "selectors on a topic": withConsumers(
    100,
    (connection, name, index) => connection.consume(`topic:${name}`, { selector: `account = 'a${index}'` }),
    (connection, name, index) => connection.send(`topic:${name}`, body, { properties: { account: `a${index}` } }),
  ),
  subscriptions: withConsumers(
    400,
    (connection, name, index) =>
      connection.consume(`topic:${name}.${index}`, { subscription: `${name}-${index}`, durable: true }),
    (connection, name, index) => connection.send(`topic:${name}.${index}`, body),
  ),
  groups: withBacklog(50_000, (size) => () => ({ group: `${serial++ % (size / 2)}` })),
  "delayed messages": withBacklog(50_000, (size) => () => ({ delayMs: Math.floor((Math.random() * size) / 50) })),
  "transaction size": {
    usualSize: 50_000,
    async run(connection, name, size) {
      const session = await connection.session({ mode: "transacted" });
      for (let count = 0; count < size; count++) void session.send(name, body);
      await session.commit();
      const consumer = await session.consume(name);
      for (let count = 0; count < size; count++) await consumer.receive();
      await session.commit();
    },
  },
};

console.log(describeMachine());
for (const [title, { usualSize, run }] of Object.entries(jobs)) {
  if (!title.includes(process.argv[2] ?? "")) continue;
  await inScratch(async (directory) => {
    const { processes, servers } = await launchRelais("cluster", directory);
    const pids = [process.pid, ...processes.flatMap(({ pid, http }) => (http === undefined ? [] : pid))];
    const costOf = async (size: number): Promise<number> => {
      const [connection, before] = [await connect({ servers }), cpuMicroseconds(pids)];
      await run(connection, `job${serial++}`, size);
      await connection.close();
      return (cpuMicroseconds(pids) - before) / size;
    };
    // The first runs are the compiler's.
    for (let round = 0; round < 3; round++) await costOf(usualSize);
    const [usual, tenfold] = [await costOf(usualSize), await costOf(10 * usualSize)];
    const what = `${title}, ${format(usualSize)} and ten times that: ${format(usual)} and ${format(tenfold)} µs each`;
    report(what, tenfold / usual, "times", 2);
  });
}
