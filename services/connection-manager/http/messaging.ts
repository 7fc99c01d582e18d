// What REST and SOAP do alike.
import { QueuedMessage } from "../../../client/message.js";
import type { ReceiveRequest, SendResponse } from "../../../gen/relais/v1/broker.js";
import { Message } from "../../../gen/relais/v1/message.js";
import type { Run } from "../../../gen/relais/v1/run.js";
import { asRelaisError, RelaisError } from "../../../lib/errors/relais-error.js";
import { formatAddress, parseAddress } from "../../../lib/message/address.js";
import { invalidMessage, timeoutMsDefault } from "../../../lib/message/limits.js";
import type { ReceivedHeader, SentHeader } from "../../../lib/message/text-headers.js";
import { WireCursor } from "../../../lib/message/wire-cursor.js";
import type { Asker } from "../catalog.js";
import { type Gateway, stopping } from "../gateway.js";
import { sendAllOrNone } from "../send-all-or-none.js";
import { receiveWithHold } from "../timed-hold.js";
import { checkNotEmbedded } from "./origins.js";
import type { Exchange } from "./route.js";

/** A request of a client that has logged in. */
export interface Call {
  readonly gateway: Gateway;
  readonly exchange: Exchange;
  readonly asker: Asker;
}

export interface Held {
  readonly message: QueuedMessage;
  readonly token: string;
}

/** The headers that are not text. */
export const headerTypes: Partial<Record<SentHeader | ReceivedHeader, "integer" | "boolean">> = {
  timestampMs: "integer",
  priority: "integer",
  ttlMs: "integer",
  delayMs: "integer",
  expiresAtMs: "integer",
  deliveryCount: "integer",
  persistent: "boolean",
  redelivered: "boolean",
};

export async function beginCall(gateway: Gateway, exchange: Exchange): Promise<Call> {
  checkNotEmbedded(exchange.request);
  const pass = await exchange.logIn();
  pass.requireAnyRight();
  return { gateway, exchange, asker: { pass, timeoutMs: timeoutMsDefault } };
}

export function send({ gateway, asker }: Call, address: string, messages: readonly Message[]): Promise<SendResponse> {
  const encoded = messages.map((message) => {
    // Only a message without an id is stamped later.
    if (message.identity !== undefined) message.timestampMs ||= BigInt(gateway.host.clock.nowMs());
    return Message.encode(message).finish();
  });
  return sendAllOrNone(gateway, { address, messages: encoded }, asker);
}

export async function receive({ gateway, asker, exchange }: Call, request: ReceiveRequest): Promise<Held[]> {
  const { signal } = exchange;
  const received = await receiveWithHold(gateway, request, asker, signal);
  if (received.length === 0 && signal.aborted) throw stopping();
  const address = formatAddress(parseAddress(request.address));
  return received.map(({ message: bytes = new Uint8Array(0), token, run }) => {
    const cursor = new WireCursor(Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length));
    return { message: new QueuedMessage(cursor, 0, bytes.length, { address, run: run as Run }), token };
  });
}

/** An error names the message that it is about. */
export function mapBatch<Draft>(
  drafts: readonly Draft[],
  convert: (draft: Draft, index: number) => Message,
): Message[] {
  return drafts.map((draft, index) => {
    try {
      return convert(draft, index);
    } catch (error) {
      const { code, message } = asRelaisError(error);
      throw new RelaisError(code, `${message} It is number ${index + 1} of ${drafts.length}, and none was stored.`);
    }
  });
}

/** Node's own decoder skips what it does not understand. */
export function fromBase64(text: string): Buffer {
  const compact = text.replace(/[ \t\r\n]+/g, "");
  const bytes = Buffer.from(compact, "base64");
  if (bytes.toString("base64") !== compact) throw invalidMessage("its body is not Base64 with padding");
  return bytes;
}

export function toBase64({ buffer, byteOffset, length }: Uint8Array): string {
  return Buffer.from(buffer, byteOffset, length).toString("base64");
}
