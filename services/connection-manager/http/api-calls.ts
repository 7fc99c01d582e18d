import { z } from "zod";
import { messagesOf } from "../../../client/browse.js";
import type { QueuedMessage } from "../../../client/message.js";
import { packageVersion } from "../../../lib/config/package-root.js";
import { randomId } from "../../../lib/host/host.js";
import { formatAddress, parseAddress } from "../../../lib/message/address.js";
import { MessageEncoder } from "../../../lib/message/encode-message.js";
import { KiB } from "../../../lib/message/limits.js";
import { addProperty, bodyKinds, parseBody } from "../../../lib/message/parse-message.js";
import { printBody, toJson } from "../../../lib/message/print-message.js";
import type { Slab } from "../../../lib/message/slab.js";
import type { Scalar } from "../../../lib/message/values.js";
import { WireCursor, wireSized } from "../../../lib/message/wire-cursor.js";
import type { adminCalls } from "../admin/call-table.js";
import { callAdmin } from "../admin/calls.js";
import type { Asker } from "../catalog.js";
import type { Gateway } from "../gateway.js";
import { sendAllOrNone } from "../send-all-or-none.js";
import { withAddresses } from "./api-connectors.js";
import type { Responses, ShownMessage } from "./api-types.js";
import { checkShape, text } from "./shapes.js";

type Call<Response> = (gateway: Gateway, json: unknown, asker: Asker) => Promise<Response>;
type Fields<Shape extends z.ZodRawShape> = z.output<z.ZodObject<Shape>>;
type AdminCalls = typeof adminCalls;
type Answer<Name extends keyof AdminCalls> = Awaited<ReturnType<AdminCalls[Name]>>;

const shownCharactersMax = 64 * KiB;

const optionalText = text.default("");
const [small, large] = [z.uint32(), z.int().nonnegative()];
const cursor = z.strictObject({ queueId: large, priority: small.max(9), sequence: large, end: large, shard: small });
const walk = { address: text, selector: optionalText, cursor: cursor.optional() };
const draft = {
  address: text,
  body: text,
  as: z.enum(bodyKinds).default("text"),
  properties: z.array(text).max(256).default([]),
  priority: z.int().min(0).max(9).optional(),
  group: text.optional(),
};

/** Each checks the shape of its request, as protobuf does for gRPC, and leaves rights and auditing to the same code. */
export const apiCalls: { [Name in keyof Responses]: Call<Responses[Name]> } = {
  whoami: call({}, async ({ name }, _, { pass }) => {
    pass.requireAnyRight();
    return { user: pass.user, isAdministrator: pass.isAdministrator, manager: name, version: packageVersion() };
  }),
  status: admin("status", {}),
  list: admin("list", { after: optionalText }),
  show: admin("show", { address: text }),
  stats: admin("stats", { address: optionalText }),
  explain: admin("explain", { address: text }),
  listConnections: admin("listConnections", {}),
  disconnect: admin("disconnect", { id: text }, ({ id }) => ({ subject: { $case: "id", value: id } })),
  listConnectors: call({}, async (gateway, request, asker) => {
    const { connectors } = (await callAdmin("listConnectors", gateway, request, asker)) as Answer<"listConnectors">;
    return { connectors: connectors.map((status) => withAddresses(gateway, status)) };
  }),
  switchConnector: admin("switchConnector", {
    name: text,
    accepting: z.boolean().optional(),
    sending: z.boolean().optional(),
  }),
  pause: admin("pause", { address: text, sending: z.boolean().optional(), delivery: z.boolean().optional() }),
  purge: admin("sift", walk, (fields) => ({ ...fields, action: { $case: "purge", value: {} } })),
  redrive: admin("sift", walk, (fields) => ({ ...fields, action: { $case: "redrive", value: {} } })),
  delete: admin("delete", { address: text }),
  browse: call(
    { ...walk, all: z.boolean().default(false), maxMessages: small.default(0) },
    async (gateway, request, asker) => {
      const page = (await callAdmin("browse", gateway, request, asker)) as Answer<"browse">;
      const address = formatAddress(parseAddress(request.address));
      return { messages: Array.from(messagesOf(address, page), shown), next: page.next };
    },
  ),
  send: call(draft, (gateway, request, asker) =>
    sendAllOrNone(gateway, { address: request.address, messages: [encode(gateway, request)] }, asker),
  ),
};

function call<Shape extends z.ZodRawShape, Response>(
  shape: Shape,
  handle: (gateway: Gateway, fields: Fields<Shape>, asker: Asker) => Promise<Response>,
): Call<Response> {
  const schema = z.strictObject(shape);
  return (gateway, json, asker) => handle(gateway, checkShape(schema, json) as Fields<Shape>, asker);
}

function admin<Name extends keyof AdminCalls, Shape extends z.ZodRawShape>(
  name: Name,
  shape: Shape,
  toRequest = (fields: Fields<Shape>): object => fields,
): Call<Answer<Name>> {
  return call(shape, (gateway, fields, asker) => callAdmin(name, gateway, toRequest(fields), asker)) as Call<
    Answer<Name>
  >;
}

function encode({ host }: Gateway, { body, as, properties, priority, group }: Fields<typeof draft>): Uint8Array {
  const encoder = new MessageEncoder(`ID:${randomId(host)}-`);
  const typed = properties.reduce<Record<string, Scalar>>((all, each) => addProperty(each, all), {});
  encoder.encode(parseBody(body, as), { properties: typed, priority, group }, host.clock.nowMs());
  const slab = encoder.slab as Slab;
  // The encoder writes an element of a batch, with a tag and a length before the message.
  const element = new WireCursor(Buffer.from(slab.bytes.subarray(encoder.start + 1, encoder.end)));
  slab.release();
  element.enter(wireSized, element.bytes.length);
  return element.bytes.subarray(element.at);
}

function shown(message: QueuedMessage): ShownMessage {
  const printed = printBody(message);
  const body =
    typeof printed === "string" ? printed : Buffer.from(printed.subarray(0, shownCharactersMax)).toString("base64");
  const { body: _, properties, ...headers } = message.toJSON();
  return {
    body: body.slice(0, shownCharactersMax),
    bodyKind: message.bodyKind,
    isCut: body.length > shownCharactersMax,
    properties: Object.fromEntries(Object.entries(properties ?? {}).map(([name, value]) => [name, toJson(value)])),
    headers: JSON.parse(toJson(headers)),
  };
}
