// The bodies of frames: parts 2 to 5 of the standard. Fields are in the order of the wire.
import {
  anything,
  binary,
  bool,
  composite,
  type Of,
  oneOf,
  pairs,
  string,
  symbol,
  symbols,
  ubyte,
  uint,
  ulong,
  ushort,
} from "./composite.js";

const error = composite("error", 0x1d, { condition: symbol, description: string, info: pairs }, ["condition"]);

const outcomes = [
  composite("accepted", 0x24, {}),
  composite("rejected", 0x25, { error }),
  composite("released", 0x26, {}),
  composite("modified", 0x27, { deliveryFailed: bool, undeliverableHere: bool, messageAnnotations: pairs }),
  composite("declared", 0x33, { txnId: binary }, ["txnId"]),
] as const;
const outcome = oneOf("an outcome", ...outcomes);
const state = oneOf(
  "a delivery state",
  ...outcomes,
  composite("received", 0x23, { sectionNumber: uint, sectionOffset: ulong }),
  composite("transactional-state", 0x34, { txnId: binary, outcome }, ["txnId"]),
);

const terminus = {
  address: string,
  durable: uint,
  expiryPolicy: symbol,
  timeout: uint,
  dynamic: bool,
  dynamicNodeProperties: pairs,
};
const source = composite("source", 0x28, {
  ...terminus,
  ...{ distributionMode: symbol, filter: pairs, defaultOutcome: outcome, outcomes: symbols, capabilities: symbols },
});
const target = composite("target", 0x29, { ...terminus, capabilities: symbols });
const coordinator = composite("coordinator", 0x30, { capabilities: symbols });
const extensions = { offeredCapabilities: symbols, desiredCapabilities: symbols, properties: pairs };
const windows = { nextOutgoingId: uint, incomingWindow: uint, outgoingWindow: uint };

const open = composite(
  "open",
  0x10,
  {
    ...{ containerId: string, hostname: string, maxFrameSize: uint, channelMax: ushort, idleTimeOut: uint },
    ...{ outgoingLocales: symbols, incomingLocales: symbols, ...extensions },
  },
  ["containerId"],
);
const begin = composite("begin", 0x11, { remoteChannel: ushort, ...windows, handleMax: uint, ...extensions }, [
  "nextOutgoingId",
  "incomingWindow",
]);
const attach = composite(
  "attach",
  0x12,
  {
    ...{ name: string, handle: uint, isReceiver: bool, sndSettleMode: ubyte, rcvSettleMode: ubyte, source },
    target: oneOf("a target", target, coordinator),
    ...{ unsettled: pairs, incompleteUnsettled: bool, initialDeliveryCount: uint, maxMessageSize: ulong },
    ...extensions,
  },
  ["name", "handle", "isReceiver"],
);
const flow = composite(
  "flow",
  0x13,
  {
    ...{ nextIncomingId: uint, incomingWindow: uint, nextOutgoingId: uint, outgoingWindow: uint, handle: uint },
    ...{ deliveryCount: uint, linkCredit: uint, available: uint, drain: bool, echo: bool, properties: pairs },
  },
  ["incomingWindow"],
);
const transfer = composite(
  "transfer",
  0x14,
  {
    ...{ handle: uint, deliveryId: uint, deliveryTag: binary, messageFormat: uint, settled: bool, more: bool },
    ...{ rcvSettleMode: ubyte, state, resume: bool, aborted: bool },
  },
  ["handle"],
);
const disposition = composite(
  "disposition",
  0x15,
  { isReceiver: bool, first: uint, last: uint, settled: bool, state },
  ["isReceiver", "first"],
);
const detach = composite("detach", 0x16, { handle: uint, closed: bool, error }, ["handle"]);

export const performative = oneOf(
  "a frame",
  ...([open, begin, attach, flow, transfer, disposition, detach] as const),
  composite("end", 0x17, { error }),
  composite("close", 0x18, { error }),
  composite("sasl-mechanisms", 0x40, { mechanisms: symbols }, ["mechanisms"]),
  composite("sasl-init", 0x41, { mechanism: symbol, response: binary, hostname: string }, ["mechanism"]),
  composite("sasl-challenge", 0x42, { challenge: binary }, ["challenge"]),
  composite("sasl-response", 0x43, { response: binary }, ["response"]),
  composite("sasl-outcome", 0x44, { code: ubyte, additionalData: binary }, ["code"]),
);

/** The body of a message to a transaction coordinator. */
export const transactionCommand = oneOf(
  "a declare or a discharge",
  composite("declare", 0x31, { globalId: anything }),
  composite("discharge", 0x32, { txnId: binary, fail: bool }, ["txnId"]),
);

export const settleMode = { unsettled: 0, settled: 1, first: 0 } as const;
export const accepted: Outcome = { type: "accepted" };

export type Performative = Of<typeof performative>;
export type Open = Of<typeof open>;
export type Begin = Of<typeof begin>;
export type Attach = Of<typeof attach>;
export type Flow = Of<typeof flow>;
export type Transfer = Of<typeof transfer>;
export type Disposition = Of<typeof disposition>;
export type Source = Of<typeof source>;
export type Target = Of<typeof target>;
export type Outcome = Of<typeof outcome>;
export type DeliveryState = Of<typeof state>;
export type ErrorFields = Of<typeof error>;
