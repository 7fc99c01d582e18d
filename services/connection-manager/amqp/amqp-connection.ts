import { framingError } from "../../../lib/amqp/errors.js";
import type { Open, Performative } from "../../../lib/amqp/performatives.js";
import { illegalState, RelaisError } from "../../../lib/errors/relais-error.js";
import { MiB } from "../../../lib/message/limits.js";
import type { Line } from "../conversation/line.js";
import type { LocalConversation } from "../conversation/local-conversation.js";
import { AmqpSession } from "./amqp-session.js";
import { NumberPool } from "./number-pool.js";
import type { Outbox } from "./outbox.js";
import { Transactions } from "./transactions.js";

export const channelMax = 4095;
const linksMax = 16_384;
const partialBytesMax = 64 * MiB;

/** What the sessions of an open connection share. */
export class AmqpConnection {
  readonly conversation: LocalConversation;
  readonly transactions: Transactions;
  readonly clientId: string;
  readonly channels: NumberPool;
  /** Of messages whose last frame has yet to come. */
  partialBytes = 0;
  private links = 0;
  private readonly sessions = new Map<number, AmqpSession>();

  constructor(
    readonly line: Line,
    readonly outbox: Outbox,
    open: Open,
    /** The peer is Qpid JMS, of which more is known than AMQP promises. */
    readonly isJms: boolean,
  ) {
    this.conversation = line.conversation;
    this.transactions = new Transactions(line.conversation);
    this.clientId = open.containerId;
    this.channels = new NumberPool("channels", Math.min(open.channelMax ?? channelMax, channelMax));
  }

  get nowMs(): number {
    return this.line.gateway.host.clock.nowMs();
  }

  onFrame(channel: number, body: Performative, payload: Buffer): void {
    const session = this.sessions.get(channel);
    if (session !== undefined) {
      if (body.type === "end") this.sessions.delete(channel);
      session.onFrame(body, payload);
    } else if (channel > channelMax)
      throw framingError(`The channel ${channel} is over the channel-max, ${channelMax}.`);
    else if (body.type !== "begin") throw illegalState(`The channel ${channel} has no session for ${body.type}.`);
    else if (body.remoteChannel !== undefined)
      throw illegalState("A begin answers a session that the broker did not begin.");
    else this.sessions.set(channel, new AmqpSession(this, channel, body));
  }

  onClose(): void {
    for (const session of this.sessions.values()) session.stop();
  }

  countLinks(change: number): void {
    this.links += change;
    if (change > 0 && this.links > linksMax)
      throw new RelaisError("LIMIT_REACHED", `A connection may have at most ${linksMax} links.`);
  }

  countPartial(bytes: number): void {
    this.partialBytes += bytes;
    if (bytes > 0 && this.partialBytes > partialBytesMax)
      throw new RelaisError("LIMIT_REACHED", "A connection's unfinished messages may take at most 64 MiB.");
  }
}
