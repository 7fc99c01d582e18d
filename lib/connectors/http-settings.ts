import { z } from "zod";
import { parsePattern } from "../access/rights.js";
import { duration, flag, lastingQueue, parsed, whole } from "../config/schema.js";
import { connectorSchema, line, loginShape, paceShape, retrySettings, secret, urlWith, waitTime } from "./settings.js";

const statuses = "it must be a list of HTTP statuses from 300 to 599";
const reservedHeader =
  /^(host|connection|content-length|transfer-encoding|upgrade|expect|keep-alive|idempotency-key)$/i;

export const httpSchema = connectorSchema(
  {
    url: urlWith("http", "https"),
    method: z.enum(["POST", "PUT", "PATCH"], "it must be POST, PUT or PATCH"),
    headers: z
      .record(
        z.string(),
        z.union([line, secret], "it must be a line of text, { env: NAME } or { file: /ABSOLUTE/PATH }"),
        "it must be a mapping",
      )
      .superRefine((headers, context) => {
        for (const [name, value] of Object.entries(headers)) {
          const refuse = (message: string): void => context.addIssue({ code: "custom", path: [name], message });
          if (!/^[\w!#$%&'*+.^`|~-]+$/.test(name) || reservedHeader.test(name))
            refuse("it is no header that can be set");
          if (/authorization|cookie/i.test(name) && typeof value === "string")
            refuse("it is a secret, so give { env: NAME } or { file: PATH }");
        }
      }),
    ...loginShape,
    ...paceShape,
    timeout: waitTime,
    idempotent: flag,
    retry: retrySettings,
    ttl: duration(1),
    faultStatuses: z.array(whole(300, 599), statuses),
    replyTo: z.array(parsed("an address pattern", parsePattern), "it must be a list of address patterns"),
    errorQueue: lastingQueue,
    timeoutQueue: lastingQueue,
    expiredQueue: lastingQueue,
  },
  "from",
  "url",
);

export type HttpSettings = z.infer<typeof httpSchema>;
