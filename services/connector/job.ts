import { once, setMaxListeners } from "node:events";
import { join, resolve, sep } from "node:path";
import type { Conversation, ConversationPeer } from "../../client/conversation/conversation.js";
import type { ConnectorCounts } from "../../gen/relais/v1/operations.js";
import { readSecret } from "../../lib/config/secrets.js";
import type { ConnectorDefinition } from "../../lib/connectors/definition.js";
import type { Secret, TlsSettings } from "../../lib/connectors/settings.js";
import type { ClusterView } from "../../lib/coordination/cluster-view.js";
import { quote, RelaisError } from "../../lib/errors/relais-error.js";
import type { Clock } from "../../lib/host/clock.js";
import type { Host } from "../../lib/host/host.js";

const leaveMsMax = 2000;

/** What a worker has of its cluster. */
export interface Home {
  readonly host: Host;
  readonly view: ClusterView;
  /** If set, no file outside it is read. */
  readonly secretsFolder: string | undefined;
  readonly needsLogin: () => boolean;
  /** With all rights. */
  converse(peer: ConversationPeer): Conversation;
}

/**
 * Does a connector's work until `job.stopping` is aborted, finishes what is in progress, and returns.
 * If it throws, it is run again after a wait.
 */
export type Run<Settings> = (job: Job<Settings>) => Promise<void>;

export interface ClientTls {
  ca?: string;
  cert?: string;
  key?: string;
  servername?: string;
}

/** One run of a connector, from connecting until it stops or fails. */
export class Job<Settings = object> implements ConversationPeer {
  readonly conversation: Conversation;
  readonly settings: Settings;
  readonly clock: Clock;
  readonly isWritable = true;
  /** Take no more work. */
  readonly stopping: AbortSignal;
  readonly whenStopping: Promise<void>;
  /** The time to finish is up, or the run is over. */
  readonly aborted: AbortSignal;
  /** Messages that it is working on. */
  inProgress = 0;
  /** What it is waiting for, although it is connected. */
  hindrance = "";
  isConnected = false;
  hasProgressed = false;
  failure: unknown;
  private readonly controllers = { stopping: new AbortController(), aborted: new AbortController() };
  private readonly cleanUps: (() => unknown)[] = [];

  constructor(
    readonly home: Home,
    readonly definition: ConnectorDefinition<Settings>,
    private readonly counts: ConnectorCounts,
    /** How many runs have ended over a thing on the far side. The next run gets it. */
    readonly strikes = new Map<string, number>(),
  ) {
    this.settings = definition.settings;
    this.clock = home.host.clock;
    [this.stopping, this.aborted] = [this.controllers.stopping.signal, this.controllers.aborted.signal];
    this.whenStopping = once(this.stopping, "abort").then(() => {});
    // Each call in progress listens.
    setMaxListeners(0, this.stopping, this.aborted);
    this.conversation = home.converse(this);
  }

  /** Call it once the far side has been reached. */
  connected(): void {
    this.isConnected = true;
  }

  count(outcome: keyof ConnectorCounts, messages = 1): void {
    this.counts[outcome] += messages;
    this.hasProgressed = true;
  }

  /** For a failure outside the run's own flow, such as a connection that breaks. */
  fail(error: unknown): void {
    if (!this.stopping.aborted) this.failure = error;
    this.stop();
  }

  stop(): void {
    this.controllers.stopping.abort();
  }

  /** The action must close for good and at once. They run in reverse order, and their failures are ignored. */
  atEnd(action: () => unknown): void {
    if (this.aborted.aborted)
      void Promise.resolve()
        .then(action)
        .catch(() => {});
    else this.cleanUps.push(action);
  }

  /** Ends early when the job is stopping. */
  sleep(ms: number): Promise<void> {
    return new Promise((resolve) => {
      if (this.stopping.aborted) return resolve();
      const wake = (): void => {
        timer.cancel();
        this.stopping.removeEventListener("abort", wake);
        resolve();
      };
      const timer = this.clock.after(ms, wake);
      this.stopping.addEventListener("abort", wake);
    });
  }

  /** It is read anew by each run. */
  async secret(reference: Secret | undefined): Promise<string | undefined> {
    if (reference === undefined) return undefined;
    const { secretsFolder } = this.home;
    if (
      "file" in reference &&
      secretsFolder !== undefined &&
      !resolve(reference.file).startsWith(join(resolve(secretsFolder), sep))
    )
      throw new Error(`${reference.file} is not in ${secretsFolder}, the only folder from which secrets are read.`);
    const value = "env" in reference ? process.env[reference.env] : await readSecret(resolve(reference.file));
    if (value) return value;
    throw new Error(
      "env" in reference ? `The variable ${quote(reference.env)} is not set.` : `${reference.file} is empty.`,
    );
  }

  async tls({ ca, cert, key, servername }: TlsSettings = {}): Promise<ClientTls> {
    const all = { ca: await this.secret(ca), cert: await this.secret(cert), key: await this.secret(key), servername };
    return Object.fromEntries(Object.entries(all).filter(([, value]) => value !== undefined));
  }

  async end(): Promise<void> {
    this.stop();
    this.controllers.aborted.abort();
    for (const action of this.cleanUps.reverse())
      await Promise.resolve()
        .then(action)
        .catch(() => {});
    await this.leave(this.conversation);
  }

  /** A shard or a far side that is away finds out by itself. */
  async leave(conversation: Conversation): Promise<void> {
    const close = (): void => conversation.channel.close(new RelaisError("CLOSED", "The connector has stopped."));
    const timer = this.clock.after(leaveMsMax, close);
    await conversation.leave(true);
    timer.cancel();
  }

  regulate(): void {}

  onEnded(cause: RelaisError): void {
    this.fail(cause);
  }
}
