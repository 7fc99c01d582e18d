import type { Connection } from "../../client/connection.js";
import type { Consumer } from "../../client/consumer.js";
import type { ReceivedMessage } from "../../client/message.js";
import type { SendOptions } from "../../client/producer.js";
import { Book } from "./book.js";

/**
 * Holds the promises against what the producers and all consumers of a clustered queue, or of one subscription, saw.
 * A body is "producer/stream/number". Within a stream that is `ordered`, first deliveries must count up from 1.
 */
export class Tally extends Book {
  private readonly ackers = new Map<string, { place: string; source: object }>();
  private readonly sources = new Map<string, object[]>();
  private readonly unflagged = new Set<string>();
  private readonly lastNumbers = new Map<string, number>();

  constructor(private readonly isOrdered: (stream: string) => boolean = () => true) {
    super();
  }

  received(message: ReceivedMessage) {
    const [producer, stream, number] = String(message.body).split("/");
    const name = `${producer}/${stream}/${number}`;
    const { shard, id } = message.origin.queue;
    const place = `${shard}.${id}.${message.sequence}`;
    const earlier = this.copies.get(name);
    this.copies.set(name, place);
    const acker = this.ackers.get(name);
    // After a failover, another consumer may have prefetched it before a late ack came.
    if (acker !== undefined && (acker.place !== place || acker.source === message.origin.source))
      this.noteDouble(name, `came from ${place} after its ack at ${acker.place} was confirmed`);
    const sources = this.sources.get(name) ?? [];
    // The first delivery may have been held up on its way to one consumer, while the second reached another.
    const isOvertaken = earlier === place && !this.unflagged.has(name) && !sources.includes(message.origin.source);
    this.sources.set(name, [...sources, message.origin.source]);
    if (!message.redelivered) this.unflagged.add(name);
    if (earlier !== undefined && !message.redelivered && !isOvertaken)
      this.noteDouble(name, `came from ${earlier}, and unflagged from ${place}`);
    if (earlier !== undefined) this.redeliveries++;
    if (earlier === undefined && this.isOrdered(stream)) {
      const last = this.lastNumbers.get(`${producer}/${stream}`) ?? 0;
      if (Number(number) !== last + 1) this.faults.push(`${name} first came from ${place}, after number ${last}`);
      this.lastNumbers.set(`${producer}/${stream}`, Number(number));
    }
    return name;
  }

  /** Acknowledges all that the consumer gets, until it ends. */
  async drain(consumer: Consumer, pause?: () => Promise<unknown> | undefined) {
    try {
      for await (const message of consumer) {
        const name = this.received(message);
        const acker = { place: this.copies.get(name) as string, source: message.origin.source };
        message.ack().then(
          () => this.acked.add(name) && this.ackers.set(name, acker),
          (error) => this.faults.push(`the ack of ${name} failed: ${error}`),
        );
        await pause?.();
      }
    } catch (error) {
      this.faults.push(`a consumer ended: ${error}`);
    }
  }
}

/** Gives each call the next number of its stream, and notes the confirm in the tallies. */
export function numberedSender(sender: Pick<Connection, "send">, producer: string, tallies: Tally[]) {
  const counts = new Map<string, number>();
  return (address: string, stream: string, options?: SendOptions, padding = 0) => {
    counts.set(stream, (counts.get(stream) ?? 0) + 1);
    const name = `${producer}/${stream}/${counts.get(stream)}`;
    return sender.send(address, `${name}/${"x".repeat(padding)}`, options).then(
      () => tallies.map(({ confirmed }) => confirmed.add(name)),
      (error) => tallies.map(({ faults }) => faults.push(`${name}: ${error}`)),
    );
  };
}
