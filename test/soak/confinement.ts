// What Kubernetes gives a pod: a memory limit, and a volume of its own. Both need root.

import { existsSync, mkdirSync, readdirSync, readFileSync, rmdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { onTestFinished } from "vitest";
import { parse } from "yaml";
import { parseSize } from "../../lib/config/size.js";
import { MiB } from "../../lib/message/limits.js";
import { eventually, killAll, Launched } from "../../scripts/launch.js";
import { scratch } from "../support/scratch.js";

const chart = parse(readFileSync("helm/relais/values.yaml", "utf8"));
const components = { "connection-manager": "connectionManager", standalone: "shard" };

/** Ends a command with this process, even if that is killed. */
const mortal = ["setpriv", "--pdeathsig=KILL"];

const [, v1Path] = /^\d+:memory:(.*)$/m.exec(readFileSync("/proc/self/cgroup", "utf8")) ?? [];
const [, v2Path] = /^0::(.*)$/m.exec(readFileSync("/proc/self/cgroup", "utf8")) ?? [];
// In version 2, a cgroup that has processes cannot limit children, so there they become its siblings.
const [parent, limitFile, swapFile] = v1Path
  ? [join("/sys/fs/cgroup/memory", v1Path), "memory.limit_in_bytes", "memory.swappiness"]
  : [join("/sys/fs/cgroup", dirname(v2Path)), "memory.max", "memory.swap.max"];

// A run that was interrupted has left its cgroups.
for (const name of readdirSync(parent)) {
  const [, pid] = /^relais-soak-(\d+)-/.exec(name) ?? [];
  if (pid !== undefined && !existsSync(`/proc/${pid}`)) rmdirSync(join(parent, name));
}

/** A cgroup with the chart's limit for this role, which goes with the test. It gives the way to run a command in it. */
export function memoryCap(name: string, role: string) {
  const bytes = parseSize(chart[components[role] ?? role].resources.limits.memory);
  const group = join(parent, `relais-soak-${process.pid}-${name}`);
  mkdirSync(group);
  onTestFinished(async () => {
    await killAll();
    await eventually(() => rmdirSync(group));
  });
  writeFileSync(join(group, limitFile), String(bytes));
  if (existsSync(join(group, swapFile))) writeFileSync(join(group, swapFile), "0");
  // As in the chart's _pods.tpl.
  const env = { NODE_OPTIONS: `--max-old-space-size=${bytes / MiB / 2}` };
  return (command: readonly string[]) =>
    new Launched([...mortal, "sh", "-c", 'echo $$ > "$0" && exec "$@"', join(group, "cgroup.procs"), ...command], env);
}

/** An ext4 file system in a mount namespace, which vanishes with its last process. */
export async function smallVolume(bytes: number) {
  const mountPoint = scratch();
  const script = `truncate -s ${bytes} "$0/image" && mkfs.ext4 -q -m 0 -b 4096 "$0/image" && mount -o loop "$0/image" "$0" && echo mounted && exec sleep infinity`;
  const holder = new Launched([...mortal, "unshare", "--mount", "sh", "-c", script, mountPoint]);
  await eventually(() => !holder.running || holder.output.includes("mounted"));
  if (!holder.running) throw new Error(`No volume could be mounted: ${holder.output}`);
  return {
    mountPoint,
    /** Goes before a command that is to see the volume. */
    enter: ["nsenter", "--mount", `--target=${holder.pid}`],
    /** Where this process sees it. */
    outside: `/proc/${holder.pid}/root${mountPoint}`,
  };
}
