import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { packageRoot } from "../../lib/config/package-root.js";

/** Gives the standard output, and fails with all of the output. */
export async function run(program: string, args: string[], options: { cwd?: string; env?: object } = {}) {
  const settings = { cwd: options.cwd ?? packageRoot, env: { ...process.env, ...options.env }, maxBuffer: 1 << 28 };
  const { stdout } = await promisify(execFile)(program, args, settings).catch((error) => {
    throw new Error(`${error.message}\n${error.stdout}`);
  });
  return stdout;
}

/** Gives a Python that has the packages of a requirements file. */
export async function pythonWith(requirements: string) {
  const python = join(packageRoot, ".tools/python/bin/python");
  if (!existsSync(python)) await run("python3", ["-m", "venv", ".tools/python"]);
  await run(python, ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--requirement", requirements]);
  return python;
}
