import { posix } from "node:path";

/** With its tag, a name stays below the usual limit of 255 bytes. */
const stemBytesMax = 180;
const awkward = /[\p{Cc}\p{Cs}/\\:*?"<>|]|^[-.~ ]/gu;

/** The client speaks Latin-1, where each byte is a character, so that names in any encoding survive. */
export const toWire = (text: string): string => Buffer.from(text).toString("latin1");
export const fromWire = (name: string): string => Buffer.from(name, "latin1").toString();

/** Whether it can only mean a file of the current folder. */
export function isPlainName(name: string): boolean {
  return !/^\.{0,2}$|[/\0\r\n]|(^|\\)\.\.(\\|$)|^\\/.test(name);
}

export function isTemporaryName(name: string): boolean {
  return /^\.|^~\$|\.(tmp|temp|part|partial|filepart|crdownload)$/i.test(name);
}

/** Whether any server takes it as it is. Some drop a dot or space at the end. */
export function isPortableName(name: string): boolean {
  return name.search(awkward) < 0 && /[^. ]$/.test(name) && Buffer.byteLength(name) <= 255;
}

/** A name that any server takes, is as near to the wish as can be, and is unique if the tag is. */
export function taggedName(wish: string, tag: string): string {
  const safe = (wish || "file").replace(awkward, "_");
  const [ending = ""] = /^\.\w{1,16}$/.exec(posix.extname(safe)) ?? [];
  const { read } = new TextEncoder().encodeInto(
    safe.slice(0, safe.length - ending.length),
    new Uint8Array(stemBytesMax),
  );
  return `${safe.slice(0, read)}-${tag}${ending}`;
}
