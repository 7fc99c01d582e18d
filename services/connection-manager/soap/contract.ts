// The elements of the service. The WSDL is made from them, and requests are checked against them.

import { receivedHeaderNames, sentHeaderNames } from "../../../lib/message/text-headers.js";
import { headerTypes } from "../http/messaging.js";

export const namespace = "urn:relais:v1";
export const operationNames = ["Send", "Receive", "Ack", "Nack"] as const;
export type OperationName = (typeof operationNames)[number];

export interface Field {
  /** One of XML Schema's, or a key of `types`. */
  readonly type: string;
  readonly isRequired?: boolean;
  readonly repeats?: boolean;
}

export type Fields = ReadonlyMap<string, Field>;

const fields = (all: Record<string, Field>): Fields => new Map(Object.entries(all));
const [string, int, boolean] = [{ type: "string" }, { type: "int" }, { type: "boolean" }];
const required = { ...string, isRequired: true };
const headerFields = { integer: { type: "long" }, boolean, text: string };
export const headerNames = Array.from(new Set([...sentHeaderNames, ...receivedHeaderNames]));

export const types = new Map([
  ["Property", fields({ name: required, type: string, value: string })],
  [
    "Message",
    fields({
      token: string,
      kind: string,
      text: string,
      bytes: { type: "base64Binary" },
      escaped: boolean,
      ...Object.fromEntries(headerNames.map((name) => [name, headerFields[headerTypes[name] ?? "text"]])),
      property: { type: "Property", repeats: true },
    }),
  ],
]);

const tokens = { ...required, repeats: true };

export const elements = new Map([
  ["Send", fields({ address: required, message: { type: "Message", isRequired: true, repeats: true } })],
  ["SendResponse", fields({ stored: { ...int, isRequired: true } })],
  ["Receive", fields({ address: required, maxMessages: int, waitMs: int, holdMs: int, selector: string })],
  ["ReceiveResponse", fields({ message: { type: "Message", repeats: true } })],
  ["Ack", fields({ token: tokens })],
  ["AckResponse", fields({})],
  ["Nack", fields({ token: tokens, reject: boolean })],
  ["NackResponse", fields({})],
  ["Failure", fields({ code: required, outcome: required })],
]);
