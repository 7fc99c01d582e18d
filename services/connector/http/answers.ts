import { isUtf8 } from "node:buffer";
import { randomUUID } from "node:crypto";
import { SaxesParser } from "saxes";
import type { QueuedMessage } from "../../../client/message.js";
import type { Message } from "../../../gen/relais/v1/message.js";
import { checkJson } from "../../../lib/message/check-json.js";
import { bodyFromBytes, kindOfMediaType } from "../../../lib/message/text-body.js";
import { encodeValue } from "../../../lib/message/values.js";
import { Fault, Setback } from "../failures.js";
import type { Answer } from "./call.js";
import { excerptOf } from "./excerpt.js";

const soapNamespaces = ["http://schemas.xmlsoap.org/soap/envelope/", "http://www.w3.org/2003/05/soap-envelope"];
/** A proxy says that it does not know what the service did. */
const unknownStatuses = [502, 504];

/** Throws unless the service has taken the message. */
export async function judge(
  answer: Answer,
  faultStatuses: readonly number[] | undefined,
  nowMs: number,
): Promise<void> {
  const { status, headers, body } = answer;
  const isXml = /xml/i.test(headerOf(answer, "content-type"));
  if (status < 300 && !isXml) return;
  const reply = await excerptOf(body, headerOf(answer, "content-encoding"));
  const isSoap = isXml && isSoapFault(reply);
  if (status < 300 && !isSoap) return;
  const notes = { status, reply };
  const cause = `The service has answered with ${isSoap ? "a SOAP fault" : `the status ${status}`}.`;
  const isFault =
    faultStatuses?.includes(status) ?? (isSoap || (status >= 400 && status < 500 && status !== 408 && status !== 429));
  if (isFault || status < 300) throw new Fault(cause, notes);
  const wish = String(headers["retry-after"] ?? "").trim();
  const retryAfterMs = (/^\d+$/.test(wish) ? 1000 * Number(wish) : Date.parse(wish) - nowMs) || undefined;
  const isOutcomeUnknown = unknownStatuses.includes(status);
  throw new Setback(status === 504 ? "timeout" : "error", cause, { notes, retryAfterMs, isOutcomeUnknown });
}

export function toReply(answer: Answer, request: QueuedMessage): Message {
  const { status, body, isWhole } = answer;
  if (!isWhole) throw new Fault("The service has taken the message, but its reply is larger than 16 MiB.", { status });
  const [contentType, contentEncoding] = [headerOf(answer, "content-type"), headerOf(answer, "content-encoding")];
  const { identity, correlation, annotations } = request.content;
  const own: Message["correlation"] =
    identity?.$case === "typedId"
      ? { $case: "typedCorrelationId", value: identity.value }
      : { $case: "correlationId", value: request.id };
  const kind = kindOfMediaType(contentType, contentEncoding);
  return {
    identity: { $case: "id", value: `ID:${randomUUID()}` },
    timestampMs: BigInt(Date.now()),
    correlation: correlation ?? own,
    // What is not what it claims to be must still arrive.
    body:
      body.length === 0
        ? undefined
        : bodyFromBytes(isUtf8(body) && (kind !== "json" || isJson(body)) ? kind : "bytes", body),
    properties: new Map([["relais_status", encodeValue(status, 0)]]),
    annotations: new Map(Array.from(annotations ?? []).filter(([name]) => name.startsWith("trace"))),
    ...{ contentType, contentEncoding },
  };
}

function headerOf({ headers }: Answer, name: string): string {
  return String(headers[name] ?? "");
}

function isJson(bytes: Buffer): boolean {
  try {
    checkJson(bytes, 0, bytes.length);
    return true;
  } catch {
    return false;
  }
}

function isSoapFault(xml: string): boolean {
  if (!xml.includes("Fault")) return false;
  const [parser, path] = [new SaxesParser({ xmlns: true }), [] as string[]];
  let isFault = false;
  parser.on("opentag", ({ local, uri }) => {
    path.push(soapNamespaces.includes(uri) ? local : "");
    isFault ||= path.length === 3 && path.join() === "Envelope,Body,Fault";
  });
  parser.on("closetag", () => path.pop());
  parser.on("error", () => {});
  parser.write(xml);
  return isFault;
}
