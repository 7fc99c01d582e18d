import type { TLSSocket } from "node:tls";
import { WSDL } from "soap";
import type { Verdict } from "../../../client/message.js";
import { asRelaisError, RelaisError } from "../../../lib/errors/relais-error.js";
import { requestBytesMax } from "../../../lib/message/limits.js";
import type { Gateway } from "../gateway.js";
import { beginCall, type Call, mapBatch, receive, send } from "../http/messaging.js";
import { readText } from "../http/request-body.js";
import { type Exchange, errorReply, type Reply } from "../http/route.js";
import { holdMsMax, messagesMax, settleTokens, waitMsMax } from "../timed-hold.js";
import { namespace, type OperationName } from "./contract.js";
import { EnvelopeError, envelopeNamespace, screen } from "./screen.js";
import { wsdlAt } from "./wsdl.js";
import { fromXml, parseBoolean, toXml, type XmlMessage } from "./xml-message.js";
import { escapeXml, madeToFit } from "./xml-text.js";

/** Those of all operations. `screen` has seen to it that each has the ones that it requires. */
interface Arguments extends Partial<Record<"maxMessages" | "waitMs" | "holdMs" | "reject", string | null>> {
  readonly address: string;
  readonly message: readonly (XmlMessage | null)[];
  readonly token: readonly string[];
  readonly selector?: string;
}

const contentType = "text/xml; charset=utf-8";
const asWritten = (text: string): string => text;

// The library's own reading would take "1x" for 1, and "yes" for false.
const customDeserializer = { int: asWritten, long: asWritten, boolean: asWritten };
const codec = new WSDL(wsdlAt("/soap"), "", { customDeserializer });
// The constructor passes over this option.
codec.options.preserveWhitespace = true;
await new Promise<void>((resolve, reject) => codec.onReady((error) => (error ? reject(error) : resolve())));

const operations: Record<OperationName, (call: Call, given: Arguments) => Promise<object>> = {
  Send: (call, { address, message }) =>
    send(
      call,
      address.trim(),
      mapBatch(message, (each) => fromXml(each ?? {})),
    ),
  async Receive(call, given) {
    const whole = (name: "maxMessages" | "waitMs" | "holdMs", max: number): number => {
      const text = given[name] === null ? "" : (given[name] ?? "0");
      if (/^\d+$/.test(text) && Number(text) <= max) return Number(text);
      throw new RelaisError("INVALID_ARGUMENT", `${name} must be a whole number from 0 to ${max}.`);
    };
    const held = await receive(call, {
      address: given.address.trim(),
      maxMessages: whole("maxMessages", messagesMax),
      waitMs: whole("waitMs", waitMsMax),
      holdMs: whole("holdMs", holdMsMax),
      selector: given.selector ?? "",
    });
    return { message: held.map(toXml) };
  },
  Ack: (call, { token }) => settle(call, "ack", token),
  Nack: (call, { token, reject }) => settle(call, parseBoolean("reject", reject) ? "reject" : "nack", token),
};

async function settle({ gateway, asker }: Call, verdict: Verdict, tokens: readonly string[]): Promise<object> {
  await settleTokens(
    gateway,
    verdict,
    tokens.map((token) => token.trim()),
    asker,
  );
  return {};
}

export async function serveCall(gateway: Gateway, exchange: Exchange): Promise<Reply> {
  try {
    const call = await beginCall(gateway, exchange);
    const { operation, xml } = screen(await readText(gateway, exchange, requestBytesMax));
    const result = await operations[operation](call, codec.xmlToObject(xml).Body[operation]);
    return {
      status: 200,
      contentType,
      body: envelope(element(`${operation}Response`, result)),
    };
  } catch (error) {
    return fault(error);
  }
}

/** SOAP 1.1 wants the status 500 for a fault. Clients look for HTTP's own where a login is missing. */
function fault(error: unknown): Reply {
  const { code, message, outcome } = asRelaisError(error);
  const { status, headers } = errorReply(error);
  const mayPass = status >= 500 || headers?.["retry-after"] !== undefined;
  const faultCode = error instanceof EnvelopeError ? error.faultCode : mayPass ? "Server" : "Client";
  const detail = element("Failure", { code, outcome });
  const content = `<faultcode>soap:${faultCode}</faultcode><faultstring>${escapeXml(madeToFit(message))}</faultstring><detail>${detail}</detail>`;
  return {
    status: status === 401 ? status : 500,
    contentType,
    headers,
    body: envelope(`<soap:Fault>${content}</soap:Fault>`),
  };
}

/** The fields must be in the contract's order. If the library is told their type, it uses prefixes that it never declares. */
function element(name: string, fields: object): string {
  return codec.objectToDocumentXML(name, fields, "tns", namespace);
}

function envelope(content: string): string {
  return `<?xml version="1.0" encoding="utf-8"?><soap:Envelope xmlns:soap="${envelopeNamespace}"><soap:Body>${content}</soap:Body></soap:Envelope>`;
}

/** It needs no login, and names the address that it was asked for at. */
export function serveWsdl({ request, query }: Exchange): Reply {
  if (!/^wsdl=?$/i.test(query))
    throw new RelaisError("NOT_FOUND", "POST to this address. Its description is at /soap?wsdl.");
  const { host = "", "x-forwarded-proto": forwarded = "" } = request.headers;
  if (!/^([\w.-]{1,253}|\[[\da-f:.]{2,45}\])(:\d{1,5})?$/i.test(host))
    throw new RelaisError("INVALID_ARGUMENT", "The Host header must be a name or an address, with an optional port.");
  const isSecure = (request.socket as TLSSocket).encrypted || /^https\b/i.test(String(forwarded));
  return { status: 200, contentType, body: wsdlAt(`${isSecure ? "https" : "http"}://${host}/soap`) };
}
