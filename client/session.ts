import { illegalState } from "../lib/errors/relais-error.js";
import { checkSettings, type Rules } from "../lib/errors/settings.js";
import type { Receipt } from "./batch.js";
import type { ConsumeOptions } from "./consume-options.js";
import { Consumer } from "./consumer.js";
import { closedError, type Hub } from "./hub.js";
import type { SendOptions } from "./producer.js";
import { AutoScope, ClientScope, SessionScope } from "./session-scopes.js";
import { LocalScope, XaScope } from "./transacted-scopes.js";

export type SessionMode = "auto" | "client" | "dups-ok" | "transacted" | "xa";

export interface SessionOptions {
  /** "auto" by default. */
  mode?: SessionMode;
}

const scopes: Record<SessionMode, typeof SessionScope> = {
  auto: AutoScope,
  client: ClientScope,
  "dups-ok": SessionScope,
  transacted: LocalScope,
  xa: XaScope,
};
const rules: Rules<SessionOptions> = {
  mode: {
    expected: `one of ${Object.keys(scopes).join(", ")}`,
    accepts: (value) => Object.hasOwn(scopes, value as string),
  },
};

/** Sends and consumes in one of JMS's modes of acknowledgement. Its handlers run one at a time. */
export class Session {
  readonly mode: SessionMode;
  readonly #scope: SessionScope;
  readonly #onClosed: () => void;
  #closing: Promise<void> | undefined;
  /** Set once the handlers have ended, since they may still send and commit until then. */
  #closed = false;

  /** @internal */
  constructor(hub: Hub, options: SessionOptions, onClosed: () => void) {
    checkSettings("session", options, rules);
    this.mode = options.mode ?? "auto";
    this.#scope = new scopes[this.mode](hub);
    this.#onClosed = onClosed;
  }

  /** As the connection's. In a transaction it need not be awaited, since a failure makes the commit fail too. */
  send(address: string, body: unknown, options?: SendOptions): Promise<Receipt> {
    return this.#closed ? Promise.reject(closedError("session")) : this.#scope.send(address, body, options);
  }

  async consume(address: string, options: ConsumeOptions = {}): Promise<Consumer> {
    if (this.#closing !== undefined) throw closedError("session");
    this.#scope.hub.checkOpen();
    return Consumer.open(this.#scope, address, options);
  }

  /** In "client" mode, acknowledges all that the session has received. In any other it does nothing. */
  async acknowledge(): Promise<void> {
    await this.#open(SessionScope).acknowledge();
  }

  /** Has all that is not acknowledged delivered again, in order and flagged. That is not a failed attempt. */
  async recover(): Promise<void> {
    await this.#open(SessionScope).recover();
  }

  /**
   * Makes all sends and receives since the last commit or rollback take effect together. If it rejects with
   * TRANSACTION_ROLLED_BACK none has, and the received messages will come again.
   */
  async commit(): Promise<void> {
    await this.#open(LocalScope).commit();
  }

  /** Discards the sends. The received messages come again, and each has a failed attempt. */
  async rollback(): Promise<void> {
    await this.#open(LocalScope).rollback();
  }

  /** In "xa" mode, begins to work for a branch, or goes on with one that this session has ended. */
  start(xid: string): void {
    this.#open(XaScope).start(xid);
  }

  /** In "xa" mode, stops working for the branch, which `connection.xa` can then prepare. */
  end(): void {
    this.#open(XaScope).end();
  }

  /** Closes its consumers, and rolls back or gives back what is open. From a handler it follows that handler. */
  async close(): Promise<void> {
    const closed = this.closed();
    if (!Array.from(this.#scope.consumers).some(({ handlers }) => handlers?.isCaller)) await closed;
  }

  /** @internal */
  closed(): Promise<void> {
    this.#closing ??= this.#close();
    return this.#closing;
  }

  async #close(): Promise<void> {
    const consumers = Array.from(this.#scope.consumers);
    for (const { attachment } of consumers) attachment.end();
    await Promise.all(consumers.map(({ handlers }) => handlers?.idle()));
    this.#closed = true;
    // If the broker cannot be told, it does the same when it loses the connection.
    await this.#scope.abandon().catch(() => {});
    await Promise.all(consumers.map((consumer) => consumer.closed()));
    this.#onClosed();
  }

  #open<Kind extends SessionScope>(kind: abstract new (hub: Hub) => Kind): Kind {
    if (this.#closed) throw closedError("session");
    if (this.#scope instanceof kind) return this.#scope;
    throw illegalState(`A session in "${this.mode}" mode cannot do this.`);
  }
}
