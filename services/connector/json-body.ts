import type { z } from "zod";
import { describe } from "../../lib/errors/relais-error.js";
import { Fault } from "./failures.js";

/** For a message whose type promises a shape. */
export function readJsonBody<Shape>(type: string, schema: z.ZodType<Shape>, body: Uint8Array): Shape {
  try {
    const { data, error } = schema.safeParse(JSON.parse(new TextDecoder("utf-8", { fatal: true }).decode(body)));
    const issue = error?.issues[0];
    if (issue !== undefined) throw new Error([...issue.path, issue.message].join(": "));
    return data as Shape;
  } catch (error) {
    throw new Fault(`Its body is no ${type}: ${describe(error)}`);
  }
}
