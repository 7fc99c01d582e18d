import { Channel } from "../../../client/channel.js";
import { Conversation, type ConversationPeer } from "../../../client/conversation/conversation.js";
import type { Feed } from "../../../client/conversation/feed.js";
import type { StreamHandlers } from "../../../client/transport.js";
import type { RelaisError } from "../../../lib/errors/relais-error.js";
import type { Clock } from "../../../lib/host/clock.js";
import { isTemporary, parseAddress, rootOf } from "../../../lib/message/address.js";
import { heartbeatMsMax, MiB, timeoutMsDefault } from "../../../lib/message/limits.js";
import type { Pass } from "../access/pass.js";
import type { Gateway } from "../gateway.js";
import type { SessionPeer } from "../outlet.js";
import { Session } from "../session.js";

/** Translating a message leaves it in memory several times over, in buffers that have grown by doubling. */
const copiesOfLarge = 4;

export interface Introduction {
  readonly protocol: string;
  readonly clientId?: string;
  /** The client id only names subscriptions, and other connections may have it too. */
  readonly sharesClientId?: boolean;
  readonly blameless?: boolean;
}

/** The client library on a session in this process. It holds the lanes, and rides out a shard's failover on its peer's behalf. */
export class LocalConversation extends Conversation {
  private readonly session: Session;

  constructor(
    private readonly gateway: Gateway,
    pass: Pass,
    { protocol, clientId = "", ...terms }: Introduction,
    peer: ConversationPeer,
  ) {
    let session!: Session;
    let holding: NonNullable<SessionPeer["holding"]>;
    const onEnd = (cause: RelaisError): void => {
      peer.onEnded(cause);
      channel.close(cause);
    };
    const channel = new Channel({
      ...{ ...terms, clientId, connectionId: "", zone: "" },
      servers: [gateway.name],
      timeoutMs: timeoutMsDefault,
      heartbeatMs: heartbeatMsMax,
      clock: onSharedTicks(gateway),
      dial(_, handlers) {
        session = new Session(
          gateway,
          { ...asSessionPeer(protocol, handlers, onEnd), holding: (...which) => holding(...which) },
          pass,
        );
        return { write: (request) => session.receive(request), close: () => session.onBroken() };
      },
    });
    super(channel, peer);
    this.session = session;
    holding = (consumerId, queue) => (this.scope.hub.consumers.get(consumerId) as Feed | undefined)?.holding(queue);
  }

  /** As `relais connections` shows it. */
  get id(): string {
    return this.session.status.id;
  }

  override get isBusy(): boolean {
    return super.isBusy || this.gateway.isCrowdedBy(this.pendingBytes);
  }

  isMadeOnUse(address: string): boolean {
    return this.gateway.catalog.autoCreates && address.startsWith("queue:") && !isTemporary(address);
  }

  /** False if that cannot be told here, as for a subscription's own address. */
  hasNoDeadline(address: string): boolean {
    const record = this.gateway.catalog.live(rootOf(parseAddress(address, true)));
    return record !== undefined && ![record.main, record.deadLetters].some((setup) => setup?.settings?.ackDeadlineMs);
  }

  /** Answers what the session has taken, and ends with this cause. No message is blamed. */
  finish(cause: RelaisError): void {
    this.session.finish(cause);
  }

  /** A send takes its memory while it still waits for a route or a lane, before the session has it. */
  protected override count(bytes: number): void {
    this.gateway.intakeBytes += Math.abs(bytes) > MiB ? copiesOfLarge * bytes : bytes;
    super.count(bytes);
  }
}

function asSessionPeer(protocol: string, handlers: StreamHandlers, onEnd: (cause: RelaisError) => void): SessionPeer {
  return {
    protocol,
    isLocal: true,
    write({ events }, flushed) {
      handlers.onBytes();
      // There is nowhere else to go, and `end` follows with the cause.
      handlers.onResponse({ events: events.filter(({ kind }) => kind?.$case !== "goAway") });
      flushed();
    },
    // The lanes bound what reaches the session.
    setReading() {},
    end: (cause) => cause && onEnd(cause),
  };
}

/** Thousands of connections need no timer each. */
function onSharedTicks({ host, tickers }: Gateway): Clock {
  return {
    ...host.clock,
    every(_, action) {
      tickers.add(action);
      return { cancel: () => tickers.delete(action) };
    },
  };
}
