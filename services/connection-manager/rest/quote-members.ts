import { invalidArgument } from "../../../lib/errors/relais-error.js";
import { batchMessagesMax, jsonDepthMax } from "../../../lib/message/limits.js";

/** That of a message's members, in {"messages": [{...}]}. */
const memberDepth = 3;
const [quotationMark, backslash, colon, comma] = Buffer.from('"\\:,');
const [openBrace, openBracket, closeBrace, closeBracket] = Buffer.from("{[}]");

/**
 * Turns the values of these members of each message into strings of their own source, since `JSON.parse` would round
 * their numbers. It checks no grammar: that is left to whoever parses the result, and those strings.
 */
export function quoteMembers(source: string, names: readonly string[]): string {
  let result = "";
  const met = new Set<string>();
  let [copied, depth, containers, keyStart, keyEnd, valueStart] = [0, 0, 0, 0, 0, -1];
  for (let at = 0; at < source.length; at++) {
    const sign = source.charCodeAt(at);
    if (sign === quotationMark) {
      keyStart = at;
      for (at++; at < source.length && source.charCodeAt(at) !== quotationMark; at++)
        if (source.charCodeAt(at) === backslash) at++;
      keyEnd = at + 1;
    } else if (sign === openBrace || sign === openBracket) {
      if (++depth > memberDepth + jsonDepthMax) throw invalidArgument(`A body may nest at most ${jsonDepthMax} deep.`);
      if (valueStart < 0 && ++containers > batchMessagesMax + 2)
        throw invalidArgument(`A batch may have at most ${batchMessagesMax} messages.`);
    } else if (sign === colon) {
      const name = depth === memberDepth && valueStart < 0 ? nameOf(source.slice(keyStart, keyEnd)) : "";
      if (met.has(name)) throw invalidArgument(`A message has its ${name} twice.`);
      if (names.includes(name)) {
        met.add(name);
        valueStart = at + 1;
      }
      keyStart = keyEnd;
    } else if (sign === comma || sign === closeBrace || sign === closeBracket) {
      if (depth === memberDepth && valueStart >= 0) {
        const value = source.slice(valueStart, at).trim();
        result += source.slice(copied, valueStart) + (value && JSON.stringify(value));
        [copied, valueStart] = [at, -1];
      }
      if (sign !== comma && --depth < memberDepth) met.clear();
    }
  }
  return result + source.slice(copied);
}

function nameOf(key: string): string {
  return key.slice(1, -1).replace(/\\u([\da-f]{4})/gi, (_, hex) => String.fromCharCode(Number.parseInt(hex, 16)));
}
