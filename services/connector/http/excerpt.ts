import type { Transform } from "node:stream";
import { createBrotliDecompress, createUnzip } from "node:zlib";
import { KiB } from "../../../lib/message/limits.js";

/** A SOAP fault is the first thing in its body, and a note shows no more. */
const excerptBytesMax = 64 * KiB;
const unpackers = new Map<string, () => Transform>([
  ["gzip", createUnzip],
  ["deflate", createUnzip],
  ["br", createBrotliDecompress],
]);
/** XML in UTF-16 must begin with one of these. */
const byteOrderMarks: Record<string, string> = { fffe: "utf-16le", feff: "utf-16be" };

/** The beginning of an answer, as text. */
export async function excerptOf(body: Buffer, contentEncoding: string): Promise<string> {
  const unpacker = unpackers.get(contentEncoding.toLowerCase())?.();
  const bytes = unpacker === undefined ? body : await beginningOf(unpacker.end(body));
  return new TextDecoder(byteOrderMarks[bytes.toString("hex", 0, 2)]).decode(bytes.subarray(0, excerptBytesMax));
}

async function beginningOf(unpacker: Transform): Promise<Buffer> {
  let bytes = Buffer.alloc(0);
  try {
    for await (const chunk of unpacker) {
      bytes = Buffer.concat([bytes, chunk]);
      if (bytes.length >= excerptBytesMax) break;
    }
  } catch {
    // The status of an answer that is damaged or cut short still counts.
  }
  return bytes;
}
