import type { Version } from "./frame-reader.js";

const escapes: Record<string, string> = { "\n": "\\n", "\r": "\\r", ":": "\\c", "\\": "\\\\", "\0": "\uFFFD" };

/** No version can carry a NUL, and 1.0 has no escapes. What would end a header or a frame early is changed even so. */
const special: Record<Version, { name: RegExp; value: RegExp }> = {
  "1.0": { name: /[\0\n\r:]/g, value: /[\0\n\r]/g },
  "1.1": { name: /[\0\n:\\]/g, value: /[\0\n:\\]/g },
  "1.2": { name: /[\0\n\r:\\]/g, value: /[\0\n\r:\\]/g },
};

const escapeOf = (character: string): string => escapes[character] as string;

export type HeaderList = [name: string, value: string | undefined][];

export function encodeFrame(version: Version, command: string, headers: HeaderList, body?: Uint8Array): Buffer {
  const patterns = special[version];
  let head = `${command}\n`;
  for (const [name, value] of headers)
    if (value !== undefined)
      head += `${name.replace(patterns.name, escapeOf)}:${value.replace(patterns.value, escapeOf)}\n`;
  head += "\n";
  const headBytes = Buffer.byteLength(head);
  const frame = Buffer.allocUnsafe(headBytes + (body?.length ?? 0) + 1);
  frame.write(head);
  if (body !== undefined) frame.set(body, headBytes);
  frame[frame.length - 1] = 0;
  return frame;
}
