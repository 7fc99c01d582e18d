import type { Consume } from "../gen/relais/v1/broker.js";
import { RelaisError } from "../lib/errors/relais-error.js";
import {
  aBoolean,
  aFunction,
  aKey,
  anInteger,
  aText,
  checkSettings,
  type Rules,
  timerMsMax,
} from "../lib/errors/settings.js";
import { formatAddress, parseAddress } from "../lib/message/address.js";
import { prefetchDefault, prefetchMax, windowBytesDefault } from "../lib/message/limits.js";
import type { ErrorHandler, MessageHandler } from "./handlers.js";

export interface ConsumeOptions {
  /** A JMS message selector, such as "region = 'eu' AND total > 100". */
  selector?: string;
  /**
   * The most messages that the consumer holds unacknowledged, 4,000 by default. Use 1 to share slow work evenly.
   * In a "client", "transacted" or "xa" session it counts only those that the app has not taken yet.
   */
  prefetch?: number;
  /** For a topic: the name of a subscription that is durable, shared or both. */
  subscription?: string;
  /** The subscription keeps messages while it has no consumer. */
  durable?: boolean;
  /** Several consumers share the subscription's messages. */
  shared?: boolean;
  /** For a topic: leaves out what this connection sends or, if durable, what any with its client id does. */
  noLocal?: boolean;
  /** While there are such consumers, the first of them gets all messages. */
  exclusive?: boolean;
  /** The oldest unacknowledged message is taken back once it has been the oldest for this long. */
  ackDeadlineMs?: number;
  /** Gets each message. It is acknowledged when the handler returns, and given back if it throws. */
  onMessage?: MessageHandler;
  /** How many calls of `onMessage` may run at once, 1 by default. A session runs one at a time. */
  concurrency?: number;
  /** Gets what `onMessage` throws, and the error that ends the consumer. By default they are process warnings. */
  onError?: ErrorHandler;
}

const rules: Rules<ConsumeOptions> = {
  selector: aText,
  prefetch: anInteger(1, prefetchMax),
  subscription: aKey,
  durable: aBoolean,
  shared: aBoolean,
  noLocal: aBoolean,
  exclusive: aBoolean,
  ackDeadlineMs: anInteger(1, timerMsMax),
  onMessage: aFunction,
  concurrency: anInteger(1, 10_000),
  onError: aFunction,
};

/** @internal */
export function toConsume(consumerId: number, address: string, options: ConsumeOptions, batching: boolean): Consume {
  checkSettings("consume", options, rules);
  const { subscription: name, durable = false, shared = false, selector = "", noLocal = false } = options;
  const { prefetch = prefetchDefault, exclusive = false, ackDeadlineMs = 0 } = options;
  if (name === undefined && (durable || shared)) {
    throw new RelaisError("INVALID_ARGUMENT", "A durable or shared subscription needs a name: set `subscription`.");
  }
  return {
    consumerId,
    address: formatAddress(parseAddress(address, true)),
    subscription: name === undefined ? undefined : { name, durable, shared, global: false },
    windowBytes: windowBytesDefault,
    resume: undefined,
    suspended: false,
    pulling: false,
    ...{ prefetch, selector, noLocal, exclusive, ackDeadlineMs, batching },
  };
}
