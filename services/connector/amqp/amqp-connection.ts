import { once } from "node:events";
import rhea, { type AmqpError, type Connection, type ConnectionOptions, type EventContext, type Session } from "rhea";
import { isTopic, nameOf } from "../../../lib/amqp/addresses.js";
import type { BrokerSettings } from "../../../lib/connectors/bridge-settings.js";
import { refusal, timeoutOf, Unwilling } from "../bridge/far-side.js";
import { FarSocket } from "../bridge/far-socket.js";
import type { Job } from "../job.js";

const unwillingConditions =
  /^amqp:(resource-|unauthorized-access|not-found|precondition-failed|connection:(forced|redirect)|link:(redirect|stolen))/;

export interface AmqpConnection {
  readonly far: FarSocket;
  readonly connection: Connection;
  readonly session: Session;
  /** The source or target that `remote` is there. */
  readonly terminus: { address: string; capabilities: string[] };
}

export function errorOf({ condition = "", description = "" }: AmqpError = {}): Error {
  const text = `${description} (${condition || "no condition"})`.trim();
  return unwillingConditions.test(condition) ? new Unwilling(`The far side says: ${text}`) : refusal(text);
}

export async function connectAmqp(job: Job<BrokerSettings>, containerId: string): Promise<AmqpConnection> {
  const { url, remote, virtualHost = new URL(url).hostname } = job.settings;
  const mechanisms = await mechanismsOf(job);
  const far = await FarSocket.dial(job, { plain: 5672, secure: 5671 });
  const container = rhea.create_container({ id: containerId });
  container.on("error", (error) => far.break(error)).on("protocol_error", (error) => far.break(error));
  container.on("disconnected", () => far.socket.destroy());
  for (const end of ["connection", "session", "sender", "receiver"] as const)
    container.on(`${end}_close`, (context: EventContext) =>
      far.break(errorOf((context.error ?? context[end]?.error) as AmqpError | undefined)),
    );
  const connection = container.connect({
    ...{ hostname: virtualHost, sasl_init_hostname: virtualHost, sasl_mechanisms: mechanisms, reconnect: false },
    idle_time_out: Math.ceil(timeoutOf(job) / 2),
    connect(_port: number, _host: string, _options: unknown, onConnected: () => void) {
      process.nextTick(onConnected);
      return far.socket;
    },
  } as unknown as ConnectionOptions);
  // The socket's own watch knows that silence is no fault while it is not being read.
  connection.idle = (): void => {};
  await far.unlessBroken(once(connection, "connection_open"));
  const session = connection.create_session();
  session.begin();
  // ActiveMQ tells a topic by the prefix that it announces, and others by the capability.
  const kind = isTopic(remote) ? "topic" : "queue";
  const address = (connection.properties?.[`${kind}-prefix`] ?? "") + nameOf(remote);
  return { far, connection, session, terminus: { address, capabilities: [kind] } };
}

async function mechanismsOf(job: Job<BrokerSettings>): Promise<object> {
  const { user, password, tls } = job.settings;
  const answering = (text: string): object => ({
    start: (done: (error: undefined, response: Buffer) => void) => done(undefined, Buffer.from(text)),
  });
  if (user !== undefined) return { PLAIN: answering(`\0${user}\0${await job.secret(password)}`) };
  return tls?.cert ? { EXTERNAL: answering("") } : { ANONYMOUS: answering("") };
}

interface RawSession {
  on_transfer(frame: { performative: { message_format: number } }): void;
}

/** rhea loses types when it decodes a message, but leaves one of an unknown format as bytes. */
export function receiveAsBytes({ session, connection }: AmqpConnection, afterTransfer: () => void): void {
  const raw = session as unknown as RawSession;
  const onTransfer = raw.on_transfer.bind(raw);
  raw.on_transfer = (frame): void => {
    frame.performative.message_format = 1;
    onTransfer(frame);
    afterTransfer();
    // Otherwise the session's window would not be opened again within a long message.
    connection._register();
  };
}
