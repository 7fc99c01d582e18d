import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { onTestFinished } from "vitest";
import { type Connection, connect } from "../../client/index.js";
import { eachPort } from "../../lib/config/client-ports.js";
import { eventually, type Launched, relaisCommand, whenWhole } from "../../scripts/launch.js";
import { type PlannedProcess, planCluster } from "../../services/cli/cluster-plan.js";
import { freeAddress } from "../../services/cli/free-ports.js";
import { ownCommand } from "../../services/cli/running-file.js";
import { scratch } from "../support/scratch.js";
import { memoryCap, smallVolume } from "./confinement.js";

/** The test's own event loop is busy with the load, which must not pass for a crash. */
export const patient = { heartbeatMs: 20_000 };

async function startProcess(plan: PlannedProcess, volumeBytes: number | undefined) {
  const volume = volumeBytes === undefined ? undefined : await smallVolume(volumeBytes);
  const launch = memoryCap(plan.name, plan.role);
  const command = volume ? [...volume.enter, ...plan.command, `--data=${volume.mountPoint}/data`] : plan.command;
  const data = volume ? join(volume.outside, "data") : plan.data;
  return {
    ...plan,
    volume,
    launched: launch(command) as Launched,
    async ready() {
      await eventually(async () => !this.launched.running || (await fetch(`http://${plan.http}/readyz`)).ok, 120_000);
      if (!this.launched.running) throw new Error(`${plan.name} has ended: ${this.launched.output.slice(-2000)}`);
    },
    start() {
      this.launched = launch(command);
    },
    diskBytes: () => (data === undefined ? 0 : bytesUnder(data)),
  };
}

function bytesUnder(path: string): number {
  const stat = statSync(path, { throwIfNoEntry: false });
  if (!stat?.isDirectory()) return (stat?.blocks ?? 0) * 512;
  return readdirSync(path).reduce((sum, name) => sum + bytesUnder(join(path, name)), 0);
}

async function planStandalone(directory: string): Promise<PlannedProcess[]> {
  const own = { ...(await eachPort(() => freeAddress())), data: directory };
  const flags = Object.entries(own).map(([name, value]) => `--${name}=${value}`);
  return [{ name: "standalone", role: "standalone", command: [...ownCommand, "start", ...flags], ...own }];
}

/** The processes of `relais cluster`, or of `relais start`, each under its limit. Some may get a small volume, by name. */
export async function startCapped({ standalone = false, volumes = {} as Record<string, number> } = {}) {
  const plans = standalone
    ? await planStandalone(scratch())
    : (await planCluster(scratch(), { freePorts: true, logLevel: "info" })).plans;
  const all = [];
  for (const { command, ...plan } of plans) {
    const isOurs = plan.http !== undefined;
    const own = isOurs ? [...relaisCommand, ...command.slice(ownCommand.length)] : command;
    all.push(await startProcess({ ...plan, command: own }, volumes[plan.name]));
  }
  const processes = all as Awaited<ReturnType<typeof startProcess>>[];
  const [pods, managers] = [processes.filter(({ data }) => data), processes.filter(({ grpc }) => grpc)];
  const servers = managers.map(({ grpc }) => grpc);
  await Promise.all([...pods, ...managers].map((each) => each.ready()));
  const connections: Connection[] = [];
  // After a failure, each of hundreds would wait for its sends to time out.
  onTestFinished(async () => {
    await Promise.race([Promise.all(connections.map((each) => each.close())), sleep(10_000)]);
  });
  const open = async (options = {}) => {
    const connection = await connect({ servers, ...patient, ...options });
    connections.push(connection);
    return connection;
  };
  const observer = await open();
  const whole = () => (standalone ? observer.status() : whenWhole(observer));
  await whole();
  return {
    ...{ processes, pods, managers, servers, observer, whole },
    /** A connection that closes with the test. */
    connect: open,
  };
}

export type CappedBroker = Awaited<ReturnType<typeof startCapped>>;
