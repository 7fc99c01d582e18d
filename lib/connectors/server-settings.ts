// What the connectors for mail and files have in common.
import { z } from "zod";
import { flag, parsed } from "../config/schema.js";
import { parseSize } from "../config/size.js";
import { bodyBytesMax } from "../message/limits.js";
import { loginShape, type Secret, type TlsSettings, urlWith, waitTime } from "./settings.js";

export interface ServerSettings {
  url: string;
  user?: string;
  password?: Secret;
  tls?: TlsSettings;
  plaintext?: boolean;
  timeout?: number;
}

export function serverShape(scheme: string): {
  [Name in keyof ServerSettings]-?: z.ZodType<ServerSettings[Name] & {}>;
} {
  const url = urlWith(scheme, `${scheme}s`).refine(
    (href) => /^\w+:\/\/[^/?#]+\/?$/.test(href),
    "it must have only a host and a port",
  );
  return { url, ...loginShape, plaintext: flag, timeout: waitTime };
}

export const maxSize = parsed("a size, such as 4MiB", parseSize).refine(
  (bytes) => bytes <= bodyBytesMax,
  "it must be at most 16MiB",
);

export function oneOf<const Word extends string>(...words: Word[]): z.ZodType<Word> {
  return z.enum(words, `it must be ${words.join(" or ")}`);
}

export function checkSecurity({ url, tls, plaintext }: Partial<ServerSettings>, context: z.RefinementCtx): void {
  if (plaintext && (tls !== undefined || /^\w+s:/.test(url ?? "")))
    context.addIssue("it asks for both TLS and plaintext");
}
