// What the settings of all connectors are made of.
import { isAbsolute } from "node:path";
import { z } from "zod";
import { parseEndpoint } from "../config/endpoint.js";
import { duration, flag, lastingQueue, parsed, section, whole } from "../config/schema.js";
import { timerMsMax } from "../errors/settings.js";
import { formatAddress, parseAddress, temporaryShard } from "../message/address.js";
import { compileSelector } from "../selector/selector.js";

/** The connector's process reads it, so that it is in no record, backup or log. */
export type Secret = { env: string } | { file: string };

const byReference = "it must be { env: NAME } or { file: /ABSOLUTE/PATH }, which the connector's process reads";
export const secret: z.ZodType<Secret> = z.union(
  [z.strictObject({ env: z.string().min(1) }), z.strictObject({ file: z.string().refine(isAbsolute, byReference) })],
  byReference,
);

export const line = z
  .string("it must be text")
  .min(1, "it must not be empty")
  .max(1000, "it may have 1000 characters")
  .regex(/^\P{Cc}*$/u, "it must not have line breaks or other control characters");

export const waitTime = duration(1, timerMsMax);

export function urlWith(...schemes: string[]): z.ZodType<string> {
  const expected = `a URL that starts with ${schemes.map((scheme) => `${scheme}://`).join(" or ")}`;
  return parsed(expected, (text) => {
    const url = URL.canParse(text) ? new URL(text) : undefined;
    if (!url?.hostname || !schemes.includes(url.protocol.slice(0, -1))) throw new Error(`it must be ${expected}`);
    if (url.username || url.password) throw new Error("it must not hold a login; use user and password");
    return url.href;
  });
}

function destination(wildcards: boolean): z.ZodType<string> {
  return parsed("an address", (text) => {
    const address = parseAddress(text, wildcards);
    if (address.kind === "subscription" || temporaryShard(address) !== undefined)
      throw new Error("it must be a queue or topic that is not temporary");
    return formatAddress(address);
  });
}

export const sourceAddress = destination(true);
export const targetAddress = destination(false);

const tlsSettings = section({ ca: secret, cert: secret, key: secret, servername: line }).refine(
  ({ cert, key }) => !cert === !key,
  "it needs both cert and key, or neither",
);
export type TlsSettings = z.infer<typeof tlsSettings>;

export const tlsSwitch = z.union(
  [flag, tlsSettings],
  "it must be true, false, or a mapping of ca, cert, key and servername",
);

export const serverList = z
  .array(
    parsed("a host and port", (text) => parseEndpoint(text) && text),
    "it must be a list",
  )
  .min(1, "it must not be empty");

export const loginShape = { user: line, password: secret, tls: tlsSettings };

export const paceShape = {
  concurrency: whole(1, 4000),
  rate: z.number("it must be a number of messages a second").positive("it must be above 0"),
};

export const retrySettings = section({
  retries: whole(0, 60_000),
  interval: duration(),
  factor: z
    .number("it must be a number from 1 to 100")
    .min(1, "it must be at least 1")
    .max(100, "it must be at most 100"),
  maxInterval: duration(),
});

const commonShape = {
  type: z.string(),
  from: sourceAddress,
  to: targetAddress,
  selector: parsed("a selector", (text) => {
    compileSelector(text);
    return text.trim();
  }),
  faultQueue: lastingQueue,
  accepting: flag,
  sending: flag,
  stopTimeout: duration(0, timerMsMax),
};

type Shape = z.ZodRawShape;
type Output<Own extends Shape> = { [Name in keyof Own]?: z.output<Own[Name]> };
export type CommonSettings = Output<typeof commonShape>;

type All<Own extends Shape> = Output<Omit<typeof commonShape, keyof Own> & Own>;

/** The common settings and its own, of which the `required` ones must be given. */
export function connectorSchema<Own extends Shape, Name extends keyof All<Own> & string>(
  own: Own,
  ...required: Name[]
): z.ZodType<All<Own> & Required<Pick<All<Own>, Name>>> {
  return section({ ...commonShape, ...own }).superRefine((given: Record<string, unknown>, context) => {
    const missing = required.filter((name) => given[name] === undefined);
    if (missing.length > 0) context.addIssue(`it needs ${missing.join(" and ")}`);
  }) as z.ZodType<never>;
}
