import { defineConfig } from "vitest/config";
import base from "../../vitest.config.js";

export default defineConfig({
  test: {
    ...base.test,
    include: ["test/soak/*.test.ts"],
    exclude: [],
    maxWorkers: 1,
    testTimeout: 600_000,
    // The figures are printed as they are, also for a test that passes.
    disableConsoleIntercept: true,
    reporters: ["verbose"],
  },
});
