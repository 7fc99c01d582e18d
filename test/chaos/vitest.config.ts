import { defineConfig } from "vitest/config";
import base from "../../vitest.config.js";

export default defineConfig({
  // Each wait in the run has a limit of its own.
  test: { ...base.test, include: ["test/chaos/*.test.ts"], exclude: [], testTimeout: 0, disableConsoleIntercept: true },
});
