import fc from "fast-check";
import { expect, test } from "vitest";
import { RelaisError } from "../../lib/errors/relais-error.js";
import { FrameReader } from "../../lib/stomp/frame-reader.js";
import { encodeFrame } from "../../lib/stomp/frame-writer.js";

const settings = { seed: 7, numRuns: 2000 };
const cuts = fc.array(fc.integer({ min: 1, max: 40 }), { minLength: 1 });

/** The frames, and then the error's code if there is one. */
function readAll(bytes: Buffer, sizes: number[]) {
  const reader = Object.assign(new FrameReader(), { version: "1.2" });
  const read = [];
  try {
    for (let [at, index] = [0, 0]; at < bytes.length; index++) {
      const size = sizes[index % sizes.length];
      reader.push(bytes.subarray(at, at + size));
      at += size;
      for (let frame = reader.next(); frame; frame = reader.next()) read.push(frame);
    }
  } catch (error) {
    if (!(error instanceof RelaisError)) throw error;
    read.push(error.code);
  }
  return read;
}

test("frames are read back as they were written, however the stream is cut", () => {
  const text = (minLength: number) => fc.string({ unit: fc.constantFrom(..."a: \\\r\nné😀"), minLength });
  const frame = fc.record({
    headers: fc.uniqueArray(fc.tuple(text(1), text(0)), { selector: ([name]) => name }),
    body: fc.uint8Array(),
  });
  fc.assert(
    fc.property(fc.array(frame, { maxLength: 4 }), cuts, (frames, sizes) => {
      const whole = frames.map(({ headers, body }) => ({
        command: "SEND",
        headers: new Map([...headers, ["content-length", String(body.length)]]),
        body: Buffer.from(body),
      }));
      const bytes = whole.flatMap(({ headers, body }) => [
        encodeFrame("1.2", "SEND", [...headers], body),
        Buffer.from("\r\n"),
      ]);
      expect(readAll(Buffer.concat(bytes), sizes)).toEqual(whole);
    }),
    settings,
  );
});

test("any input gives frames or a typed error, and the same however it is cut", () => {
  const pieces = [
    "SEND",
    "\n",
    "\n\n",
    "\r\n",
    "\0",
    ":",
    "a:b\n",
    "\\",
    "\\c",
    "content-length:",
    "3",
    "99999999999",
    "\xff",
  ];
  fc.assert(
    fc.property(fc.array(fc.constantFrom(...pieces), { maxLength: 40, size: "max" }), cuts, (parts, sizes) => {
      const bytes = Buffer.from(parts.join(""), "latin1");
      expect(readAll(bytes, sizes)).toEqual(readAll(bytes, [bytes.length]));
    }),
    { ...settings, numRuns: 10_000 },
  );
});

test.each(["1.0", "1.1", "1.2"] as const)("in %s no header can end a line or a frame", (version) => {
  const reader = Object.assign(new FrameReader(), { version });
  reader.push(encodeFrame(version, "MESSAGE", [["a:b\n", "x\n\n\0ERROR\nforged:yes"]]));
  expect([reader.next().headers.size, reader.next(), reader.isMidFrame]).toEqual([1, undefined, false]);
});
