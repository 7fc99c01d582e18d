import type { IncomingMessage } from "node:http";
import { isLoopback } from "../../../lib/config/endpoint.js";
import { quote, RelaisError } from "../../../lib/errors/relais-error.js";
import type { Rule } from "../../../lib/errors/settings.js";

export interface OriginRules {
  readonly isOnLoopback: boolean;
  readonly hasTls: boolean;
  readonly allowedOrigins: readonly string[];
}

export const someOrigins: Rule = {
  expected: 'a list of origins as browsers write them, such as "https://app.example.com:8443", with no path',
  accepts: (value) =>
    Array.isArray(value) &&
    value.every((text) => typeof text === "string" && URL.canParse(text) && new URL(text).origin === text),
};

/** Keeps out the web pages that a user happens to have open, which can reach whatever the user's browser can. */
export function checkOrigin(
  { headers }: IncomingMessage,
  rules: OriginRules,
  configured: readonly string[] = [],
): void {
  const { host = "localhost", origin } = headers;
  // A web page can point its own name at 127.0.0.1, and would then be let in by the browser.
  if (rules.isOnLoopback && !isLoopback(host.replace(/:\d+$/, "").replace(/^\[|\]$/g, "")))
    throw new RelaisError("PERMISSION_DENIED", "This server answers only under a loopback name.");
  // A port without TLS may be behind a proxy that has it.
  const isOwn = origin === `https://${host}` || (!rules.hasTls && origin === `http://${host}`);
  if (origin !== undefined && !isOwn && !rules.allowedOrigins.includes(origin) && !configured.includes(origin))
    throw new RelaisError(
      "PERMISSION_DENIED",
      `Pages from ${quote(origin)} may not use this server. To allow them, add that to allowedOrigins in the configuration.`,
    );
}

/** An image, a script or a link of another site names no origin, and the browser sends its user's certificate along. */
export function checkNotEmbedded({ headers }: IncomingMessage): void {
  const site = headers["sec-fetch-site"];
  if (headers.origin === undefined && site !== undefined && site !== "same-origin" && site !== "none")
    throw new RelaisError(
      "PERMISSION_DENIED",
      "A request from another site must name its origin, as those with CORS do.",
    );
}
