import { randomBytes } from "node:crypto";
import { isatty } from "node:tty";
import { destination, pino, stdTimeFunctions } from "pino";
import type { Coordinator } from "../lib/coordination/coordinator.js";
import { systemClock } from "../lib/host/clock.js";
import type { Host, Log } from "../lib/host/host.js";
import type { Network } from "../lib/host/network.js";
import { nodeDisk } from "../lib/host/node-disk.js";
import type { LogLevel } from "./log-level.js";
import { formatForTerminal } from "./terminal-log.js";

/** JSON lines on standard error, or lines for people if that is a terminal. */
export function createLog(name: string, level: LogLevel): Log {
  const formatters = { level: (label: string) => ({ level: label }) };
  const stderr = destination({ dest: 2, sync: true });
  const isColoured = !process.env.NO_COLOR && process.env.TERM !== "dumb";
  return pino(
    { level, customLevels: { audit: 45 }, base: { name }, timestamp: stdTimeFunctions.isoTime, formatters },
    isatty(2) ? { write: (line) => stderr.write(formatForTerminal(line, isColoured)) } : stderr,
  );
}

export function nodeHost(network: Network, coordinator: Coordinator, log: Log, disk = nodeDisk): Host {
  return { clock: systemClock, disk, network, coordinator, log, randomBytes };
}
