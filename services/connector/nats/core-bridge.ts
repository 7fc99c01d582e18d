import type { NatsSettings } from "../../../lib/connectors/bridge-settings.js";
import { farNameOf } from "../bridge/far-side.js";
import { Inflow, inflowBytesMax } from "../bridge/inflow.js";
import { type Confirm, checkSize, type Line, Outflow } from "../bridge/outflow.js";
import type { Job, Run } from "../job.js";
import { connectNats, natsPlace, unwilling } from "./nats-connection.js";
import { type Publication, parcelOf, toPublication } from "./nats-messages.js";

const heldBytesMax = 4 * inflowBytesMax;

export const run: Run<NatsSettings> = (job) => {
  const { settings, definition } = job;
  if (definition.source === undefined) return bringIn(job);
  const place = natsPlace(settings, settings.remote);
  return Outflow.run(job, { place, dial: () => openLine(job), encode: (message) => toPublication(message) });
};

async function openLine(job: Job<NatsSettings>): Promise<Line<Publication>> {
  const { nats, broken } = await connectNats(job);
  const unflushed: Confirm[] = [];
  const flush = async (confirms: Confirm[]): Promise<void> => {
    const error = await nats.flush().then(() => undefined, unwilling);
    // A refusal comes before the flush's answer, but takes longer to be reported.
    job.clock.soon(() => {
      for (const confirm of confirms) confirm(error);
    });
  };
  return {
    broken,
    close: () => void nats.close(),
    send({ headers, body, length }, confirm) {
      checkSize(length, nats.info?.max_payload, "the server's max_payload");
      nats.publish(job.settings.remote, body, { headers });
      if (unflushed.push(confirm) === 1) job.clock.soon(() => void flush(unflushed.splice(0)));
    },
  };
}

async function bringIn(job: Job<NatsSettings>): Promise<void> {
  const { settings, clock } = job;
  const { nats, broken } = await connectNats(job);
  void broken.then((cause) => job.fail(cause));
  const inflow = new Inflow(job, { regulate() {}, isUnselected: true, isFleeting: true });
  // In a group, an old and a new owner do not both get a message.
  const subscription = nats.subscribe(settings.remote, {
    queue: farNameOf(job),
    callback(error, arrival) {
      if (error) return job.fail(unwilling(error));
      inflow.take({ ...parcelOf(settings, arrival, clock.nowMs()), acknowledge() {} });
      // NATS cannot be asked to wait.
      if (inflow.bytes > heldBytesMax)
        job.fail(new Error("Messages come faster than they are stored, and some are missed."));
    },
  });
  await nats.flush();
  job.connected();
  await job.whenStopping;
  if (job.failure === undefined) await Promise.race([subscription.drain(), broken]);
  else await nats.close();
  await inflow.finished();
}
