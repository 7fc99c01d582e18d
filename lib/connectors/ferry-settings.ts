import { z } from "zod";
import { describe } from "../errors/relais-error.js";
import { containerKinds, parseTypedJson } from "../message/text-values.js";
import {
  connectorSchema,
  loginShape,
  secret,
  serverList,
  sourceAddress,
  targetAddress,
  tlsSwitch,
} from "./settings.js";

const property = z.unknown().transform((value, context) => {
  try {
    const typed = parseTypedJson(JSON.stringify(value));
    if (!containerKinds.includes(typed.kind?.$case ?? "")) return typed;
    context.addIssue("it must be a single value");
  } catch (error) {
    context.addIssue(describe(error).replace(/\.$/, ""));
  }
  return z.NEVER;
});

const addresses = "it must be an address, or a list of up to 100 different ones";

export const routeSchema = connectorSchema(
  {
    type: z.never("a route has no type"),
    to: z.preprocess(
      (value) => (typeof value === "string" ? [value] : value),
      z
        .array(targetAddress, addresses)
        .min(1, addresses)
        .max(100, addresses)
        .refine((all) => new Set(all).size === all.length, addresses),
    ),
    properties: z.record(z.string().min(1), property, "it must be a mapping of names to values"),
  },
  "from",
  "to",
).refine(({ from, to }) => !to.includes(from), "it leads back to its own source");

export const relaisSchema = connectorSchema(
  {
    servers: serverList,
    remote: sourceAddress,
    ...loginShape,
    tls: tlsSwitch,
    token: secret,
  },
  "servers",
  "remote",
).refine(
  ({ from, remote }) => from === undefined || !/[*>]/.test(remote),
  "nothing can be sent to a remote address with wildcards",
);

export type RouteSettings = z.infer<typeof routeSchema>;
export type RelaisSettings = z.infer<typeof relaisSchema>;
