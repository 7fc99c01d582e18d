import { defineConfig } from "vitest/config";
import base from "../../vitest.config.js";

// The first run fetches each language's packages.
const timeoutMs = 600_000;

export default defineConfig({
  test: {
    ...base.test,
    include: ["test/interop/*.test.ts"],
    exclude: [],
    maxWorkers: 1,
    testTimeout: timeoutMs,
    hookTimeout: timeoutMs,
  },
});
