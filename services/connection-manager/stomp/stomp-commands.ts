import type { OpenTransaction } from "../../../client/conversation/open-transaction.js";
import type { QueuedMessage, Verdict } from "../../../client/message.js";
import { asRelaisError, illegalState, quote, RelaisError } from "../../../lib/errors/relais-error.js";
import { type Frame, malformed, type Version } from "../../../lib/stomp/frame-reader.js";
import { encodeFrame, type HeaderList } from "../../../lib/stomp/frame-writer.js";
import { fromMessage, toMessage } from "../../../lib/stomp/messages.js";
import type { Done } from "../../../lib/wire/request-table.js";
import type { Line } from "../conversation/line.js";
import { Destinations } from "./destinations.js";
import { durableNameOf, Subscription, type SubscriptionHome } from "./subscription.js";
import { type Unacked, UnackedMessages } from "./unacked.js";

const subscriptionsMax = 4096;

interface Begun {
  readonly transaction: OpenTransaction;
  readonly taken: Unacked[];
}

/** Carries out the frames of a client that is connected. */
export class StompCommands implements SubscriptionHome {
  readonly unacked = new UnackedMessages();
  private readonly destinations: Destinations;
  private readonly subscriptions = new Map<string, Subscription>();
  private readonly transactions = new Map<string, Begun>();
  /** Apps often unsubscribe before they acknowledge their last message. */
  private lastClosed: Subscription | undefined;

  constructor(
    readonly line: Line,
    private readonly version: Version,
  ) {
    this.destinations = new Destinations(line.conversation);
    this.unacked.hasOwnKeys = version === "1.2";
  }

  execute(frame: Frame, done: Done<void>): void {
    const { destinations } = this;
    try {
      const fresh = [frame.headers.get("destination"), frame.headers.get("reply-to")].find((name) =>
        destinations.isNew(name),
      );
      if (fresh !== undefined)
        this.inTurn(destinations.create(fresh), (error) => (error ? done(error) : this.execute(frame, done)));
      else this.dispatch(frame, done);
    } catch (error) {
      done(asRelaisError(error));
    }
  }

  writeMessage(message: QueuedMessage | undefined, headers: HeaderList): void {
    const body = message && fromMessage(message, this.destinations, headers);
    this.line.write(encodeFrame(this.version, "MESSAGE", headers, body));
  }

  private dispatch(frame: Frame, done: Done<void>): void {
    const { line, destinations } = this;
    switch (frame.command) {
      case "SEND": {
        const address = destinations.toAddress(required(frame, "destination"));
        const message = toMessage(frame, destinations, line.gateway.host.clock.nowMs());
        line.conversation.send(address, message, this.begunOf(frame)?.transaction, done);
        break;
      }
      case "ACK":
        this.settle(frame, "ack", done);
        break;
      case "NACK":
        this.settle(frame, frame.headers.get("requeue") === "false" ? "reject" : "nack", done);
        break;
      case "SUBSCRIBE":
        this.inTurn(this.subscribe(frame), done);
        break;
      case "UNSUBSCRIBE":
        this.inTurn(this.unsubscribe(frame), done);
        break;
      case "BEGIN": {
        const name = required(frame, "transaction");
        if (this.transactions.has(name)) throw illegalState(`The transaction ${quote(name)} has begun already.`);
        this.transactions.set(name, { transaction: line.conversation.begin(), taken: [] });
        done(undefined);
        break;
      }
      case "COMMIT":
      case "ABORT":
        this.inTurn(this.conclude(frame), done);
        break;
      default:
        throw malformed(`${quote(frame.command)} is not a command that a connected client can give.`);
    }
  }

  /** The next frame waits for it. */
  private inTurn(work: Promise<void>, done: Done<void>): void {
    this.line.hold(
      work.then(
        () => done(undefined),
        (error) => done(asRelaisError(error)),
      ),
    );
  }

  private idOf(frame: Frame): string {
    return frame.headers.get("id") ?? required(frame, this.version === "1.0" ? "destination" : "id");
  }

  private async subscribe(frame: Frame): Promise<void> {
    const [id, address] = [this.idOf(frame), this.destinations.toAddress(required(frame, "destination"))];
    if (this.subscriptions.has(id))
      throw illegalState(`This connection has a subscription with the id ${quote(id)} already.`);
    if (this.subscriptions.size >= subscriptionsMax)
      throw new RelaisError("LIMIT_REACHED", `A connection may have at most ${subscriptionsMax} subscriptions.`);
    const subscription = new Subscription(this, id, frame);
    this.replaceLastClosed(undefined);
    this.subscriptions.set(id, subscription);
    await subscription.start(address);
  }

  private async unsubscribe(frame: Frame): Promise<void> {
    const durableName = durableNameOf(frame);
    const id =
      durableName === undefined
        ? this.idOf(frame)
        : (frame.headers.get("id") ?? frame.headers.get("destination") ?? "");
    const subscription = this.subscriptions.get(id);
    if (subscription === undefined && durableName === undefined)
      throw new RelaisError("NOT_FOUND", `This connection has no subscription with the id ${quote(id)}.`);
    this.subscriptions.delete(id);
    this.replaceLastClosed(subscription);
    await subscription?.close();
    if (durableName !== undefined) await this.line.conversation.unsubscribe(durableName, false);
  }

  private replaceLastClosed(subscription: Subscription | undefined): void {
    if (this.lastClosed !== undefined) this.unacked.forget(this.lastClosed);
    this.lastClosed = subscription;
  }

  private settle(frame: Frame, verdict: Verdict, done: Done<void>): void {
    const { headers } = frame;
    const key =
      headers.get("id") ?? headers.get("message-id") ?? required(frame, this.version === "1.2" ? "id" : "message-id");
    const begun = this.begunOf(frame);
    const taken = this.unacked.take(key, headers.get("subscription"));
    const subscription = taken[0]?.subscription;
    // In the mode "client" a later ACK may have covered it.
    if (subscription === undefined && !Array.from(this.subscriptions.values()).some(({ isCumulative }) => isCumulative))
      throw new RelaisError("NOT_FOUND", `No message ${quote(key)} awaits an ${frame.command} on this connection.`);
    const settling = new Set<Promise<void> | undefined>();
    for (const each of taken) {
      begun?.taken.push(each);
      if (begun !== undefined) begun.transaction.settle(each.message, verdict);
      else settling.add(subscription?.feed?.settle(each.message, verdict));
    }
    subscription?.onRoom();
    if (!headers.has("receipt")) done(undefined);
    else void this.line.conversation.track(Promise.all(settling).then(() => done(undefined), done));
  }

  /** As in ActiveMQ, an abort leaves the messages with the client, which can acknowledge them again. */
  private async conclude(frame: Frame): Promise<void> {
    const name = required(frame, "transaction");
    const { transaction, taken } = this.begunOf(frame) as Begun;
    this.transactions.delete(name);
    if (frame.command === "COMMIT") return transaction.commit();
    this.unacked.putBack(taken.filter(({ subscription }) => this.subscriptions.get(subscription.id) === subscription));
    return transaction.rollback(false);
  }

  private begunOf({ headers }: Frame): Begun | undefined {
    const name = headers.get("transaction");
    if (name !== undefined && !this.transactions.has(name))
      throw illegalState(`The transaction ${quote(name)} has not begun.`);
    return name === undefined ? undefined : this.transactions.get(name);
  }
}

function required({ command, headers }: Frame, name: string): string {
  const value = headers.get(name);
  if (value === undefined) throw malformed(`${command} needs the header ${name}.`);
  return value;
}
