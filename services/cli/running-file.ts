import { rename, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { ClientAddresses } from "../../lib/config/client-ports.js";

export interface RunningProcess extends Readonly<Partial<ClientAddresses>> {
  readonly name: string;
  readonly role: "standalone" | "connection-manager" | "connector" | "shard" | "etcd" | "nats";
  readonly pid: number;
  /** Starts it again, on the same ports. */
  readonly command: readonly string[];
  readonly data?: string;
}

/** The start of a command that runs this program. */
export const ownCommand = [process.execPath, ...process.execArgv, process.argv[1] as string];

/** Scripts wait for this file, so it appears whole. */
export async function writeRunning(directory: string, processes: readonly RunningProcess[]): Promise<void> {
  const path = join(directory, "running.json");
  await writeFile(`${path}.new`, `${JSON.stringify({ processes }, undefined, 2)}\n`);
  await rename(`${path}.new`, path);
}

export function removeRunning(directory: string): Promise<void> {
  return rm(join(directory, "running.json"), { force: true });
}
