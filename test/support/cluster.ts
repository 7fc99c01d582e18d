import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll } from "vitest";
import { type Connection, connect } from "../../client/index.js";
import { eventually, Launched, launchPod, launchRelais } from "../../scripts/launch.js";
import type { RunningProcess } from "../../services/cli/running-file.js";
import { connectTo } from "./broker.js";
import { scratch } from "./scratch.js";

/** `relais cluster`, with ways to hurt and mend its processes. */
export async function startCluster(flags: string[] = []) {
  const data = scratch();
  const { launched, processes, servers } = await launchRelais("cluster", data, {}, flags);
  const named = (name: string) =>
    processes.find((process) => process.name === name) as RunningProcess & { pid: number };
  const exists = (pid: number) => {
    try {
      return process.kill(pid, 0);
    } catch {
      return false;
    }
  };
  return {
    data,
    launched,
    processes,
    servers,
    named,
    exists,
    signal: (name: string, signal: NodeJS.Signals) => process.kill(named(name).pid, signal),
    async end(name: string, signal: NodeJS.Signals = "SIGKILL") {
      process.kill(named(name).pid, signal);
      await eventually(() => !exists(named(name).pid), 60_000, 5);
    },
    /** Takes in the connector pods, which start once there is something for them to do. */
    async refresh() {
      const listed = JSON.parse(await readFile(join(data, "running.json"), "utf8")).processes;
      processes.push(...listed.filter(({ name }) => named(name) === undefined));
      return this;
    },
    async addPod(name: string, flags: string[] = []) {
      processes.push(await launchPod(processes, name, flags));
    },
    /** The members that shard N leads are in zone-N, unless it has failed over. */
    near: (shard: number) => connectTo({ servers }, { zone: `zone-${shard}` }),
    async restart(name: string) {
      const { command, http } = named(name);
      named(name).pid = new Launched(command).pid;
      if (http !== undefined) await eventually(async () => (await fetch(`http://${http}/readyz`)).ok);
    },
  };
}

export type Cluster = Awaited<ReturnType<typeof startCluster>>;

/** One cluster, and a connection to it, for all the tests of a file. */
export function useCluster(onReady: (cluster: Cluster, observer: Connection) => void) {
  let observer: Connection;
  beforeAll(async () => {
    const cluster = await startCluster();
    observer = await connect({ servers: cluster.servers });
    onReady(cluster, observer);
  });
  afterAll(() => observer.close());
}

export async function primaryOf(connection: Connection, address: string) {
  return (await connection.show(address)).members[0].primary;
}
