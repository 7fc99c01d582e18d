import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import {
  type Channel,
  type ChannelModel,
  type ConfirmChannel,
  type ConsumeMessage,
  connect,
  type Options,
} from "amqplib";
import { parseEndpoint } from "../../lib/config/endpoint.js";
import { describe } from "../../lib/errors/relais-error.js";
import { eventually, Launched } from "../../scripts/launch.js";
import { toolsDirectory } from "../../services/cli/find-program.js";
import { freeAddress } from "../../services/cli/free-ports.js";
import { numbered, type Path, type StartContender, spreadOver, transactionSize } from "../contender.js";
import { Replies } from "./replies.js";

const [txClass, txSelect, txCommit] = [90, 10, 20];

/** Flow control is loosened and idle schedulers do not spin, which both make it faster here than its defaults. */
const erlangFlags = [
  "+sbwt none +sbwtdcpu none +sbwtdio none",
  "-rabbit credit_flow_default_credit {4000,2000}",
  "-rabbit quorum_commands_soft_limit 5000",
  "-kernel inet_dist_use_interface {127,0,0,1}",
  "-kernel inet_use_interface {127,0,0,1}",
];

function installedPrefix(): string {
  const prefix = process.env.RABBITMQ_PREFIX ?? join(toolsDirectory, "rabbitmq");
  try {
    if (!existsSync(prefix))
      execFileSync("micromamba", ["create", "-qy", "-p", prefix, "-c", "conda-forge", "rabbitmq-server"]);
  } catch (error) {
    throw new Error(
      `Install micromamba, or set RABBITMQ_PREFIX to a conda prefix with rabbitmq-server: ${describe(error)}`,
    );
  }
  return prefix;
}

