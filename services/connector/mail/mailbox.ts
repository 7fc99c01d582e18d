import { type FetchMessageObject, type FetchQueryObject, ImapFlow } from "imapflow";
import type { ImapSettings } from "../../../lib/connectors/mail-settings.js";
import { describe, quote } from "../../../lib/errors/relais-error.js";
import { bodyBytesMax, KiB, MiB } from "../../../lib/message/limits.js";
import type { Job } from "../job.js";
import { accessTo } from "../server-access.js";

const uidsPerSearch = 50_000;
const excerptBytes = 64 * KiB;
const strikesMax = 3;
const byUid = { uid: true };

export interface Fetched {
  readonly size: number;
  /** Only its beginning, unless it is whole. */
  readonly source: Buffer;
  readonly isWhole: boolean;
}

/** The mailbox that a connector takes mail from. The library answers most refusals with false, which here are errors. */
export class Mailbox {
  /** Mails that the server would not give out. They are tried again in each round. */
  readonly withheld = new Set<number>();
  private nextUid = 1;

  private constructor(
    private readonly client: ImapFlow,
    private readonly settings: ImapSettings,
    readonly path: string,
    readonly uidValidity: string,
    /** Undefined if the server keeps none. */
    private readonly keyword: string | undefined,
    /** Dovecot refuses a mail that it cannot read by ending the connection. */
    private readonly strikes: Map<string, number>,
  ) {}

  static async open(job: Job<ImapSettings>, onArrival: () => void): Promise<Mailbox> {
    const { settings } = job;
    const { mailbox = "INBOX", afterwards = "mark", moveTo, keyword = `relais-${job.definition.name}` } = settings;
    const { host, port, security, tls, password: pass, timeoutMs } = await accessTo(job, settings);
    const client = new ImapFlow({
      ...{ host, port, tls, servername: tls.servername, auth: { user: settings.user, pass } },
      ...{ secure: security === "implicit", doSTARTTLS: security === "upgrade", logger: false, autoIdleDelay: 50 },
      ...{ connectionTimeout: timeoutMs, greetingTimeout: timeoutMs, socketTimeout: timeoutMs },
      ...{ maxLineLength: 4 * MiB, maxLiteralSize: bodyBytesMax + MiB, maxResponseSize: 2 * bodyBytesMax },
    });
    job.atEnd(() => client.close());
    client.on("error", (error) => job.fail(error)).on("exists", onArrival);
    await client.connect().catch(explain);
    client.on("close", () => job.fail(new Error("The mail server has closed the connection.")));
    const { path, uidValidity, readOnly, permanentFlags } = await client.mailboxOpen(mailbox).catch(explain);
    const canMark = permanentFlags === undefined || permanentFlags.has("\\*") || permanentFlags.has(keyword);
    const has = (name: string): boolean => client.capabilities.has(name) || client.enabled.has("IMAP4REV2");
    if (readOnly) throw new Error(`The mailbox ${quote(path)} is read-only.`);
    if (afterwards === "mark" && !canMark) throw new Error("The server keeps no keywords. Set afterwards to move.");
    if (afterwards !== "mark" && !has("UIDPLUS") && !(afterwards === "move" && has("MOVE")))
      throw new Error("The server lacks UIDPLUS, so removing one mail could remove others. Set afterwards to mark.");
    if (moveTo !== undefined && !(await client.status(moveTo, { messages: true }).catch(() => false)))
      await client.mailboxCreate(moveTo).catch(explain);
    return new Mailbox(client, settings, path, String(uidValidity), canMark ? keyword : undefined, job.strikes);
  }

  /** The unmarked mails that it has not given before, oldest first. */
  async *news(): AsyncGenerator<number> {
    await this.client.noop();
    yield* Array.from(this.withheld).sort((one, other) => this.strikesOf(one) - this.strikesOf(other));
    if (!this.client.mailbox || this.client.mailbox.exists === 0) return;
    const [last = 0] = await this.search({ seq: "*" });
    if (this.nextUid === 1) [this.nextUid = 1] = await this.search({ seq: "1" });
    while (this.nextUid <= last) {
      const end = Math.min(this.nextUid + uidsPerSearch, last);
      const uids = await this.search({
        uid: `${this.nextUid}:${end}`,
        ...(this.keyword && { unKeyword: this.keyword }),
      });
      for (const uid of uids) {
        if (this.strikesOf(uid) < strikesMax) yield uid;
        else this.withheld.add(uid);
      }
      this.nextUid = end + 1;
    }
  }

  /** It stays unread. Undefined if it has gone or is withheld. */
  async fetch(uid: number, bytesMax: number): Promise<Fetched | undefined> {
    this.withheld.delete(uid);
    this.strikes.set(this.keyOf(uid), this.strikesOf(uid) + 1);
    const { size = 0 } = await this.ask(uid, { size: true });
    // Some servers only estimate the size.
    const maxLength = size > bytesMax ? excerptBytes : bytesMax + 1;
    const { source } = await this.ask(uid, { source: { start: 0, maxLength } });
    if (!source?.length && (await this.search({ uid: String(uid) })).length > 0) this.withheld.add(uid);
    this.strikes.delete(this.keyOf(uid));
    if (!source?.length) return undefined;
    const isWhole = Math.max(size, source.length) <= bytesMax;
    return { size, isWhole, source: isWhole ? source : source.subarray(0, excerptBytes) };
  }

  /** A mail that has not become a message is never deleted. */
  async finish(uid: number, isDelivered: boolean): Promise<void> {
    const { client, keyword, settings } = this;
    const range = String(uid);
    const isDone =
      settings.moveTo !== undefined
        ? await client.messageMove(range, settings.moveTo, byUid)
        : settings.afterwards === "delete" && isDelivered
          ? await client.messageDelete(range, byUid)
          : keyword === undefined || (await client.messageFlagsAdd(range, [keyword], byUid));
    if (!isDone) throw new Error(`The server would not ${settings.afterwards ?? "mark"} the mail with the UID ${uid}.`);
  }

  private keyOf(uid: number): string {
    return `${this.path} ${this.uidValidity} ${uid}`;
  }

  private strikesOf(uid: number): number {
    return this.strikes.get(this.keyOf(uid)) ?? 0;
  }

  private async ask(uid: number, query: FetchQueryObject): Promise<Partial<FetchMessageObject>> {
    const unlessRefused = (error: { responseStatus?: string }): false | Promise<never> =>
      error.responseStatus === "NO" ? false : Promise.reject(error);
    return (await this.client.fetchOne(String(uid), query, byUid).catch(unlessRefused)) || {};
  }

  private async search(query: Parameters<ImapFlow["search"]>[0]): Promise<number[]> {
    const uids = await this.client.search(query, byUid);
    if (!Array.isArray(uids)) throw new Error("The mailbox cannot be searched.");
    return uids.sort((one, other) => one - other);
  }
}

/** The library's message for every refusal is "Command failed". */
function explain(error: Error & { responseText?: string }): never {
  throw new Error(error.responseText ? `The mail server has answered: ${error.responseText}` : describe(error));
}
