import { once } from "node:events";
import rhea, { type AmqpError, type Delivery, type EventContext, type Receiver, type Sender } from "rhea";
import type { QueuedMessage } from "../../../client/message.js";
import type { Message } from "../../../gen/relais/v1/message.js";
import { isTopic } from "../../../lib/amqp/addresses.js";
import { decodeMessage } from "../../../lib/amqp/decode-message.js";
import { encodeMessage } from "../../../lib/amqp/encode-message.js";
import { kept } from "../../../lib/amqp/sections.js";
import type { BrokerSettings } from "../../../lib/connectors/bridge-settings.js";
import { randomId } from "../../../lib/host/host.js";
import { spellId } from "../../../lib/message/message-view.js";
import { farNameOf, Unwilling } from "../bridge/far-side.js";
import { type FarSocket, farPlace } from "../bridge/far-socket.js";
import { Inflow, inflowPrefetch } from "../bridge/inflow.js";
import { type Confirm, checkSize, type Line, Outflow } from "../bridge/outflow.js";
import { forAbroad, fromAbroad } from "../bridge/passport.js";
import { Fault } from "../failures.js";
import { fingerprint } from "../fingerprint.js";
import type { Job, Run } from "../job.js";
import { connectAmqp, errorOf, receiveAsBytes } from "./amqp-connection.js";
import { checkIdsLeft, followWraps } from "./rhea-counters.js";

const faultConditions = /^amqp:(decode-error|invalid-field|not-implemented|link:message-size-exceeded)$/;
const unsettledMode = 0;
const durableSource = { durable: 2, expiry_policy: "never", distribution_mode: "copy" };

export const run: Run<BrokerSettings> = (job) => {
  const { settings, definition } = job;
  const place = farPlace(settings, settings.remote);
  if (definition.source === undefined) return bringIn(job, place);
  return Outflow.run(job, { place, dial: () => openSender(job), encode: (message) => encode(job, message) });
};

function encode({ settings, clock }: Job<BrokerSettings>, message: QueuedMessage): Buffer {
  const { priority, persistent, expiresAtMs } = message;
  const content = forAbroad(message.content);
  const departure = { content, address: settings.remote, priority, persistent, expiresAtMs, deliveryCount: 1 };
  return encodeMessage(departure, clock.nowMs(), false);
}

async function openSender(job: Job<BrokerSettings>): Promise<Line<Buffer>> {
  const { far, session, terminus } = await connectAmqp(job, `${farNameOf(job)}-${randomId(job.home.host)}`);
  const sender = session.open_sender({ target: terminus, snd_settle_mode: unsettledMode });
  await attached(far, sender, "sender_open", "target");
  const confirms = new Map<Delivery | undefined, Confirm>();
  const on = (
    event: string,
    judge: (state: { error?: AmqpError; undeliverable_here?: boolean }) => Error | undefined,
  ) =>
    sender.on(event, ({ delivery }: EventContext) => {
      confirms.get(delivery)?.(judge(delivery?.remote_state ?? {}));
      confirms.delete(delivery);
      if (!delivery?.remote_settled) delivery?.update(true);
    });
  on("accepted", () => undefined);
  on("rejected", ({ error }) =>
    faultConditions.test(error?.condition ?? "") ? new Fault(errorOf(error).message) : errorOf(error ?? undefined),
  );
  on("released", ({ undeliverable_here }) =>
    undeliverable_here
      ? new Fault("The far side calls it undeliverable.")
      : new Unwilling("The far side gave it back."),
  );
  on("settled", () => new Unwilling("The far side has settled a message without accepting it."));
  return {
    broken: far.broken,
    close: () => far.close(),
    send(payload, confirm) {
      checkSize(payload.length, Number(sender.max_message_size), "the far side's limit");
      checkIdsLeft(session);
      confirms.set(sender.send(payload, undefined, 0), confirm);
    },
  };
}

/** A refused link is attached without a terminus, and then closed with the cause. */
async function attached(
  far: FarSocket,
  link: Sender | Receiver,
  event: string,
  end: "source" | "target",
): Promise<void> {
  await far.unlessBroken(once(link, event));
  if (!link[end]?.address) await far.unlessBroken(new Promise(() => {}));
}

async function bringIn(job: Job<BrokerSettings>, place: string): Promise<void> {
  const { remote, selector } = job.settings;
  const name = farNameOf(job);
  const amqp = await connectAmqp(job, isTopic(remote) ? name : `${name}-${randomId(job.home.host)}`);
  const { far, session, connection, terminus } = amqp;
  const filter = selector ? { filter: rhea.filter.selector(selector) } : {};
  const source = { ...terminus, ...filter, ...(isTopic(remote) && durableSource) };
  const receiver = session.open_receiver({
    ...{ name, source, snd_settle_mode: unsettledMode },
    ...{ autoaccept: false, credit_window: 0 },
  });
  await attached(far, receiver, "receiver_open", "source");
  receiveAsBytes(amqp, followWraps(receiver));
  if (selector && Object.keys(receiver.source.filter ?? {}).length === 0)
    throw new Error("The far side does not apply selectors.");
  const inflow = new Inflow(job, { regulate: (hasRoom) => (hasRoom ? far.socket.resume() : far.socket.pause()) });
  receiver.on("message", ({ message, delivery }: EventContext) => {
    const payload = (message as unknown as Buffer | undefined) ?? Buffer.alloc(0);
    inflow.take({
      ...{ place, bytes: payload.length, raw: () => payload, read: () => decode(job, payload) },
      acknowledge() {
        delivery?.accept();
        if (!job.stopping.aborted) receiver.add_credit(1);
      },
    });
  });
  receiver.add_credit(inflowPrefetch);
  void far.broken.then((cause) => job.fail(cause));
  job.connected();
  await inflow.finished();
  // Closing the link would end a durable subscription.
  connection.close();
  await far.linger();
}

function decode({ settings, definition, clock }: Job<BrokerSettings>, payload: Buffer): Message {
  const arrival = { address: definition.targets[0], nowMs: clock.nowMs(), dedupsById: false };
  const message = fromAbroad(decodeMessage(payload, arrival).message);
  message.annotations?.delete(kept.to);
  // Here it would pass for a user whom this broker has checked.
  message.annotations?.delete(kept.userId);
  if (settings.uniqueIds && message.identity)
    message.dedupId = fingerprint([definition.name, spellId(message.identity)]);
  return message;
}
