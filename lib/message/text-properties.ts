// Properties as one object of typed JSON. A header for each would lose the case of their names.

import type { Message } from "../../gen/relais/v1/message.js";
import { asRelaisError, quote, RelaisError } from "../errors/relais-error.js";
import { invalidMessage } from "./limits.js";
import { containerKinds, parseTypedJson, toTypedJson } from "./text-values.js";

export function parseProperties(json: string | undefined): Message["properties"] {
  if (json === undefined) return undefined;
  try {
    const { kind } = parseTypedJson(json);
    if (kind?.$case !== "map") throw invalidMessage("they are not a JSON object");
    return new Map(
      kind.value.pairs?.map(({ key, value = {} }) => {
        if (key?.kind?.$case !== "string") throw invalidMessage("a name is not a string");
        if (containerKinds.includes(value.kind?.$case ?? ""))
          throw invalidMessage(`the property ${quote(key.kind.value)} must be a single value`);
        return [key.kind.value, value];
      }),
    );
  } catch (error) {
    const example = 'Properties are written as in {"region": "eu", "total": 12}.';
    throw new RelaisError("INVALID_MESSAGE", `${example} ${asRelaisError(error).message}`);
  }
}

export function spellProperties(properties: Message["properties"]): string | undefined {
  if (!properties?.size) return undefined;
  const pairs = Array.from(properties, ([name, value]) => ({
    key: { kind: { $case: "string" as const, value: name } },
    value,
  }));
  return toTypedJson({ kind: { $case: "map", value: { pairs } } });
}
