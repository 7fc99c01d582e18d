import type { Feed, FeedOptions, Sink } from "../../../client/conversation/feed.js";
import type { QueuedMessage, ReceivedMessage } from "../../../client/message.js";
import { quote, RelaisError } from "../../../lib/errors/relais-error.js";
import { anInteger, checkValue } from "../../../lib/errors/settings.js";
import { prefetchMax } from "../../../lib/message/limits.js";
import type { Frame } from "../../../lib/stomp/frame-reader.js";
import type { HeaderList } from "../../../lib/stomp/frame-writer.js";
import type { Line } from "../conversation/line.js";
import type { Unacked, UnackedMessages } from "./unacked.js";

const modes = ["auto", "client", "client-individual"];
const prefetchDefault = 1000;

export interface SubscriptionHome {
  readonly line: Line;
  readonly unacked: UnackedMessages;
  writeMessage(message: QueuedMessage | undefined, headers: HeaderList): void;
}

/** The first of these headers that the frame has. Brokers differ in their names, and ActiveMQ's had a typo for years. */
function anyOf({ headers }: Frame, ...names: string[]): string | undefined {
  return names.map((name) => headers.get(name)).find((value) => value !== undefined);
}

export function durableNameOf(frame: Frame): string | undefined {
  return anyOf(
    frame,
    "activemq.subscriptionName",
    "activemq.subcriptionName",
    "durable-subscription-name",
    "durable-subscriber-name",
  );
}

/** What one SUBSCRIBE has started. */
export class Subscription implements Sink {
  /** In the order of their delivery. */
  held = new Set<Unacked>();
  feed: Feed | undefined;
  readonly isCumulative: boolean;
  private readonly mode: string;
  private readonly prefetch: number;
  private isClosed = false;

  constructor(
    private readonly home: SubscriptionHome,
    readonly id: string,
    private readonly frame: Frame,
  ) {
    this.mode = frame.headers.get("ack") ?? "auto";
    if (!modes.includes(this.mode))
      throw new RelaisError("INVALID_ARGUMENT", `ack must be one of ${modes.join(", ")}, and not ${quote(this.mode)}.`);
    this.isCumulative = this.mode === "client";
    this.prefetch = Number(anyOf(frame, "activemq.prefetchSize", "prefetch-count") ?? prefetchDefault);
    checkValue("activemq.prefetchSize", this.prefetch, anInteger(1, prefetchMax));
  }

  async start(address: string): Promise<void> {
    const { frame, prefetch } = this;
    const isSet = (...names: string[]): boolean => anyOf(frame, ...names)?.toLowerCase() === "true";
    const [selector = "", durableName] = [frame.headers.get("selector"), durableNameOf(frame)];
    if (isSet("browser")) {
      this.browse(address, selector).catch((error) => this.onEnded(error));
      return;
    }
    const sharedName = frame.headers.get("shared-subscription-name");
    const options: FeedOptions = {
      ...{ selector, prefetch, pulling: this.isCumulative },
      subscription: sharedName ?? durableName,
      durable: durableName !== undefined,
      shared: sharedName !== undefined,
      noLocal: isSet("activemq.noLocal", "no-local"),
      exclusive: isSet("activemq.exclusive"),
    };
    this.feed = await this.home.line.conversation.consume(address, options, this);
    this.onRoom();
  }

  onMessage(message: ReceivedMessage): void {
    const ack = this.mode === "auto" ? undefined : this.home.unacked.add(this, message);
    this.home.writeMessage(message, [
      ["subscription", this.id],
      ["ack", ack],
    ]);
    if (ack === undefined) void this.feed?.settle(message, "ack");
  }

  /** Messages that a transaction has acknowledged make room at once, or a large one could never be filled. */
  onRoom(): void {
    if (this.isCumulative) this.feed?.pull(Math.max(this.prefetch - this.held.size, 0));
  }

  onEnded(cause: RelaisError): void {
    if (!this.isClosed) this.home.line.refuse(cause);
  }

  async close(): Promise<void> {
    this.isClosed = true;
    await this.feed?.closed();
  }

  private async browse(address: string, selector: string): Promise<void> {
    const { home, id } = this;
    for await (const message of home.line.conversation.browse(address, selector)) {
      if (!(await home.line.whenWritable()) || this.isClosed) return;
      home.writeMessage(message, [["subscription", id]]);
    }
    home.writeMessage(undefined, [
      ["subscription", id],
      ["destination", this.frame.headers.get("destination")],
      ["message-id", "browser-end"],
      ["browser", "end"],
    ]);
  }
}
