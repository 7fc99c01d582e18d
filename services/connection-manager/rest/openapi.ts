import { z } from "zod";
import { packageVersion } from "../../../lib/config/package-root.js";
import { httpNames } from "../../../lib/message/http-headers.js";
import { allBodyKinds } from "../../../lib/message/text-body.js";
import {
  type ReceivedHeader,
  receivedHeaderNames,
  type SentHeader,
  sentHeaderNames,
} from "../../../lib/message/text-headers.js";
import { headerTypes } from "../http/messaging.js";
import { messagesMax } from "../timed-hold.js";
import { type Endpoint, endpoints, type OperationName } from "./endpoints.js";
import { eventStreamType, streamPrefetchDefault } from "./event-stream.js";
import { messageSchema } from "./json-message.js";
import { batchDefault, subscriptionSchema, tokensSchema } from "./operations.js";
import { parametersOf, type Query, streamPrefetchMax } from "./parameters.js";

interface Operation {
  readonly summary: string;
  readonly description?: string;
  readonly parameters?: readonly object[];
  readonly requestBody?: object;
  readonly responses: object;
}

const string = { type: "string" };
const ref = (name: string): object => ({ $ref: `#/components/schemas/${name}` });
const json = (name: string): object => ({ "application/json": { schema: ref(name) } });
const jsonBody = (name: string): object => ({ required: true, content: json(name) });
const record = (properties: object): object => ({ type: "object", properties, required: Object.keys(properties) });
const fromZod = (schema: z.ZodType): object => z.toJSONSchema(schema, { io: "input" });
const count = (maximum: number, byDefault: number): object => ({
  type: "integer",
  minimum: 1,
  maximum,
  default: byDefault,
});
const duration = (byDefault: string): object => ({ ...string, default: byDefault, examples: ["500ms", "5s", "2m"] });

const queryParameters: Record<keyof Query, object> = {
  wait: { description: "How long to wait for a first message, up to 5m.", schema: duration("0s") },
  hold: {
    description: "How long until a message that is not settled has a failed attempt, up to 12h.",
    schema: duration("30s"),
  },
  selector: { description: "A JMS message selector.", schema: string },
  max: {
    description: "The most messages. Beyond the first, they take at most 1 MiB.",
    schema: count(messagesMax, batchDefault),
  },
  prefetch: {
    description: "The most messages that are not settled.",
    schema: count(streamPrefetchMax, streamPrefetchDefault),
  },
  ack: {
    description: `With auto a message is removed as it is written. That is the default for a topic, and elsewhere needs "Accept: ${eventStreamType}".`,
    schema: { ...string, enum: ["client", "auto"] },
  },
};

function messageHeaders(names: readonly (SentHeader | ReceivedHeader)[]): Record<string, object> {
  return {
    ...Object.fromEntries(names.map((name) => [httpNames[name], { schema: { type: headerTypes[name] ?? "string" } }])),
    [httpNames.kind]: { description: "The kind of the body.", schema: { ...string, enum: allBodyKinds } },
    [httpNames.properties]: { description: "The properties, as one object of typed JSON.", schema: string },
  };
}

const stored = { 201: { description: "The messages are durable.", content: json("Stored") } };
const settled = { 204: { description: "The verdict is durable." } };
const verdictsExplained =
  "An ack removes a message, a nack counts a failed attempt, and a rejection makes it a dead letter. Each may be repeated.";

