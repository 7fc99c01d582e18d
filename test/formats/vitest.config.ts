import { defineConfig } from "vitest/config";

export default defineConfig({
  test: { include: ["test/formats/write-set.ts"], setupFiles: ["test/support/setup.ts"], testTimeout: 180_000 },
});
