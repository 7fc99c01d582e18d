import {
  AckPolicy,
  type ConsumerInfo,
  DeliverPolicy,
  JetStreamApiError,
  type JsMsg,
  jetstream,
  jetstreamManager,
} from "@nats-io/jetstream";
import { millis, type NatsConnection, nanos } from "@nats-io/transport-node";
import type { QueuedMessage } from "../../../client/message.js";
import type { NatsSettings } from "../../../lib/connectors/bridge-settings.js";
import { quote } from "../../../lib/errors/relais-error.js";
import { farNameOf, timeoutOf } from "../bridge/far-side.js";
import { Inflow, inflowBytesMax, inflowPrefetch } from "../bridge/inflow.js";
import { checkSize, type Line, Outflow } from "../bridge/outflow.js";
import type { Position } from "../courier.js";
import { Fault } from "../failures.js";
import { fingerprint } from "../fingerprint.js";
import type { Job, Run } from "../job.js";
import { connectNats, natsPlace, unwilling } from "./nats-connection.js";
import { type Publication, parcelOf, toPublication } from "./nats-messages.js";

const codes = { noConsumer: 10014, messageTooLarge: 10054, headersTooLarge: 10097, notStored: 10077 };
const ackWaitMs = 3000;
/** The server looks for overdue messages by a timer of its own. */
const overdueSlackMs = 1000;
const fetchMs = 5000;
/** What a stream counts for a message beside its subject, headers and payload. */
const recordBytes = 34;

export const run: Run<NatsSettings> = (job) => {
  const { settings, definition } = job;
  if (definition.source === undefined) return bringIn(job);
  const encode = (message: QueuedMessage, { origin, sequence }: Position): Publication => {
    // An app may give two messages one id, and a restore may give two messages one place in the queue.
    const unique = [farNameOf(job), origin.queue.shard, origin.queue.id, sequence, message.id, message.timestampMs];
    return toPublication(message, fingerprint(unique));
  };
  return Outflow.run(job, { place: natsPlace(settings, settings.remote), dial: () => openLine(job), encode });
};

async function openLine(job: Job<NatsSettings>): Promise<Line<Publication>> {
  const { nats, broken } = await connectNats(job);
  const client = jetstream(nats, { timeout: timeoutOf(job) });
  return {
    broken,
    close: () => void nats.close(),
    send({ headers, body, length }, confirm) {
      checkSize(length, nats.info?.max_payload, "the server's max_payload");
      client.publish(job.settings.remote, body, { headers }).then(
        () => confirm(),
        async (error) => confirm(await judge(nats, job.settings.remote, length, error)),
      );
    },
  };
}

async function judge(nats: NatsConnection, subject: string, bytes: number, error: Error): Promise<Error> {
  // The library's own words would be that JetStream is not enabled.
  if (error.name === "JetStreamNotEnabled") return unwilling(`no stream takes the subject ${quote(subject)}.`);
  const code = error instanceof JetStreamApiError ? error.code : 0;
  const isTooLarge =
    code === codes.messageTooLarge ||
    code === codes.headersTooLarge ||
    (code === codes.notStored && bytes + subject.length + recordBytes > (await capacityOf(nats, subject)));
  return isTooLarge ? new Fault(`It is too large for the stream: ${error.message}.`) : unwilling(error);
}

async function capacityOf(nats: NatsConnection, subject: string): Promise<number> {
  try {
    const { streams } = await jetstreamManager(nats, { checkAPI: false });
    const { config } = await streams.info(await streams.find(subject));
    return config.max_bytes > 0 ? config.max_bytes : Infinity;
  } catch {
    return Infinity;
  }
}

async function durableConsumer(job: Job<NatsSettings>, nats: NatsConnection): Promise<ConsumerInfo> {
  const [name, { remote }] = [farNameOf(job), job.settings];
  const { streams, consumers } = await jetstreamManager(nats, { timeout: timeoutOf(job), checkAPI: false });
  const stream = await streams.find(remote).catch((error) => {
    throw new Error(`No single stream was found for the subject ${quote(remote)}: ${error.message}.`);
  });
  return consumers.info(stream, name).catch((error) => {
    if (error.code !== codes.noConsumer) throw error;
    const policies = { ack_policy: AckPolicy.Explicit, deliver_policy: DeliverPolicy.All, ack_wait: nanos(ackWaitMs) };
    return consumers.add(stream, { durable_name: name, filter_subject: remote, ...policies });
  });
}

async function bringIn(job: Job<NatsSettings>): Promise<void> {
  const { nats, broken } = await connectNats(job);
  void broken.then((cause) => job.fail(cause));
  const info = await durableConsumer(job, nats);
  const waitMs = millis(info.config.ack_wait ?? 0);
  // What an earlier run has left unacknowledged would be overtaken until it is overdue.
  if (info.num_ack_pending > 0) await job.sleep(waitMs + overdueSlackMs);
  const consumer = jetstream(nats).consumers.getConsumerFromInfo(info);
  let [onRoom, endFetch] = [(): void => {}, (): void => {}];
  const inflow = new Inflow(job, { regulate: () => onRoom(), isUnselected: true });
  const held = new Set<JsMsg>();
  const reminders = job.clock.every(waitMs / 3, () => {
    if (!nats.isClosed()) for (const arrival of held) arrival.working();
  });
  job.atEnd(() => reminders.cancel());
  void job.whenStopping.then(() => [onRoom(), endFetch()]);
  const batch = Math.min(Math.ceil((2 * inflowBytesMax) / (nats.info?.max_payload ?? 1)), inflowPrefetch);
  job.connected();
  while (!job.stopping.aborted) {
    const arrivals = await consumer.fetch({ max_messages: batch, expires: fetchMs });
    endFetch = () => arrivals.stop();
    for await (const arrival of arrivals) {
      held.add(arrival);
      const parcel = parcelOf(job.settings, arrival, job.clock.nowMs());
      // A stream that is made anew counts from 1 again, but at another time.
      const dedupId = fingerprint([info.name, arrival.seq, String(arrival.info.timestampNanos)]);
      inflow.take({
        ...parcel,
        read: () => ({ ...parcel.read(), dedupId }),
        acknowledge: () => held.delete(arrival) && !nats.isClosed() && arrival.ack(),
      });
    }
    if (inflow.hasRoom || job.stopping.aborted) continue;
    await new Promise<void>((resolve) => {
      onRoom = resolve;
    });
  }
  await inflow.finished();
  await Promise.race([nats.flush(), broken]);
}