const operations: Record<OperationName, Operation> = {
  send: {
    summary: "Send the request's body as a message",
    description: `The kind follows from Content-Type, unless ${httpNames.kind} names it. A header's value in quotes is a JSON string.`,
    parameters: Object.entries(messageHeaders(sentHeaderNames)).map(([name, header]) => ({
      name,
      in: "header",
      ...header,
    })),
    requestBody: { content: { "*/*": {} } },
    responses: stored,
  },
  sendBatch: {
    summary: "Send several messages in order",
    description: "If one is invalid, none is stored.",
    parameters: [{ name: httpNames.dedupId, in: "header", schema: string }],
    requestBody: jsonBody("Batch"),
    responses: stored,
  },
  receive: {
    summary: "Take one message, and hold it for a time",
    responses: {
      200: {
        description: "The message. A header's value in quotes is a JSON string.",
        headers: {
          link: { description: "Where to POST for ack, nack and reject.", required: true, schema: string },
          [httpNames.token]: { description: "Names the delivery.", required: true, schema: string },
          [httpNames.omitted]: { description: "Headers that were too long. A batch has them.", schema: string },
          ...messageHeaders(receivedHeaderNames),
        },
        content: { "*/*": {} },
      },
      204: { description: "No message came." },
    },
  },
  receiveBatch: {
    summary: "Take several messages, and hold them for a time",
    responses: { 200: { description: "The messages, which may be none.", content: json("Batch") } },
  },
  events: {
    summary: "Consume as server-sent events",
    responses: {
      200: {
        description: 'The data of each event is a Message. A last event named "failure" has an Error.',
        content: { [eventStreamType]: { schema: string } },
      },
    },
  },
  subscribe: {
    summary: "Create a durable subscription",
    description: "One that exists with another topic or selector is replaced by an empty one.",
    requestBody: jsonBody("Subscription"),
    responses: { 204: { description: "It exists." } },
  },
  unsubscribe: {
    summary: "Remove a durable subscription with its messages",
    responses: { 204: { description: "It is gone." } },
  },
  settle: { summary: "Settle one delivery", description: verdictsExplained, responses: settled },
  settleBatch: {
    summary: "Settle several deliveries",
    description: verdictsExplained,
    requestBody: jsonBody("Tokens"),
    responses: settled,
  },
};

function pathItem({ template, methods, subject }: Endpoint): object {
  const inPath = Array.from(template.matchAll(/\{(\w+)\}/g), ([, name]) => ({
    name,
    in: "path",
    required: true,
    schema: string,
  }));
  const described = Object.entries(methods).map(([method, name]) => {
    const { parameters = [], responses, ...rest } = operations[name];
    const inQuery = (parametersOf[name] ?? []).map((each) => ({ name: each, in: "query", ...queryParameters[each] }));
    const operation = {
      operationId: `${name}_${subject}`,
      ...rest,
      parameters: [...inPath, ...inQuery, ...parameters],
      responses: { ...responses, default: { $ref: "#/components/responses/Failure" } },
    };
    return [method.toLowerCase(), operation];
  });
  return Object.fromEntries(described);
}

export const description = {
  openapi: "3.1.0",
  info: { title: "Relais", version: packageVersion(), description: "Any connection manager serves any request." },
  // A broker without users needs no login.
  security: [{ password: [] }, { token: [] }, { certificate: [] }, {}],
  paths: Object.fromEntries(endpoints.map((endpoint) => [endpoint.template, pathItem(endpoint)])),
  components: {
    securitySchemes: {
      password: { type: "http", scheme: "basic" },
      token: { type: "http", scheme: "bearer", bearerFormat: "JWT" },
      certificate: { type: "mutualTLS" },
    },
    responses: {
      Failure: {
        description: "The request has failed. If the outcome is unknown, it may have had its effect.",
        headers: { "retry-after": { description: "In seconds, if the cause may pass.", schema: { type: "integer" } } },
        content: json("Error"),
      },
    },
    schemas: {
      Message: fromZod(messageSchema),
      Batch: record({ messages: { type: "array", items: ref("Message") } }),
      Stored: record({ stored: { type: "integer" } }),
      Tokens: fromZod(tokensSchema),
      Subscription: fromZod(subscriptionSchema),
      Error: record({ code: string, message: string, outcome: { ...string, enum: ["refused", "unknown"] } }),
    },
  },
};
