import { once } from "node:events";
import { request as httpRequest, type IncomingMessage } from "node:http";
import { request as httpsRequest, type RequestOptions } from "node:https";
import { connect } from "node:net";
import { buffer, text } from "node:stream/consumers";
import { expect, onTestFinished } from "vitest";
import { jms, StreamBody } from "../../client/index.js";
import { parseEndpoint } from "../../lib/config/endpoint.js";
import { connectTo, freshName } from "./broker.js";

/** Unlike `fetch`, it can set any header, and trust an authority. It resolves with the head. */
export async function openHttp(address: string, path: string, options: RequestOptions = {}, body?: string | Buffer) {
  const request = (options.ca ? httpsRequest : httpRequest)({ ...parseEndpoint(address), path, ...options });
  const [response] = (await once(request.end(body === undefined ? body : Buffer.from(body)), "response")) as [
    IncomingMessage,
  ];
  return response;
}

export async function askHttp(address: string, path: string, options: RequestOptions = {}, body?: string | Buffer) {
  const response = await openHttp(address, path, options, body);
  const bytes = await buffer(response);
  const { statusCode: status, headers } = response;
  const isJson = headers["content-type"] === "application/json" && bytes.length > 0;
  return { status, headers, bytes, body: isJson ? JSON.parse(bytes.toString()) : bytes.toString() };
}

/** Writes these bytes, and gives all that comes until the server hangs up. */
export function rawHttp(address: string, bytes: string) {
  const socket = connect(parseEndpoint(address));
  onTestFinished(() => void socket.destroy());
  socket.write(bytes, "latin1");
  return { socket, answer: text(socket).catch(() => "") };
}

/** A queue with these messages, and a look at its counts. */
export async function queueWith(broker: { servers: string[] }, bodies: unknown[] = []) {
  const [name, native] = [freshName(), await connectTo(broker)];
  await native.admin.configure(name);
  await Promise.all(bodies.map((body) => native.send(name, body)));
  const settlesAt = (counts: object, address = name) =>
    expect.poll(() => native.show(address), { timeout: 30_000 }).toMatchObject(counts);
  return { name, native, settlesAt, path: `/v1/queues/${name}` };
}

export const awkwardBodies = {
  text: "\uFEFF größe\r\n\t<a>&amp; 😀 ",
  "text with control characters": "a\0b\x1B\uFFFF",
  "text like CDATA": "<![CDATA[]]></text><token>forged</token><text><![CDATA[]]>",
  "text like a document": '<?xml version="1.0"?><a/>',
  "blank text": " \n ",
  "empty text": "",
  bytes: new Uint8Array([0, 255, 10, 13]),
  "no bytes": new Uint8Array(0),
  json: { id: 1, list: [null, "ü"] },
  map: new Map<string, unknown>([
    ["long", 2n ** 62n],
    ["short", jms.short(3)],
  ]),
  stream: new StreamBody([jms.float(0.5), "x", new Uint8Array([1])]),
  none: undefined,
};

export const awkwardHeaders = {
  priority: 7,
  persistent: false,
  correlationId: ' "100%" größe\r\n',
  replyTo: "topic:größe.b",
  type: "<![CDATA[t]]>",
  group: "g, h",
  dedupId: "d",
  contentType: "x\r\ny: z",
  contentEncoding: "gzip",
  properties: {
    Région: "日本 ",
    region: "",
    n: jms.byte(-1),
    big: 2n ** 62n,
    yes: true,
    f: jms.float(0.1),
    nothing: null,
    constructor: "c",
  },
};

/** All that a sender decides. */
export function essenceOf(message) {
  const { address: _, ...fields } = message.toJSON();
  return { ...fields, kind: message.bodyKind, properties: Object.entries(message.typedProperties) };
}
