import { type ChildProcess, spawn } from "node:child_process";
import { closeSync, mkdirSync, openSync, readFileSync } from "node:fs";
import { get as getHttp } from "node:http";
import { get as getHttps } from "node:https";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, RelaisError } from "../../lib/errors/relais-error.js";
import { tlsFileNames } from "../../lib/tls/certificates.js";
import { Assembly } from "../../server/assembly.js";
import { checkConfig } from "../../server/check-config.js";
import { lockDirectory } from "../../server/data-lock.js";
import { setUpCluster, whenConnectorsNeeded } from "../../server/local-cluster.js";
import { type PlanFlags, type PlannedProcess, planCluster } from "./cluster-plan.js";
import { readConfig } from "./read-config.js";
import type { RunningProcess } from "./running-file.js";
import { removeRunning, writeRunning } from "./running-file.js";
import { firstSteps } from "./welcome.js";

const startMsMax = 120_000;
const stopMsMax = 8000;
/** A connector waits for its calls in progress. */
const connectorStopMsMax = 30_000;

interface ClusterFlags extends PlanFlags {
  readonly data: string;
  readonly config?: string;
}

interface Member {
  readonly plan: PlannedProcess;
  readonly child: ChildProcess;
  readonly logPath: string;
  readonly exited: Promise<void>;
  ending?: string;
}

/** It restarts nothing, so that a killed process shows what the others make of that. */
export async function runCluster(flags: ClusterFlags, stopped: Promise<undefined>): Promise<void> {
  const directory = resolve(flags.data);
  const configJson = flags.config === undefined ? undefined : checkConfig(await readConfig(flags.config));
  const unlock = await lockDirectory(directory);
  await removeRunning(directory);
  const { plans, access, planConnectors } = await planCluster(directory, flags);
  const members = plans.map((plan) => launch(plan, join(directory, "logs")));
  const servers = plans.flatMap(({ grpc }) => grpc ?? []);
  const http = plans.find(({ grpc }) => grpc)?.http as string;
  const tls = flags.secure ? join(directory, "tls", "server") : undefined;
  const ca = tls === undefined ? undefined : readFileSync(join(tls, tlsFileNames.ca));
  let stopping = false;
  try {
    const setUp = setUpCluster(access, configJson, (isWhole) => awaitServing(members, ca, isWhole, () => stopping));
    if (await Promise.race([stopped, setUp])) {
      const watch = (member: Member): unknown =>
        member.exited.then(() => stopping || console.error(`${member.plan.name} ended with ${member.ending}.`));
      const addConnectors = async (): Promise<void> => {
        const added = (await planConnectors()).map((plan) => launch(plan, join(directory, "logs")));
        members.push(...added);
        added.forEach(watch);
        await writeRunning(directory, listed(members));
      };
      await writeRunning(directory, listed(members));
      console.log(
        `The cluster serves gRPC on ${servers.join(" and ")}. Its data, logs and running.json are in ${directory}.`,
      );
      console.log(`\n${firstSteps(servers, http, tls)}`);
      members.forEach(watch);
      const keepRunning = setInterval(() => {}, 3_600_000);
      const follower = new Assembly();
      const isNeeded = await Promise.race([stopped, whenConnectorsNeeded(follower, access).then(() => true)]);
      await follower.stop();
      if (isNeeded)
        await addConnectors().catch((error) => console.error(`The connector pods cannot start: ${describe(error)}`));
      await stopped;
      clearInterval(keepRunning);
    }
  } finally {
    stopping = true;
    await removeRunning(directory);
    for (const rank of [0, 1, 2]) await Promise.all(members.filter(({ plan }) => order(plan) === rank).map(stop));
    await unlock();
  }
}

function listed(members: readonly Member[]): RunningProcess[] {
  const processes = members.map(({ plan: { name, role, ...rest }, child }) => ({
    name,
    role,
    pid: child.pid as number,
    ...rest,
  }));
  return processes.sort((left, right) => order(left) - order(right));
}

/** Those that depend on others come first. */
function order({ role }: PlannedProcess): number {
  return role === "connection-manager" || role === "connector" ? 0 : role === "shard" ? 1 : 2;
}

function launch(plan: PlannedProcess, logs: string): Member {
  mkdirSync(logs, { recursive: true });
  const logPath = join(logs, `${plan.name}.log`);
  const log = openSync(logPath, "a");
  const [program = "", ...args] = plan.command;
  // etcd refuses to start if a variable of its own repeats one of its flags.
  const env = Object.fromEntries(
    Object.entries(process.env).filter(([name]) => !/^ETCD_(?!UNSUPPORTED_ARCH)/.test(name)),
  );
  const child = spawn(program, args, { stdio: ["ignore", log, log], env });
  closeSync(log);
  const exited = new Promise<string>((resolve) => {
    child
      .on("exit", (code, signal) => resolve(signal ?? `status ${code}`))
      .on("error", ({ message }) => resolve(message));
  }).then((ending) => {
    member.ending = ending;
  });
  const member: Member = { plan, child, logPath, exited };
  return member;
}

async function awaitServing(
  members: readonly Member[],
  ca: Buffer | undefined,
  isWhole: (shardCount: number) => boolean,
  stopping: () => boolean,
): Promise<boolean> {
  const pods = members.filter(({ plan }) => plan.role === "shard").length;
  for (const deadline = performance.now() + startMsMax; !stopping(); await sleep(100)) {
    const dead = members.find(({ ending }) => ending !== undefined);
    if (dead !== undefined) {
      const lastLine = readFileSync(dead.logPath, "utf8").trimEnd().split("\n").at(-1);
      throw new RelaisError(
        "UNAVAILABLE",
        `${dead.plan.name} ended with ${dead.ending}. ${dead.logPath} ends: ${lastLine}`,
      );
    }
    if (isWhole(pods) && (await Promise.all(members.map((member) => isReady(member.plan, ca)))).every(Boolean))
      return true;
    if (performance.now() > deadline)
      throw new RelaisError("UNAVAILABLE", "The cluster did not come up. See its logs.");
  }
  return false;
}

/** `ca` is of the connection managers, if they have TLS. */
async function isReady({ http, role }: PlannedProcess, ca: Buffer | undefined): Promise<boolean> {
  if (http === undefined) return true;
  const [get, scheme] = ca === undefined || role === "shard" ? [getHttp, "http"] : [getHttps, "https"];
  return new Promise((resolve) => {
    const request = get(`${scheme}://${http}/readyz`, { ca, agent: false }, (response) =>
      resolve(response.resume().statusCode === 200),
    );
    request.on("error", () => resolve(false));
  });
}

async function stop({ child, exited, plan }: Member): Promise<void> {
  child.kill("SIGTERM");
  // A frozen process acts on no signal until it is thawed.
  child.kill("SIGCONT");
  const timer = setTimeout(() => child.kill("SIGKILL"), plan.role === "connector" ? connectorStopMsMax : stopMsMax);
  await exited;
  clearTimeout(timer);
}
