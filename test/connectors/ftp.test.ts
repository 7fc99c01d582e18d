import fc from "fast-check";
import { expect, test } from "vitest";
import { defineConnector } from "../../lib/connectors/definition.js";
import { fromWire, isPlainName, taggedName, toWire } from "../../services/connector/ftp/names.js";

test("any wish gives a short name within the folder that keeps its tag", () => {
  const unit = fc.constantFrom("/", "\\", "..", ".", "\r\n", "\0", "\ud800", "😀".repeat(30), "a", " ");
  fc.assert(
    fc.property(fc.string({ unit, maxLength: 30 }), (wish) => {
      const name = taggedName(wish, "f".repeat(32));
      expect(name).toMatch(/^(?![-.])[^/\\\p{Cc}]+-f{32}(\.\w+)?$/u);
      expect(toWire(name).length).toBeLessThanOrEqual(255);
      expect(fromWire(toWire(name))).toBe(name);
    }),
  );
});

test.each(["", "..", "a/b", "..\\a", "\\a", "a\r\nDELE b"])("%j is no plain name", (name) => {
  expect(isPlainName(name)).toBe(false);
});

test.each([
  [{ to: "q", url: "ftp://files.example/in" }, /only a host and a port/],
  [{ to: "q", folder: "a\r\nDELE b" }, /line breaks/],
  [{ to: "q", maxSize: "17MiB" }, /at most 16MiB/],
  [{ from: "q", tag: false, concurrency: 2 }, /concurrency must be 1/],
  [{ from: "q", marker: ".ready" }, /only a connector with to/],
  [{ from: "q", source: { url: "ftp://files.example" } }, /needs url and folder/],
])("bad settings are refused: %j", (settings, cause) => {
  const config = { type: "ftp", url: "ftp://files.example", ...settings };
  expect(() => defineConnector("c", { section: "connectors", config })).toThrow(cause);
});
