import type { PreparedBranch } from "../gen/relais/v1/admin.js";
import { illegalState, quote, RelaisError } from "../lib/errors/relais-error.js";
import { aBoolean, aKey, checkSettings, checkValue } from "../lib/errors/settings.js";
import type { Hub } from "./hub.js";
import type { Transaction } from "./transaction.js";

/** What a transaction manager calls. A prepared branch can be ended through any connection. */
export class Xa {
  readonly #hub: Hub;

  /** @internal */
  constructor(hub: Hub) {
    this.#hub = hub;
  }

  /** Afterwards the branch can be committed whatever happens, and waits for that without limit. */
  async prepare(xid: string): Promise<void> {
    await this.#takeEnded(xid).commit(xid);
  }

  /** With `onePhase`, for a branch of this connection that is not prepared. Otherwise it may be repeated. */
  async commit(xid: string, options: { onePhase?: boolean } = {}): Promise<void> {
    checkSettings("commit", options, { onePhase: aBoolean });
    if (options.onePhase) await this.#takeEnded(xid).commit();
    else if (this.#hub.branches.has(xid))
      throw illegalState(`The branch ${quote(xid)} is not prepared. Prepare it, or set onePhase.`);
    else await this.#resolve(xid, true);
  }

  async rollback(xid: string): Promise<void> {
    await (this.#hub.branches.has(xid) ? this.#takeEnded(xid).rollback() : this.#resolve(xid, false));
  }

  /** The prepared branches of the whole cluster, oldest first. */
  async recover(): Promise<PreparedBranch[]> {
    return (await this.#hub.channel.call({ $case: "listPrepared", value: {} }, "listPrepared")).branches;
  }

  async #resolve(xid: string, commit: boolean): Promise<void> {
    checkValue("An xid", xid, aKey);
    await this.#hub.channel.tell({ $case: "resolve", value: { xid, commit } });
  }

  #takeEnded(xid: string): Transaction {
    checkValue("An xid", xid, aKey);
    const branch = this.#hub.branches.get(xid);
    if (branch === undefined) throw new RelaisError("NOT_FOUND", `This connection has no open branch ${quote(xid)}.`);
    if (branch.active) throw illegalState(`A session is still working for the branch ${quote(xid)}. End that first.`);
    this.#hub.branches.delete(xid);
    return branch.transaction;
  }
}
