import { z } from "zod";
import type { IssuerRecord, Quotas } from "../../../lib/access/access-record.js";
import { parsePattern } from "../../../lib/access/rights.js";
import { isLoopback } from "../../../lib/config/endpoint.js";
import { check, flag, invalidConfig, parsed, section, whole, withoutNulls } from "../../../lib/config/schema.js";

const passwordBytesMax = 1024;

const text = z.string("it must be text").min(1, "it must not be empty").max(1000, "it may have 1000 characters");
const patterns = z
  .array(parsed("an address pattern", parsePattern), "it must be a list of address patterns")
  .max(1000, "it may have 1000 patterns");
const count = whole(0, 1_000_000_000);

const quotasSchema = section({
  connections: whole(1, 1_000_000),
  consumers: count,
  destinations: whole(0, 100_000),
  sendRate: count,
});

const userSchema = section({
  password: z
    .string("it must be { env: NAME }, { file: PATH } or text, with quotes around one of digits only")
    .refine(
      (password) => password !== "" && Buffer.byteLength(password) <= passwordBytesMax,
      `it must have 1 to ${passwordBytesMax} bytes`,
    ),
  certificate: flag,
  token: section({ issuer: text, subject: text }).refine(
    ({ issuer, subject }) => issuer && subject,
    "it needs an issuer and a subject",
  ),
  rights: section({ send: patterns, consume: patterns, create: patterns, administer: patterns }),
  limits: quotasSchema,
});

const publicKey = z
  .looseObject({ kty: z.enum(["RSA", "EC", "OKP"], "each key must be a public RSA, EC or OKP key") })
  .refine((key) => !("d" in key), "it must not hold a private key");
const keySet = z.looseObject(
  { keys: z.array(publicKey, 'it needs a list of "keys"') },
  "it must be a JSON Web Key Set",
);

const issuerSchema = section({
  audience: text,
  kubernetes: flag,
  issuer: text,
  jwksUrl: text.refine(isSafeUrl, "it must be an https URL without a password, or http on loopback"),
  jwks: z.preprocess((value) => (typeof value === "string" ? jsonOrText(value) : value), keySet),
}).refine(
  ({ kubernetes, issuer, jwksUrl, jwks }) =>
    [kubernetes, jwksUrl, jwks].filter(Boolean).length === 1 && !issuer === Boolean(kubernetes),
  "it needs either kubernetes: true, or an issuer with one of jwksUrl and jwks",
);

export type UserWishes = z.infer<typeof userSchema>;

export function checkUser(name: string, config: unknown): UserWishes {
  if (!/^[\w@.-]{1,64}$/.test(name))
    throw invalidConfig(["users", name], 'a name may have up to 64 letters, digits, "_", "-", "." and "@"');
  return check(userSchema, withoutNulls(config), ["users", name]);
}

export function checkIssuer(name: string, config: unknown): IssuerRecord {
  return { audience: "relais", ...check(issuerSchema, withoutNulls(config, 1), ["issuers", name]) };
}

export function checkQuotas(config: unknown): Quotas {
  return check(quotasSchema, withoutNulls(config ?? {}), ["limits"]);
}

function isSafeUrl(value: string): boolean {
  const url = URL.canParse(value) ? new URL(value) : undefined;
  return url?.password === "" && (url.protocol === "https:" || (url.protocol === "http:" && isLoopback(url.hostname)));
}

function jsonOrText(value: string): unknown {
  try {
    return JSON.parse(value);
  } catch {
    return value;
  }
}