/** A quorum queue on three nodes, with publisher confirms. A majority syncs before each confirm. */
export const start: StartContender = async (directory) => {
  const prefix = installedPrefix();
  const freePort = async (): Promise<string> => String(parseEndpoint(await freeAddress()).port);
  const shared = {
    HOME: directory,
    PATH: [join(prefix, "lib/rabbitmq/sbin"), join(prefix, "bin"), process.env.PATH].join(delimiter),
    ERL_EPMD_ADDRESS: "127.0.0.1",
    ERL_EPMD_PORT: await freePort(),
    RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS: erlangFlags.join(" "),
  };
  writeFileSync(join(directory, ".erlang.cookie"), "benchmark", { mode: 0o400 });
  new Launched(["epmd"], shared);
  const open = (address: string | undefined): Promise<ChannelModel> =>
    eventually(() => connect(`amqp://${address}`, { noDelay: true }), 120_000, 250);

  // Only the first node, which leads the queues, has these.
  const [stomp, webStomp] = [await freeAddress(), await freePort()];
  const nodes: { address: string; pid: number }[] = [];
  for (const name of ["a", "b", "c"]) {
    const [home, address] = [join(directory, name), await freeAddress()];
    mkdirSync(home);
    const settings = [`listeners.tcp.default = ${address}`];
    if (nodes.length === 0) {
      settings.push(
        `stomp.listeners.tcp.1 = ${stomp}`,
        "web_stomp.tcp.ip = 127.0.0.1",
        `web_stomp.tcp.port = ${webStomp}`,
      );
      settings.push("web_stomp.ws_frame = binary");
      writeFileSync(join(home, "plugins"), "[rabbitmq_stomp,rabbitmq_web_stomp].\n");
    }
    writeFileSync(join(home, "node.conf"), `${settings.join("\n")}\n`);
    new Launched(["rabbitmq-server"], {
      ...shared,
      RABBITMQ_CONFIG_FILE: join(home, "node.conf"),
      RABBITMQ_DIST_PORT: await freePort(),
      RABBITMQ_ENABLED_PLUGINS_FILE: join(home, "plugins"),
      RABBITMQ_LOG_BASE: home,
      RABBITMQ_MNESIA_BASE: home,
      RABBITMQ_NODENAME: `${name}@localhost`,
      RABBITMQ_PID_FILE: join(home, "pid"),
    });
    await (await open(address)).close();
    const joining = ["--node", `${name}@localhost`, "join_cluster", "a@localhost"];
    if (nodes.length > 0) execFileSync("rabbitmqctl", joining, { env: { ...process.env, ...shared }, stdio: "pipe" });
    nodes.push({ address, pid: Number(readFileSync(join(home, "pid"), "utf8")) });
  }

  const openQueues = async (
    names: string[],
    spare = false,
  ): Promise<Path & { setup: Channel; producing: ChannelModel; confirming: ConfirmChannel }> => {
    // The node that declares a queue leads it.
    const declaring = await open(nodes[0]?.address);
    const setup = await declaring.createChannel();
    for (const name of names) await setup.assertQueue(name, { arguments: { "x-queue-type": "quorum" } });
    if (spare) await declaring.close();
    const [producing, receiving] = [
      await open(nodes[Number(spare)]?.address),
      await open(nodes[Number(spare)]?.address),
    ];
    const confirming = await producing.createConfirmChannel();
    return {
      setup,
      producing,
      confirming,
      send: (body) => publish(confirming, "", names[0] as string, body),
      async consume(onBody) {
        for (const name of names) await drain(await receiving.createChannel(), name, onBody);
      },
      async close() {
        await Promise.all([producing.close(), receiving.close()]);
        if (spare) return;
        for (const name of names) await setup.deleteQueue(name);
        await declaring.close();
      },
    };
  };

  return {
    pids: nodes.map(({ pid }) => pid),
    openQueue: async (name, spare) => ({ ...(await openQueues([name], spare)), leaderPid: nodes[0]?.pid as number }),
    async openMany(name, counts) {
      const queues = numbered(name, counts.queues);
      const path = await openQueues(queues);
      const producers = await Promise.all(numbered(name, counts.producers).map(() => open(nodes[0]?.address)));
      const channels = await Promise.all(producers.map((producer) => producer.createConfirmChannel()));
      return {
        consume: path.consume,
        send: spreadOver(channels, queues, (channel, queue, body) => publish(channel, "", queue, body)),
        close: () => Promise.all(producers.map((producer) => producer.close())).then(path.close),
      };
    },
    async openTopic(name, filters) {
      const path = await openQueues(numbered(name, filters.length));
      // A routing key is its cheapest way to select, and does less than a selector.
      await path.setup.assertExchange(name, filters[0] === undefined ? "fanout" : "direct");
      for (const [index, region = ""] of filters.entries())
        await path.setup.bindQueue(`${name}-${index}`, name, region);
      return { ...path, send: (body, region) => publish(path.confirming, name, region, body) };
    },
    async openTransactions(name) {
      const path = await openQueues([name]);
      // amqplib can encode AMQP's transaction methods, but has no calls for them.
      const channel = (await path.producing.createChannel()) as Channel & {
        rpc(method: number, fields: object, reply: number): Promise<unknown>;
      };
      const call = (method: number): Promise<unknown> =>
        channel.rpc((txClass << 16) | method, {}, (txClass << 16) | (method + 1));
      await call(txSelect);
      const send = (body: Buffer): Promise<unknown> => {
        for (let count = 0; count < transactionSize; count++) channel.sendToQueue(name, body, { persistent: true });
        return call(txCommit);
      };
      return { ...path, send };
    },
    async reach(protocol, name) {
      if (protocol === "rest" || protocol === "soap") return undefined;
      const addresses = { amqp: nodes[0]?.address as string, stomp, websocket: `ws://127.0.0.1:${webStomp}/ws` };
      return {
        address: addresses[protocol],
        destination: protocol === "amqp" ? `/queues/${name}` : `/amq/queue/${name}`,
        login: { username: "guest", password: "guest" },
        remove: (await openQueues([name])).close,
      };
    },
    async openRequests(name) {
      // Its direct replies are not stored.
      const [path, replies, replyTo] = [await openQueues([name]), new Replies(), "amq.rabbitmq.reply-to"];
      await path.confirming.consume(replyTo, (reply) => replies.arrive(reply?.properties.correlationId), {
        noAck: true,
      });
      return {
        ...path,
        send: (body) =>
          replies.expect((correlationId) => publish(path.confirming, "", name, body, { replyTo, correlationId })),
      };
    },
  };
};

function publish(
  channel: ConfirmChannel,
  exchange: string,
  key: string,
  body: Buffer,
  headers?: Options.Publish,
): Promise<void> {
  return new Promise((resolve, reject) => {
    channel.publish(exchange, key, body, { persistent: true, ...headers }, (error) =>
      error ? reject(error) : resolve(),
    );
  });
}

async function drain(channel: Channel, queue: string, onBody: (body: Uint8Array) => void): Promise<void> {
  await channel.prefetch(2000);
  // One cumulative ack for each turn of the event loop is its fastest way.
  let newest: ConsumeMessage | undefined;
  const ackAll = (): void => {
    channel.ack(newest as ConsumeMessage, true);
    newest = undefined;
  };
  await channel.consume(queue, (message) => {
    if (message === null) return;
    const { replyTo, correlationId } = message.properties;
    onBody(message.content);
    if (replyTo !== undefined) channel.sendToQueue(replyTo, message.content, { correlationId });
    if (newest === undefined) setImmediate(ackAll);
    newest = message;
  });
}
