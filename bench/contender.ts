export const fanOutSubscribers = 100;
/** Each of these subscribers selects the messages of one region. */
export const regions = Array.from({ length: 10 }, (_, index) => `region${index}`);
export const transactionSize = 10;

/** A running three-replica cluster of one broker, reached through that broker's own Node.js client. */
export interface Contender {
  /** The broker's processes, for their use of the processor. */
  readonly pids: readonly number[];
  /** With `spare`, the client avoids the node that leads the queue, since that is about to be killed. */
  openQueue(name: string, spare?: boolean): Promise<Path & { readonly leaderPid: number }>;
  /** A durable subscriber for each of the filters. Where a filter is a region, it takes only that one's messages. */
  openTopic(name: string, filters: readonly (string | undefined)[]): Promise<Path>;
  /** A send is a transaction of several messages. Absent for a broker that has none. */
  openTransactions?(name: string): Promise<Path>;
  /** A send goes through a replicated queue, and resolves with the reply. */
  openRequests(name: string): Promise<Path>;
  /** Makes a queue for a client of the benchmark's own. Undefined for a protocol that the broker does not speak. */
  reach?(protocol: Protocol, name: string): Promise<Reach | undefined>;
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
