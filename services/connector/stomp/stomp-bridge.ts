import { isTopic } from "../../../lib/amqp/addresses.js";
import type { BrokerSettings } from "../../../lib/connectors/bridge-settings.js";
import type { Frame } from "../../../lib/stomp/frame-reader.js";
import { encodeFrame } from "../../../lib/stomp/frame-writer.js";
import { farNameOf } from "../bridge/far-side.js";
import { farPlace } from "../bridge/far-socket.js";
import { Inflow, inflowPrefetch, type Parcel } from "../bridge/inflow.js";
import { type Line, Outflow } from "../bridge/outflow.js";
import { fingerprint } from "../fingerprint.js";
import type { Job, Run } from "../job.js";
import { StompConnection } from "./stomp-connection.js";
import { addressOf, destinationOf, fromFrame, hasBrokersId, mayLackBody, type Send, toSend } from "./stomp-messages.js";

export const run: Run<BrokerSettings> = (job) => {
  const { settings, definition } = job;
  if (definition.source === undefined) return bringIn(job);
  return Outflow.run(job, {
    place: farPlace(settings, settings.remote),
    dial: () => openLine(job),
    encode: (message) => toSend(message, settings.remote),
  });
};

async function openLine(job: Job<BrokerSettings>): Promise<Line<Send>> {
  const stomp = await StompConnection.open(job);
  return {
    broken: stomp.far.broken,
    close: () => stomp.far.close(),
    send: ({ headers, body }, confirm) => stomp.send("SEND", headers, body, confirm),
    /** An empty message that is taken back shows that the destination, the right and some room are there. */
    async probe() {
      const transaction = "probe";
      const destination = destinationOf(job.settings.remote);
      await stomp.ask("BEGIN", Object.entries({ transaction }));
      await stomp.ask("SEND", Object.entries({ transaction, destination, persistent: "true" }));
      await stomp.ask("ABORT", Object.entries({ transaction }));
    },
  };
}

async function bringIn(job: Job<BrokerSettings>): Promise<void> {
  const { remote, selector } = job.settings;
  const name = isTopic(remote) ? farNameOf(job) : undefined;
  const stomp = await StompConnection.open(job, name);
  const { socket, broken } = stomp.far;
  const inflow = new Inflow(job, { regulate: (hasRoom) => (hasRoom ? socket.resume() : socket.pause()) });
  stomp.onMessage = (frame) => inflow.take(parcelOf(job, stomp, frame));
  void broken.then((cause) => job.fail(cause));
  // Each broker has its own names for these.
  const prefetch = { "activemq.prefetchSize": String(inflowPrefetch), "prefetch-count": String(inflowPrefetch) };
  const durable = name && {
    ...{ "activemq.subscriptionName": name, "durable-subscription-name": name },
    ...{ durable: "true", "auto-delete": "false" },
  };
  const subscription = { id: farNameOf(job), destination: destinationOf(remote), ack: "client-individual" };
  await stomp.ask(
    "SUBSCRIBE",
    Object.entries({ ...subscription, selector: selector || undefined, ...prefetch, ...durable }),
  );
  job.connected();
  await inflow.finished();
  await stomp.leave();
}

function parcelOf({ settings, definition, clock }: Job<BrokerSettings>, stomp: StompConnection, frame: Frame): Parcel {
  const { headers, body } = frame;
  const [id, destination] = [headers.get("message-id"), headers.get("destination")];
  let bytes = body.length;
  for (const [name, value] of headers) bytes += name.length + value.length;
  return {
    bytes,
    place: farPlace(settings, destination === undefined ? settings.remote : addressOf(destination)),
    raw: () => encodeFrame("1.2", "MESSAGE", [...headers], body),
    // A NACK makes ActiveMQ keep the original as a dead letter.
    acknowledge: () => stomp.send(mayLackBody(frame, stomp.server) ? "NACK" : "ACK", [["id", headers.get("ack")]]),
    read() {
      const isUnique = id && (settings.uniqueIds ?? hasBrokersId(frame, stomp.server));
      const dedupId = isUnique ? fingerprint([definition.name, destination ?? "", id]) : undefined;
      return { ...fromFrame(frame, stomp.server, clock.nowMs()), dedupId };
    },
  };
}
