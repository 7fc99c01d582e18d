import { z } from "zod";
import type { Verdict } from "../../../client/message.js";
import { quote, RelaisError } from "../../../lib/errors/relais-error.js";
import { formatAddress, parseAddress, subscriptionAddress } from "../../../lib/message/address.js";
import { httpNames } from "../../../lib/message/http-headers.js";
import { bodyBytesMax, MiB, requestBytesMax } from "../../../lib/message/limits.js";
import { LocalConversation } from "../conversation/local-conversation.js";
import type { Gateway } from "../gateway.js";
import { beginCall, type Call, type Held, receive, send } from "../http/messaging.js";
import { readBody, readText } from "../http/request-body.js";
import { type Exchange, jsonReply, type Reply } from "../http/route.js";
import { checkShape, parseJson, text } from "../http/shapes.js";
import { settleTokens } from "../timed-hold.js";
import type { Endpoint, OperationName } from "./endpoints.js";
import { EventStream } from "./event-stream.js";
import { parseBatch, spellMessage } from "./json-message.js";
import { decodePart, parseQuery, type Query } from "./parameters.js";
import { fromRequest, textOf, toReply } from "./plain-message.js";

interface Target {
  readonly subject: Endpoint["subject"];
  /** The path's parameter. */
  readonly name: string;
  readonly query: Query;
}

export const batchDefault = 100;
const documentBytesMax = 4 * MiB;
const done: Reply = { status: 204 };

export const tokensSchema = z.strictObject({ tokens: z.array(z.string()) });
export const subscriptionSchema = z.strictObject({
  topic: text.describe('A topic\'s name, which may have wildcards, such as "prices.>".'),
  selector: text.optional(),
  shared: z.boolean().default(true).describe("Whether several may receive from it at the same time."),
});

const operations: Record<OperationName, (call: Call, target: Target) => Promise<Reply>> = {
  async send(call, target) {
    const address = sendAddressOf(call, target);
    const bytes = await readBody(call.gateway, call.exchange, bodyBytesMax);
    return jsonReply(await send(call, address, [fromRequest(call.exchange.request, bytes)]), 201);
  },
  async sendBatch(call, target) {
    const { gateway, exchange } = call;
    const address = sendAddressOf(call, target);
    const source = await readText(gateway, exchange, requestBytesMax);
    const stray = Object.keys(exchange.request.headers).find((name) => name.startsWith("relais-"));
    if (stray !== undefined)
      throw new RelaisError(
        "INVALID_ARGUMENT",
        `In a batch each message has its own headers, so ${quote(stray)} has no place.`,
      );
    return jsonReply(await send(call, address, parseBatch(source, textOf(exchange.request, httpNames.dedupId))), 201);
  },
  async receive(call, target) {
    const [held] = await take(call, target, 1);
    return held === undefined ? done : toReply(held);
  },
  async receiveBatch(call, target) {
    const held = await take(call, target, target.query.max ?? batchDefault);
    const messages = held.map(({ message, token }) => spellMessage(message, token));
    return { status: 200, contentType: "application/json", body: `{"messages":[${messages.join(",")}]}` };
  },
  async settle({ gateway, asker }, { subject, name }) {
    await settleTokens(gateway, subject as Verdict, [name], asker);
    return done;
  },
  async settleBatch(call, { subject }) {
    const { tokens } = await readDocument(call, tokensSchema);
    await settleTokens(call.gateway, subject as Verdict, tokens, call.asker);
    return done;
  },
  events: (call, target) => EventStream.open(call, addressOf(target), target.query),
  async subscribe(call, target) {
    if (subscriptionAddress("", target.name) !== formatAddress(parseAddress(addressOf(target))))
      throw new RelaisError(
        "INVALID_ADDRESS",
        'A subscription that is made here has no "/", "%" or ".dlq" in its name.',
      );
    const { topic, selector = "", shared } = await readDocument(call, subscriptionSchema);
    const ignore = (): void => {};
    const peer = { isWritable: false, regulate: ignore, onEnded: ignore };
    const conversation = new LocalConversation(call.gateway, call.asker.pass, { protocol: "rest" }, peer);
    try {
      await conversation.opened;
      // It has no credit, so it takes nothing from a subscription that exists.
      const options = { subscription: target.name, durable: true, pulling: true, shared, selector };
      await conversation.consume(`topic:${topic.replace(/^topic:/, "")}`, options, {
        onMessage: ignore,
        onEnded: ignore,
      });
    } finally {
      await conversation.leave(true);
    }
    return done;
  },
  async unsubscribe({ gateway, asker }, target) {
    const address = formatAddress(parseAddress(addressOf(target)));
    if (await gateway.unsubscribe({ address, shared: undefined }, asker)) return done;
    throw new RelaisError("NOT_FOUND", `There is no ${quote(address)}.`);
  },
};

export async function serve(
  gateway: Gateway,
  exchange: Exchange,
  { methods, subject }: Endpoint,
  parameter: string,
): Promise<Reply> {
  const call = await beginCall(gateway, exchange);
  const operation = methods[exchange.request.method as string] as OperationName;
  return operations[operation](call, {
    subject,
    name: decodePart(parameter),
    query: parseQuery(exchange.query, operation),
  });
}

function addressOf({ subject, name }: Target): string {
  return `${subject}:${name}`;
}

/** The right is checked before a body is read. */
function sendAddressOf({ asker }: Call, target: Target): string {
  const address = addressOf(target);
  asker.pass.require("send", parseAddress(address));
  return address;
}

function take(call: Call, target: Target, maxMessages: number): Promise<Held[]> {
  const { wait = 0, hold = 0, selector = "" } = target.query;
  const { headers } = call.exchange.request;
  // As with `curl -d selector=...`, which would otherwise take messages without its selector.
  if (
    /^application\/x-www-form-urlencoded/i.test(headers["content-type"] ?? "") &&
    Number(headers["content-length"]) > 0
  )
    throw new RelaisError("INVALID_ARGUMENT", "A receive takes its parameters in the query, and not as a form.");
  return receive(call, { address: addressOf(target), maxMessages, waitMs: wait, holdMs: hold, selector });
}

async function readDocument<Shape>({ gateway, exchange }: Call, schema: z.ZodType<Shape>): Promise<Shape> {
  return checkShape(schema, parseJson(await readText(gateway, exchange, documentBytesMax)));
}
