import { describe, quote, RelaisError } from "../../../lib/errors/relais-error.js";
import { KiB, MiB, requestBytesMax } from "../../../lib/message/limits.js";
import type { Gateway } from "../gateway.js";
import { intakeIsFull } from "../send-all-or-none.js";
import { type Exchange, HttpError } from "./route.js";

const silentMsMax = 10_000;
/** Half of the intake, so that slow uploads cannot stop the other senders. */
const unfinishedBytesMax = 128 * MiB;
/** An ack must get through when all is full, since that is what makes room. */
const smallBytesMax = 64 * KiB;
/** Many clients read no answer before they have sent all, so this much of a refused body is read and dropped. */
const droppedBytesMax = 2 * requestBytesMax;

const unfinished = new WeakMap<Gateway, { bytes: number }>();
const utf8 = new TextDecoder("utf-8", { fatal: true });

/** What has been read counts against the gateway's intake until the body is whole. */
export function readBody(gateway: Gateway, { request, response }: Exchange, bytesMax: number): Promise<Buffer> {
  const tooLarge = (): RelaisError =>
    new RelaisError("MESSAGE_TOO_LARGE", `The request's body is longer than ${bytesMax} bytes.`);
  const declared = Number(request.headers["content-length"] ?? 0);
  const asksFirst = request.headers.expect !== undefined;
  if (declared > (asksFirst ? bytesMax : droppedBytesMax)) return Promise.reject(tooLarge());
  if (asksFirst) response.writeContinue();
  const all = unfinished.get(gateway) ?? { bytes: 0 };
  unfinished.set(gateway, all);

  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let [read, counted, silentMs] = [0, 0, 0];
    let refusal = declared > bytesMax ? tooLarge() : undefined;
    const count = (bytes: number): void => {
      counted += bytes;
      all.bytes += bytes;
      gateway.intakeBytes += bytes;
    };
    const finish = (failure = refusal): void => {
      gateway.tickers.delete(tick);
      request.off("data", take).off("end", finish).off("close", onClose);
      count(-counted);
      if (failure !== undefined) reject(failure);
      else resolve(chunks.length === 1 ? (chunks[0] as Buffer) : Buffer.concat(chunks));
    };
    const take = (chunk: Buffer): void => {
      silentMs = 0;
      read += chunk.length;
      if (read > bytesMax) refusal ??= tooLarge();
      if (read > smallBytesMax && (gateway.intakeFull || all.bytes >= unfinishedBytesMax)) refusal ??= intakeIsFull();
      if (refusal === undefined) chunks.push(chunk);
      else chunks.length = 0;
      count(refusal === undefined ? chunk.length : -counted);
      if (read > droppedBytesMax) finish();
    };
    const tick = (elapsedMs: number): void => {
      silentMs += elapsedMs;
      if (silentMs > silentMsMax)
        finish(refusal ?? new HttpError(408, "TIMEOUT", `The rest of the body did not come for ${silentMsMax} ms.`));
    };
    const onClose = (): void =>
      finish(new RelaisError("MALFORMED_FRAME", "The request ends in the middle of its body."));
    gateway.tickers.add(tick);
    request.on("data", take).on("end", finish).on("close", onClose);
    if (request.destroyed) onClose();
  });
}

/** For a document that the broker itself reads. A byte order mark is dropped. */
export async function readText(gateway: Gateway, exchange: Exchange, bytesMax: number): Promise<string> {
  const bytes = await readBody(gateway, exchange, bytesMax);
  const { "content-encoding": encoding = "identity" } = exchange.request.headers;
  if (encoding !== "identity")
    throw new HttpError(415, "UNSUPPORTED", `This request cannot be compressed, and it names ${quote(encoding)}.`);
  try {
    return utf8.decode(bytes);
  } catch (error) {
    throw new RelaisError("INVALID_ARGUMENT", `The request is not in UTF-8: ${describe(error)}`);
  }
}
