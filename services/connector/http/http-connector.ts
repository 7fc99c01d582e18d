import { Pool } from "undici";
import type { QueuedMessage } from "../../../client/message.js";
import type { Message } from "../../../gen/relais/v1/message.js";
import { covers } from "../../../lib/access/rights.js";
import type { HttpSettings } from "../../../lib/connectors/http-settings.js";
import { quote } from "../../../lib/errors/relais-error.js";
import { isTemporary } from "../../../lib/message/address.js";
import { headerValue, servedType, toHttpHeaders } from "../../../lib/message/http-headers.js";
import { bodyToBytes, mediaTypeOfKind } from "../../../lib/message/text-body.js";
import { Courier } from "../courier.js";
import { Fault } from "../failures.js";
import type { Job, Run } from "../job.js";
import { judge, toReply } from "./answers.js";
import { call } from "./call.js";

const defaults = { concurrency: 16, timeoutMs: 30_000, retries: 3 };

export const run: Run<HttpSettings> = async (job) => {
  const { settings } = job;
  const {
    concurrency = defaults.concurrency,
    timeout = defaults.timeoutMs,
    method = "POST",
    rate,
    ttl,
    idempotent,
  } = settings;
  const [url, fixed] = [new URL(settings.url), await fixedHeaders(job)];
  const connect = { ...(await job.tls(settings.tls)), timeout };
  const pool = new Pool(url.origin, { connections: concurrency, connect, headersTimeout: 0, bodyTimeout: 0 });
  job.atEnd(() => pool.destroy());
  const deliver = async (message: QueuedMessage): Promise<Message | undefined> => {
    checkReplyTo(job, message.replyTo);
    const request = {
      method,
      path: url.pathname + url.search,
      headers: { ...headersOf(message), ...fixed },
      body: bodyToBytes(message.content.body),
    };
    const answer = await call(pool, request, timeout);
    await judge(answer, settings.faultStatuses, job.clock.nowMs());
    return message.replyTo === undefined ? undefined : toReply(answer, message);
  };
  const retry = { retries: defaults.retries, ...settings.retry };
  await Courier.run(job, { concurrency, rate, ttl, idempotent, retry, deliver });
};

async function fixedHeaders(job: Job<HttpSettings>): Promise<Record<string, string>> {
  const { user, password, headers = {} } = job.settings;
  const fixed: Record<string, string> = {};
  if (user !== undefined)
    fixed.authorization = `Basic ${Buffer.from(`${user}:${(await job.secret(password)) ?? ""}`).toString("base64")}`;
  for (const [name, given] of Object.entries(headers)) {
    const value = typeof given === "string" ? given : ((await job.secret(given)) as string);
    // Here it stops the connector, where later it would fail every message.
    if (/[^\t -~]/.test(value)) throw new Error(`The header ${name} must be one line of ASCII.`);
    fixed[name.toLowerCase()] = value;
  }
  return fixed;
}

function headersOf(message: QueuedMessage): Record<string, string> {
  const headers = toHttpHeaders(message);
  headers["idempotency-key"] = headerValue(message.id);
  headers["content-type"] = servedType(message);
  if (message.bodyKind === "bytes" && /^[\w-]{1,40}$/.test(message.contentEncoding ?? "")) {
    headers["content-encoding"] = message.contentEncoding as string;
    headers["content-type"] = headerValue(message.contentType?.slice(0, 200) ?? mediaTypeOfKind("bytes"));
  }
  return headers;
}

/** The connector has all rights, and must not lend them to whoever may send to its queue. */
function checkReplyTo({ home, settings }: Job<HttpSettings>, replyTo: string | undefined): void {
  if (replyTo === undefined || isTemporary(replyTo)) return;
  const isAllowed = settings.replyTo === undefined ? !home.needsLogin() : covers(settings.replyTo, replyTo);
  if (!isAllowed) throw new Fault(`No call was made, since ${quote(replyTo)} is not among the connector's replyTo.`);
}
