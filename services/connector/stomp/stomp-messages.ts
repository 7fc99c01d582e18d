// Where a bridge's SEND and MESSAGE frames differ from those of this broker's own port.
import type { QueuedMessage } from "../../../client/message.js";
import type { Message } from "../../../gen/relais/v1/message.js";
import { formatAddress, parseAddress } from "../../../lib/message/address.js";
import type { Frame } from "../../../lib/stomp/frame-reader.js";
import type { HeaderList } from "../../../lib/stomp/frame-writer.js";
import { fromMessage, type Naming, toMessage } from "../../../lib/stomp/messages.js";
import { forAbroad, fromAbroad } from "../bridge/passport.js";

/** The far side gives a message an id of its own. */
const idHeader = "relais_id";
const notSent = new Set(["destination", "message-id", "redelivered", "JMSXDeliveryCount", "content-length"]);
/** Host, port, start time and counters. An AMQP sender's own id takes its place. */
const activeMqId = /^ID:[^:]+-\d+-\d{13}-\d+(:-?\d+){4}$/;

export interface Send {
  readonly headers: HeaderList;
  readonly body: Uint8Array;
  readonly length: number;
}

export const destinationOf = (address: string): string => `/${address.replace(":", "/")}`;
export const addressOf = (destination: string): string => destination.replace(/^\/(queue|topic)\//, "$1:");

const naming: Naming = {
  fromAddress: destinationOf,
  toAddress(destination) {
    try {
      return formatAddress(parseAddress(addressOf(destination)));
    } catch {
      return undefined;
    }
  },
};

export function toSend(message: QueuedMessage, remote: string): Send {
  const all: HeaderList = [];
  const body = fromMessage(message, naming, all, forAbroad(message.content));
  const isText = message.bodyKind !== "bytes";
  const headers: HeaderList = [
    ["destination", destinationOf(remote)],
    // ActiveMQ and Artemis make bytes of whatever has a length. Only ActiveMQ can be told otherwise.
    ["content-length", isText && !body.includes(0) ? undefined : String(body.length)],
    ["amq-msg-type", isText && body.includes(0) ? "text" : undefined],
    [idHeader, message.id || undefined],
    ...all.filter(([name]) => !notSent.has(name)),
  ];
  const length = headers.reduce((sum, [name, value]) => sum + (value ? Buffer.byteLength(name + value) + 2 : 0), 0);
  return { headers, body, length: length + body.length };
}

export function fromFrame(frame: Frame, server: string, nowMs: number): Message {
  const headers = new Map(frame.headers);
  const [id, replyTo] = [headers.get(idHeader), headers.get("reply-to")];
  headers.delete(idHeader);
  if (id !== undefined) headers.set("message-id", id);
  if (replyTo && naming.toAddress(replyTo) === undefined) headers.set("relais_reply_to", replyTo);
  if (server.startsWith("ActiveMQ") && headers.has("content-length") && !headers.has("amq-msg-type"))
    headers.set("amq-msg-type", "bytes");
  return fromAbroad(toMessage({ ...frame, headers }, naming, nowMs));
}

export function hasBrokersId({ headers }: Frame, server: string): boolean {
  return (
    server.startsWith("ActiveMQ/") &&
    activeMqId.test(headers.get("message-id") ?? "") &&
    ![...headers.keys()].some((name) => name.startsWith("JMS_AMQP_"))
  );
}

/** ActiveMQ leaves out the body of a map, object or stream message, which then looks like an empty text. */
export function mayLackBody({ headers, body }: Frame, server: string): boolean {
  return (
    server.startsWith("ActiveMQ/") && body.length === 0 && !headers.has("content-length") && !headers.has("relais-body")
  );
}
