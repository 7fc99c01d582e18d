import { type ChildProcessByStdio, execFileSync, spawn } from "node:child_process";
import { mkdirSync, readdirSync, readFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { createInterface } from "node:readline";
import type { Readable, Writable } from "node:stream";
import { packageRoot } from "../../lib/config/package-root.js";
import { toolsDirectory } from "../../services/cli/find-program.js";
import type { JavaReach } from "../contender.js";
import type { Flow, Load, Sample } from "../flow.js";

const sources = join(packageRoot, "bench/java");
const built = join(toolsDirectory, "bench-java");
/** The collector that costs least on few cores. */
export const javaFlags = ["-XX:+UseParallelGC", "-Xms1g", "-Xmx2g"];

export type JavaShape = "queue" | "transactions" | "selectors";

export function maven(...args: string[]): void {
  execFileSync("mvn", ["--quiet", "--batch-mode", ...args], { cwd: sources, stdio: ["ignore", 2, 2] });
}

let classPath: string | undefined;

/** Fetches the jars and compiles the driver. */
export function javaClassPath(): string {
  if (classPath !== undefined) return classPath;
  mkdirSync(built, { recursive: true });
  maven("dependency:build-classpath", `-Dmdep.outputFile=${join(built, "jars")}`);
  const jars = readFileSync(join(built, "jars"), "utf8");
  const files = readdirSync(sources).filter((name) => name.endsWith(".java"));
  execFileSync("javac", ["-proc:none", "-cp", jars, "-d", built, ...files], { cwd: sources });
  classPath = [built, jars].join(delimiter);
  return classPath;
}

/** One JVM serves all of a broker's scenarios, so that it stays warm. It ends with its input. */
let driver: { child: ChildProcessByStdio<Writable, Readable, null>; answers: AsyncIterator<string> } | undefined;

async function ask(...words: unknown[]): Promise<Sample> {
  if (driver === undefined) {
    const child = spawn("java", [...javaFlags, "-cp", javaClassPath(), "Driver"], {
      stdio: ["pipe", "pipe", "inherit"],
    });
    driver = { child, answers: createInterface(child.stdout)[Symbol.asyncIterator]() };
  }
  driver.child.stdin.write(`${words.join(" ")}\n`);
  const { value, done } = await driver.answers.next();
  if (done) throw new Error("The Java client has failed.");
  return JSON.parse(value);
}

export async function javaLoad(reach: JavaReach, name: string, shape: JavaShape, flow: Flow): Promise<Load> {
  await ask("start", reach.client, reach.url, name, shape, flow.bodyBytes, flow.window, flow.rate ?? 0, flow.yield);
  return {
    pid: driver?.child.pid as number,
    // Java's compiler takes this long on two busy cores.
    warmUpMs: 8000,
    sample: () => ask("sample"),
    finish: () => ask("finish").then(reach.remove),
  };
}
