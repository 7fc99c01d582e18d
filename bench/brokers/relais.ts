import { type Connection, type Consumer, connect } from "../../client/index.js";
import { launchRelais } from "../../scripts/launch.js";
import type { Path } from "../contender.js";
import { numbered, type StartContender, spreadOver, transactionSize } from "../contender.js";

export async function drain(consumer: Consumer, onBody: (body: Uint8Array) => void, replying = false): Promise<void> {
  for await (const message of consumer) {
    onBody(message.body as Uint8Array);
    if (replying) void message.reply(message.body);
    void message.ack();
  }
}

export function pathThrough(producer: Connection, receiver: Connection, address: string): Path {
  let consumer: Consumer | undefined;
  return {
    send: (body) => producer.send(address, body),
    async consume(onBody) {
      consumer = await receiver.consume(address);
      void drain(consumer, onBody);
    },
    close: async () => consumer?.close(),
  };
}

/** `relais cluster` and the public client, both with their default settings. */
export const start: StartContender = async (directory) => {
  const { processes, servers } = await launchRelais("cluster", directory);
  const openPair = async (
    address: string,
  ): Promise<{ producer: Connection; receiver: Connection; close(): Promise<unknown> }> => {
    const [producer, receiver] = [await connect({ servers }), await connect({ servers })];
    await producer.admin.configure(address);
    const close = async (): Promise<void> => {
      await receiver.close();
      await producer.admin.delete(address);
      await producer.close();
    };
    return { producer, receiver, close };
  };

  return {
    pids: processes.map(({ pid }) => pid),
    async openQueue(name) {
      const { producer, receiver, close } = await openPair(name);
      const { members } = await producer.show(name);
      return {
        leaderPid: processes.find((process) => process.name === members[0]?.primary)?.pid as number,
        send: (body) => producer.send(name, body),
        consume: (onBody) => receiver.consume(name).then((consumer) => void drain(consumer, onBody)),
        close,
      };
    },
    async openMany(name, counts) {
      const queues = numbered(name, counts.queues);
      const producers = await Promise.all(numbered(name, counts.producers).map(() => connect({ servers })));
      const receiver = await connect({ servers });
      return {
        send: spreadOver(producers, queues, (producer, queue, body) => producer.send(queue, body)),
        consume: (onBody) =>
          Promise.all(queues.map((queue) => receiver.consume(queue).then((consumer) => void drain(consumer, onBody)))),
        async close() {
          await Promise.all([receiver, ...producers].map((connection) => connection.close()));
          const janitor = await connect({ servers });
          await Promise.all(queues.map((queue) => janitor.admin.delete(queue)));
          await janitor.close();
        },
      };
    },
    async reachByQpid(address) {
      const { amqp } = processes.find(({ grpc }) => grpc) ?? {};
      return { client: "qpid", url: `amqp://${amqp}`, remove: (await openPair(address)).close };
    },
    async openTopic(name, filters) {
      const topic = `topic:${name}`;
      const { producer, receiver, close } = await openPair(topic);
      const isSelective = filters[0] !== undefined;
      return {
        send: (body, region) => producer.send(topic, body, isSelective ? { properties: { region } } : undefined),
        async consume(onBody) {
          for (const [index, region] of filters.entries()) {
            const selector = region && `region = '${region}'`;
            void drain(
              await receiver.consume(topic, { subscription: `${name}-${index}`, durable: true, selector }),
              onBody,
            );
          }
        },
        close,
      };
    },
    async openTransactions(name) {
      const { producer, receiver, close } = await openPair(name);
      const session = await producer.session({ mode: "transacted" });
      return {
        send(body) {
          for (let count = 0; count < transactionSize; count++) void session.send(name, body);
          return session.commit();
        },
        consume: (onBody) => receiver.consume(name).then((consumer) => void drain(consumer, onBody)),
        close,
      };
    },
    async reach(protocol, name) {
      const { amqp = "", stomp = "", http = "" } = processes.find(({ grpc }) => grpc) ?? {};
      const addresses = { amqp, stomp, websocket: `ws://${http}/stomp`, rest: http, soap: http };
      return { address: addresses[protocol], destination: name, remove: (await openPair(name)).close };
    },
    async openRequests(name) {
      const { producer, receiver, close } = await openPair(name);
      return {
        send: (body) => producer.request(name, body),
        consume: (onBody) => receiver.consume(name).then((consumer) => void drain(consumer, onBody, true)),
        close,
      };
    },
  };
};
