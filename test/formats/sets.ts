// A set is a folder with a backup, and with gzipped JSON that maps paths to files' bytes or etcd's keys to values.
import { mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { gunzipSync, gzipSync } from "node:zlib";
import { onTestFinished, vi } from "vitest";
import { systemClock } from "../../lib/host/clock.js";
import { scratch } from "../support/scratch.js";

export const setsFolder = fileURLToPath(new URL("sets", import.meta.url));
export const writtenAtMs = Date.UTC(2020, 0, 1);

/** The brokers and clients of this test live from that moment on, whatever the date is. */
export function startClockAt(startMs: number) {
  const originMs = performance.now();
  const spy = vi.spyOn(systemClock, "nowMs");
  spy.mockImplementation(() => startMs + Math.floor(performance.now() - originMs));
  onTestFinished(() => spy.mockRestore());
}

/** All but the lock, which has a process id. As Latin-1 the bytes compress better than as base64. */
export function filesIn(directory: string): Record<string, string> {
  const paths = readdirSync(directory, { recursive: true, encoding: "utf8" }).sort();
  return Object.fromEntries(
    paths
      .filter((path) => path !== "lock" && statSync(join(directory, path)).isFile())
      .map((path) => [path, readFileSync(join(directory, path), "latin1")]),
  );
}

export function pack(set: string, name: string, content: Record<string, string>) {
  writeFileSync(join(setsFolder, set, `${name}.json.gz`), gzipSync(JSON.stringify(content), { level: 9 }));
}

export function unpack(set: string, name: string): Record<string, string> {
  return JSON.parse(gunzipSync(readFileSync(join(setsFolder, set, `${name}.json.gz`))).toString());
}

export function directoryOf(files: Record<string, string>) {
  const directory = scratch();
  for (const [path, bytes] of Object.entries(files)) {
    mkdirSync(dirname(join(directory, path)), { recursive: true });
    writeFileSync(join(directory, path), bytes, "latin1");
  }
  return directory;
}
