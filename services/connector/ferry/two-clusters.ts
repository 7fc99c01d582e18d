import type { Conversation } from "../../../client/conversation/conversation.js";
import type { OpenTransaction } from "../../../client/conversation/open-transaction.js";
import type { RelaisError } from "../../../lib/errors/relais-error.js";

type Side = "source" | "target";

/**
 * Commits over two clusters, with no log of its own: the source prepares, the target prepares, the source commits, the
 * target commits. The source's branch so holds the decision, which the first owner to reach it makes for all.
 */
export class TwoClusters {
  private serial = 0;

  constructor(
    private readonly sides: Record<Side, Conversation>,
    /** All owners of the bridge have the same, and each run has an id of its own. */
    private readonly prefix: string,
    private readonly runId: string,
  ) {}

  async commit(taking: OpenTransaction, giving: OpenTransaction): Promise<void> {
    const name = `${this.prefix}${this.runId}.${++this.serial}`;
    await taking.prepare(`${name}/source`);
    await giving.prepare(`${name}/target`).catch(async (error: RelaisError) => {
      // The next run would do it too, but there may be none. If the target may be prepared, the source must stay so:
      // its rollback would be forgotten during a long outage, and then pass for a commit.
      if (error.outcome === "refused") await this.resolve("source", name, false);
      throw error;
    });
    if (!(await this.conclude(name))) throw new Error("Another owner of the bridge has rolled its transaction back.");
  }

  /** Ends what other runs have left prepared. */
  async recover(): Promise<void> {
    const [taken, given] = [await this.prepared("source"), await this.prepared("target")];
    for (const name of given) await this.conclude(name);
    for (const name of taken.filter((each) => !given.includes(each)))
      await this.resolve("source", name, false).catch(unless("ILLEGAL_STATE", "NOT_FOUND"));
  }

  /** For one whose target is prepared. A source that has forgotten its branch is taken to have committed it, which loses nothing. */
  private async conclude(name: string): Promise<boolean> {
    let isCommitted = true;
    await this.resolve("source", name, true).catch((error: RelaisError) => {
      unless("TRANSACTION_ROLLED_BACK", "NOT_FOUND")(error);
      isCommitted = error.code === "NOT_FOUND";
    });
    await this.resolve("target", name, isCommitted);
    return isCommitted;
  }

  private resolve(side: Side, name: string, commit: boolean): Promise<void> {
    return this.sides[side].channel.tell({
      $case: "resolve",
      value: { xid: `${name}/${side}`, commit, blameless: true },
    });
  }

  private async prepared(side: Side): Promise<string[]> {
    const { branches } = await this.sides[side].channel.call({ $case: "listPrepared", value: {} }, "listPrepared");
    return branches
      .filter(
        ({ xid }) =>
          xid.startsWith(this.prefix) && !xid.startsWith(this.prefix + this.runId) && xid.endsWith(`/${side}`),
      )
      .map(({ xid }) => xid.slice(0, xid.lastIndexOf("/")));
  }
}

function unless(...codes: RelaisError["code"][]): (error: RelaisError) => void {
  return (error) => {
    if (!codes.includes(error.code)) throw error;
  };
}
