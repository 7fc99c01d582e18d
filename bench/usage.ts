import { readFileSync } from "node:fs";
import { sumOf } from "../lib/collections/sum.js";

const ticksPerSecond = 100;

/** User and system time of the processes so far, from Linux's /proc. */
export function cpuMicroseconds(pids: readonly number[]): number {
  const ticks = pids.map((pid) => {
    const stat = readFileSync(`/proc/${pid}/stat`, "utf8");
    const [user = 0, system = 0] = stat.slice(stat.lastIndexOf(")")).split(" ").slice(12, 14).map(Number);
    return user + system;
  });
  return (sumOf(ticks) * 1e6) / ticksPerSecond;
}

export function residentBytes(pid: number): number {
  return Number(/^VmRSS:\s*(\d+) kB/m.exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1]) * 1024;
}

/** What the processes have had written to the disk. */
export function writtenBytes(pids: readonly number[]): number {
  return pids.reduce(
    (sum, pid) => sum + Number(/^write_bytes: (\d+)/m.exec(readFileSync(`/proc/${pid}/io`, "utf8"))?.[1]),
    0,
  );
}

/** Of all processes on this machine. */
export function loopbackBytes(): number {
  return Number(/^\s*lo:\s*(\d+)/m.exec(readFileSync("/proc/net/dev", "utf8"))?.[1]);
}
