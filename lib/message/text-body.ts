// A body of any kind as plain bytes, for protocols that name the kind in a header.
import { isUtf8 } from "node:buffer";
import type { Message } from "../../gen/relais/v1/message.js";
import { quote, RelaisError } from "../errors/relais-error.js";
import { invalidMessage } from "./limits.js";
import type { BodyKind } from "./message-view.js";
import { parseTypedJson, toTypedJson } from "./text-values.js";

type Body = NonNullable<Message["body"]>;

export const allBodyKinds: readonly BodyKind[] = ["none", "text", "bytes", "json", "map", "stream", "value"];

/** Only bytes stay as they are. All else is UTF-8, and typed values are typed JSON. */
export function bodyToBytes(body: Message["body"]): Uint8Array {
  return body?.$case === "bytes" ? body.value : Buffer.from(bodyToText(body));
}

export function bodyToText(body: Exclude<Message["body"], { $case: "bytes" }>): string {
  if (body?.$case === "map") return toTypedJson({ kind: body });
  if (body?.$case === "stream") return toTypedJson({ kind: { $case: "list", value: body.value } });
  return body?.$case === "value" ? toTypedJson(body.value) : (body?.value ?? "");
}

export function bodyFromBytes(kind: string, bytes: Buffer): Message["body"] {
  if (kind === "bytes") return { $case: kind, value: bytes };
  if (!allBodyKinds.includes(kind as BodyKind))
    throw invalidMessage(`the kind of its body must be one of ${allBodyKinds.join(", ")}, and not ${quote(kind)}`);
  if (!isUtf8(bytes)) throw invalidMessage(`its ${kind} body is not UTF-8`);
  const text = bytes.toString();
  if (kind === "text" || kind === "json") return { $case: kind, value: text };
  if (kind === "map" || kind === "stream") return parseContainer(kind, text);
  if (kind === "value") return { $case: kind, value: parseTypedJson(text) };
  if (text !== "") throw invalidMessage("it has a body, although its kind is none");
  return undefined;
}

export function parseContainer(kind: "map" | "stream", text: string): Extract<Body, { $case: "map" | "stream" }> {
  const parsed = parseTypedJson(text).kind;
  if (kind === "map" && parsed?.$case === "map") return parsed;
  if (kind === "stream" && parsed?.$case === "list") return { $case: kind, value: parsed.value };
  const shape = kind === "map" ? "object" : "array";
  throw new RelaisError("INVALID_ARGUMENT", `A ${kind} must be written as a JSON ${shape}.`);
}

/** Text that is compressed, or in another character set, stays bytes, so that it arrives as it was sent. */
export function kindOfMediaType(contentType: string, contentEncoding = ""): "json" | "text" | "bytes" {
  const [, charset = "utf-8"] = /;\s*charset="?([^";\s]*)/i.exec(contentType) ?? [];
  if (!/^(utf-?8|us-ascii)$/i.test(charset) || !/^(identity)?$/i.test(contentEncoding)) return "bytes";
  if (/^\s*application\/([^;]*\+)?json\s*(;|$)/i.test(contentType)) return "json";
  return /^\s*(text\/|application\/([^;]*\+)?xml\s*(;|$))/i.test(contentType) ? "text" : "bytes";
}

/** For a message that names none. */
export function mediaTypeOfKind(kind: BodyKind): string {
  if (kind === "bytes" || kind === "none") return "application/octet-stream";
  return kind === "text" ? "text/plain; charset=utf-8" : "application/json";
}
