export const fanOutSubscribers = 100;
/** Each of these subscribers selects the messages of one region. */
export const regions = Array.from({ length: 10 }, (_, index) => `region${index}`);
export const transactionSize = 10;

/** A running, replicated cluster of one broker. It lacks the ways that its broker or client does not have. */
export interface Contender {
  /** The broker's processes, for their use of the processor. */
  readonly pids: readonly number[];
  /** With `spare`, the client avoids the node that leads the queue, since that is about to be killed. */
  openQueue?(name: string, spare?: boolean): Promise<Path & { readonly leaderPid: number }>;
  /** Each producer has a connection of its own. Sends go to the queues in turn, and each queue has a consumer. */
  openMany?(name: string, counts: { producers: number; queues: number }): Promise<Path>;
  /** A durable subscriber for each of the filters. Where a filter is a region, it takes only that one's messages. */
  openTopic?(name: string, filters: readonly (string | undefined)[]): Promise<Path>;
  /** A send is a transaction of several messages. */
  openTransactions?(name: string): Promise<Path>;
  /** A send goes through a replicated queue, and resolves with the reply. */
  openRequests?(name: string): Promise<Path>;
  /** Makes a queue for a client of the benchmark's own. Undefined for a protocol that the broker does not speak. */
  reach?(protocol: Protocol, name: string): Promise<Reach | undefined>;
  /** For a broker whose own client is in Java. */
  readonly ownJava?: JavaReach;
  /** `address` is what the scenario will leave behind, as Relais spells it. */
  reachByQpid?(address: string): Promise<JavaReach>;
}

export interface JavaReach {
  readonly client: "artemis" | "kafka" | "qpid";
  readonly url: string;
  remove?(): Promise<unknown>;
}

/** Spreads sends over the senders and the queues, so that no sender has more unconfirmed than its share. */
export function spreadOver<Sender>(
  senders: Sender[],
  queues: readonly string[],
  send: (sender: Sender, queue: string, body: Buffer) => Promise<unknown>,
): Path["send"] {
  const idle = [...senders];
  let count = 0;
  const nextQueue = (): string => queues[count++ % queues.length] as string;
  if (senders.length === 1) return (body) => send(senders[0] as Sender, nextQueue(), body);
  return (body) => {
    const sender = idle.pop() as Sender;
    return send(sender, nextQueue(), body).then(() => idle.push(sender));
  };
}

export function numbered(name: string, count: number): string[] {
  return Array.from({ length: count }, (_, index) => `${name}-${index}`);
}

export type Protocol = "amqp" | "stomp" | "websocket" | "rest" | "soap";

export interface Reach {
  readonly address: string;
  /** The queue, as the broker spells it in that protocol. */
  readonly destination: string;
  readonly login?: { readonly username: string; readonly password: string };
  remove(): Promise<unknown>;
}

/** A way from one producer to its consumers. */
export interface Path {
  /** Resolves when the broker has confirmed the message. */
  send(body: Buffer, region: string): Promise<unknown>;
  /** On a connection of its own. Each message is acknowledged. */
  consume(onBody: (body: Uint8Array) => void): Promise<unknown>;
  close(): Promise<unknown>;
}

export type StartContender = (directory: string) => Promise<Contender>;
