import { setFlagsFromString } from "node:v8";

/** For a process that is a broker and nothing else. An app that embeds one keeps its own settings. */
export function tuneRuntime(hasShard: boolean): void {
  // The heap is small and the buffers that pass are large, so by default V8 would collect in full ten times a second.
  setFlagsFromString("--heap-growing-percent=400");
  // A shard makes few objects, so its young generation can stay in the processor's cache. The others make some for
  // each message, which must not outlive two collections while it waits for its commit.
  if (hasShard) setFlagsFromString("--semi-space-growth-factor=1");
  // It is not worth waking other threads for.
  setFlagsFromString("--no-parallel-scavenge");
  // Most code runs once for each batch. Later versions of V8 have a cheaper compiler for that, and lack these flags.
  if (process.versions.v8.startsWith("11.")) {
    setFlagsFromString("--interrupt-budget=16000");
    setFlagsFromString("--max-inlined-bytecode-size-cumulative=300");
  }
  Buffer.poolSize = 256 * 1024;
}
