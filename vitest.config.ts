import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    include: ["test/**/*.test.ts"],
    exclude: ["test/chaos", "test/console", "test/interop", "test/k8s", "test/soak"],
    setupFiles: ["test/support/setup.ts"],
    // These only end a test that hangs. No test asserts on speed.
    testTimeout: 180_000,
    hookTimeout: 180_000,
    maxWorkers: 2,
  },
});
