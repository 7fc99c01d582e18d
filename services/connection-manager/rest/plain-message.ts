// A message as an HTTP body with headers.

import { isUtf8 } from "node:buffer";
import type { IncomingMessage } from "node:http";
import type { Message } from "../../../gen/relais/v1/message.js";
import { quote } from "../../../lib/errors/relais-error.js";
import { httpNames, servedType, toHttpHeaders } from "../../../lib/message/http-headers.js";
import { invalidMessage } from "../../../lib/message/limits.js";
import { bodyFromBytes, bodyToBytes, kindOfMediaType } from "../../../lib/message/text-body.js";
import { fromTextHeaders, sentHeaderNames } from "../../../lib/message/text-headers.js";
import { parseProperties } from "../../../lib/message/text-properties.js";
import type { Held } from "../http/messaging.js";
import type { Reply } from "../http/route.js";
import { verdicts } from "./endpoints.js";

const knownNames = new Set(Object.values(httpNames));

/** Typed by nobody: curl and others send it unless they are told otherwise. */
const formType = /^application\/x-www-form-urlencoded\s*(;|$)/i;
const byteOrderMark = Buffer.from("\uFEFF");

/** Headers that only a received message has are passed over, so that one can be sent on as it came. */
export function fromRequest(request: IncomingMessage, bytes: Buffer): Message {
  const { headers } = request;
  for (const name in headers) {
    if (name.startsWith("relais-") && !knownNames.has(name)) throw invalidMessage(`there is no header ${quote(name)}`);
  }
  const given: Parameters<typeof fromTextHeaders>[0] = {};
  for (const header of sentHeaderNames) given[header] = textOf(request, httpNames[header]);
  if (!formType.test(headers["content-type"] ?? "")) given.contentType ??= textOf(request, "content-type");
  given.contentEncoding ??= textOf(request, "content-encoding");
  const message = fromTextHeaders(given, (header) => httpNames[header]);
  const { contentType, contentEncoding } = given;
  const kind =
    textOf(request, httpNames.kind) ??
    (contentType
      ? kindOfMediaType(contentType, contentEncoding)
      : !contentEncoding && isUtf8(bytes)
        ? "text"
        : "bytes");
  // Editors write one, and it is no part of JSON.
  const isMarked =
    kind !== "text" && kind !== "bytes" && bytes[0] === 0xef && byteOrderMark.equals(bytes.subarray(0, 3));
  message.body = bodyFromBytes(kind, isMarked ? bytes.subarray(3) : bytes);
  message.properties = parseProperties(utf8Of(request, httpNames.properties));
  return message;
}

/** A value in quotes is a JSON string, which can spell any text in ASCII. */
export function textOf(request: IncomingMessage, name: string): string | undefined {
  const value = utf8Of(request, name);
  if (!value?.startsWith('"')) return value;
  try {
    const text: string = JSON.parse(value);
    if (text.isWellFormed()) return text;
  } catch {}
  throw invalidMessage(`its header ${name} starts with a quote, and is not a JSON string of whole characters`);
}

function utf8Of(request: IncomingMessage, name: string): string | undefined {
  const value = request.headers[name] as string | undefined;
  if (value === undefined) return undefined;
  // Node joins the values of a repeated header, which HTTP allows only for lists.
  if (
    value.includes(", ") &&
    name !== "tracestate" &&
    name !== "content-encoding" &&
    request.headersDistinct[name]?.length !== 1
  )
    throw invalidMessage(`its header ${name} is given twice`);
  if (!/[\x80-\xff]/.test(value)) return value;
  const bytes = Buffer.from(value, "latin1");
  if (isUtf8(bytes)) return bytes.toString();
  throw invalidMessage(`its header ${name} is not UTF-8; write it as a JSON string with \\u escapes`);
}

export function toReply({ message, token }: Held): Reply {
  const headers = {
    ...toHttpHeaders(message),
    link: verdicts.map((verdict) => `</v1/deliveries/${token}/${verdict}>; rel="${verdict}"`).join(", "),
    [httpNames.token]: token,
    // A body may be a page, which must not run in the console's origin.
    "content-disposition": "attachment",
    "content-security-policy": "sandbox; default-src 'none'; frame-ancestors 'none'",
  };
  return {
    status: 200,
    headers,
    body: bodyToBytes(message.content.body),
    contentType: servedType(message),
  };
}
