// `npm run formats:write`
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { connect } from "../../client/index.js";
import { FileCoordinator } from "../../lib/coordination/file-coordinator.js";
import { nodeDisk } from "../../lib/host/node-disk.js";
import { formatVersion } from "../../lib/host/sealed-file.js";
import { eventually } from "../../scripts/launch.js";
import { standaloneName } from "../../server/standalone.js";
import { scratch } from "../support/scratch.js";
import { admin, fill, users } from "./contents.js";
import { filesIn, pack, setsFolder, startClockAt, writtenAtMs } from "./sets.js";
import { dumpOf, etcdWith, podNames, startSite } from "./site.js";

async function write(coordinator, directories: Record<string, string>, backup?: string) {
  const { pods, gateway, servers, stop } = await startSite(coordinator, directories);
  await eventually(
    () => gateway.allShardsServe && pods.every((pod) => pod.inSync && pod.replicas.size === pods.length),
  );
  const replicas = pods.flatMap((pod) => Array.from(pod.replicas.values(), ({ files }) => files));
  let isDue = false;
  for (const { housekeeper, storage } of replicas)
    housekeeper.wantsCheckpoint = () => isDue && storage.checkpoint.position < storage.journal.end;
  const app = await connect({ servers });
  await fill(app, "early", pods.length);
  isDue = true;
  await eventually(() => replicas.every(({ storage }) => storage.checkpoint.position === storage.journal.end));
  isDue = false;
  await fill(app, "late", pods.length);
  await app.admin.apply({ users }, { merge: true });
  await app.close();
  const operator = await connect({ servers, ...admin });
  if (backup !== undefined) await operator.admin.backup(backup);
  await operator.close();
  for (const { storage } of replicas) expect(storage.journal.end).toBeGreaterThan(storage.checkpoint.position);
  await stop();
}

test(`writes the set of format ${formatVersion}`, async () => {
  const set = String(formatVersion);
  if (existsSync(join(setsFolder, set)))
    throw new Error(`There is a set ${set}. Remove it only if it was never released.`);
  startClockAt(writtenAtMs);
  const [data, backup, etcd] = [scratch(), join(scratch(), "backup"), await etcdWith({})];
  const volumes = Object.fromEntries(podNames.map((name) => [name, scratch()]));
  await write(await FileCoordinator.open(nodeDisk, join(data, "records")), { [standaloneName]: data });
  await write(etcd, volumes, backup);

  mkdirSync(join(setsFolder, set), { recursive: true });
  for (const [name, directory] of Object.entries({ standalone: data, ...volumes })) pack(set, name, filesIn(directory));
  pack(set, "etcd", dumpOf(etcd));
  writeFileSync(join(setsFolder, set, "cluster.backup"), readFileSync(backup));
});
