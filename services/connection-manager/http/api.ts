import { quote, RelaisError } from "../../../lib/errors/relais-error.js";
import { KiB, timeoutMsDefault } from "../../../lib/message/limits.js";
import type { Gateway } from "../gateway.js";
import { apiCalls } from "./api-calls.js";
import { readText } from "./request-body.js";
import { type Exchange, jsonReply, type Reply } from "./route.js";
import { parseJson } from "./shapes.js";

const bodyBytesMax = 1024 * KiB;

/** Serves POST /api/CALL. Each request logs in by itself, so any connection manager can answer it. */
export async function serveApi(gateway: Gateway, exchange: Exchange): Promise<Reply> {
  const pass = await exchange.logIn();
  const name = exchange.path.slice("/api/".length);
  if (!Object.hasOwn(apiCalls, name))
    throw new RelaisError("NOT_FOUND", `There is no call ${quote(name)}, only ${Object.keys(apiCalls).join(", ")}.`);
  const call = apiCalls[name as keyof typeof apiCalls];
  return jsonReply(await call(gateway, await readJson(gateway, exchange), { pass, timeoutMs: timeoutMsDefault }));
}

async function readJson(gateway: Gateway, exchange: Exchange): Promise<unknown> {
  // A page of another origin cannot send this type without asking first.
  if (!/^application\/json\s*(;|$)/i.test(exchange.request.headers["content-type"] ?? ""))
    throw new RelaisError("INVALID_ARGUMENT", "The request's Content-Type must be application/json.");
  return parseJson((await readText(gateway, exchange, bodyBytesMax)) || "{}");
}
