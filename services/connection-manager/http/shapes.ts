import { z } from "zod";
import { describe, RelaisError } from "../../../lib/errors/relais-error.js";

export const text = z.string().refine((value) => value.isWellFormed(), "It has half of a surrogate pair");

export function parseJson(source: string): unknown {
  try {
    return JSON.parse(source);
  } catch (error) {
    throw new RelaisError("INVALID_ARGUMENT", `The request is not JSON: ${describe(error)}`);
  }
}

/** The error names the place of the first fault. */
export function checkShape<Shape>(schema: z.ZodType<Shape>, value: unknown): Shape {
  const { data, error } = schema.safeParse(value);
  if (error === undefined) return data;
  const { path, message } = error.issues[0] as z.core.$ZodIssue;
  throw new RelaisError("INVALID_ARGUMENT", `In ${path.join(".") || "the request"}: ${message.slice(0, 200)}.`);
}
