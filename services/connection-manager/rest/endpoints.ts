import type { Address } from "../../../lib/message/address.js";

export type OperationName =
  "send" | "sendBatch" | "receive" | "receiveBatch" | "events" | "subscribe" | "unsubscribe" | "settle" | "settleBatch";

export interface Endpoint {
  /** As in OpenAPI, with at most one parameter. */
  readonly template: string;
  readonly methods: Readonly<Record<string, OperationName>>;
  /** What tells it from the other endpoints of its operations. */
  readonly subject: Address["kind"] | (typeof verdicts)[number];
}

export const verdicts = ["ack", "nack", "reject"] as const;

const of = (subject: Address["kind"], tail: string, methods: Endpoint["methods"]): Endpoint => ({
  template: `/v1/${subject}s/{name}${tail}`,
  methods,
  subject,
});

/** Both the routes and the OpenAPI description are made from this. */
export const endpoints: readonly Endpoint[] = [
  ...(["queue", "topic"] as const).flatMap((kind) => [
    of(kind, "/messages", { POST: "send" }),
    of(kind, "/send-batch", { POST: "sendBatch" }),
  ]),
  ...(["queue", "subscription"] as const).flatMap((kind) => [
    of(kind, "/receive", { POST: "receive" }),
    of(kind, "/receive-batch", { POST: "receiveBatch" }),
  ]),
  ...verdicts.flatMap((subject): Endpoint[] => [
    { template: `/v1/deliveries/{token}/${subject}`, methods: { POST: "settle" }, subject },
    { template: `/v1/${subject}`, methods: { POST: "settleBatch" }, subject },
  ]),
  ...(["queue", "topic", "subscription"] as const).map((kind) => of(kind, "/events", { GET: "events" })),
  of("subscription", "", { PUT: "subscribe", DELETE: "unsubscribe" }),
];
