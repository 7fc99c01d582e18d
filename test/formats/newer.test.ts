import { readFileSync } from "node:fs";
import { join } from "node:path";
import { crc32 } from "node:zlib";
import { expect, test } from "vitest";
import { formatVersion } from "../../lib/host/sealed-file.js";
import { startBroker } from "../../server/index.js";
import { connectTo, useBroker } from "../support/broker.js";
import { directoryOf, filesIn, setsFolder, unpack } from "./sets.js";
import { dumpOf, etcdWith, startSite } from "./site.js";

const [set, newer] = [String(formatVersion), formatVersion + 1];
const broker = useBroker();
const refusal = (start: string) => ({
  code: "STORAGE_UNUSABLE",
  message: expect.stringMatching(new RegExp(`${start} format ${newer}\\b.* a newer`)),
});

function withNewerFormat(file: string) {
  if (!file.startsWith("RLS")) {
    const line = file.slice(9).replace(`"format":${formatVersion}`, `"format":${newer}`);
    return `${crc32(Buffer.from(line, "latin1")).toString(16).padStart(8, "0")} ${line}`;
  }
  const bytes = Buffer.from(file, "latin1");
  bytes.writeUInt32LE(newer, 4);
  if (!file.startsWith("RLSB")) bytes.writeUInt32LE(crc32(bytes.subarray(0, 20)), 20);
  return bytes.toString("latin1");
}

/** The last file of that kind is newer. There are drafts too, which a start would remove. */
function volumeWith(name: string, kind: string) {
  const files = { ...unpack(set, name), "shard-0/checkpoint.new": "a draft" };
  const path = Object.keys(files).findLast((each) => each.endsWith(kind) || each.startsWith(`${kind}/`));
  files[path] = withNewerFormat(files[path]);
  return { files, path, directory: directoryOf(files) };
}

const kinds = ["volume", "cluster.copy", "destinations.copy", "replica", "checkpoint", ".segment"];

test.each([...kinds, "records"])("standalone refuses a newer %s, and changes no file", async (kind) => {
  const { files, path, directory } = volumeWith("standalone", kind);
  await expect(startBroker({ data: directory, logLevel: "silent" })).rejects.toMatchObject(refusal(`${path} has`));
  expect(filesIn(directory)).toEqual(files);
});

test.each(kinds)("a pod refuses a newer %s, and changes no file and no record", async (kind) => {
  const { files, path, directory } = volumeWith("shard-1", kind);
  const etcd = await etcdWith(unpack(set, "etcd"));
  const site = await startSite(etcd, { "shard-1": directory });
  expect(await site.failures[0]).toMatchObject(refusal(`${path} has`));
  await site.stop();
  expect([filesIn(directory), dumpOf(etcd)]).toEqual([files, unpack(set, "etcd")]);
});

test("pods and connection managers refuse newer records in etcd, and can write none", async () => {
  const [dump, files] = [unpack(set, "etcd"), unpack(set, "shard-1")];
  dump["cluster/identity"] = JSON.stringify({ ...JSON.parse(dump["cluster/identity"]), format: newer });
  const [etcd, directory] = [await etcdWith(dump), directoryOf(files)];
  const site = await startSite(etcd, { "shard-1": directory });
  for (const failure of site.failures) expect(await failure).toMatchObject(refusal("records have"));
  await expect(site.gateway.view.swap("owners", "new", 0, { worker: "" })).rejects.toMatchObject(
    refusal("records have"),
  );
  await site.stop();
  expect([filesIn(directory), dumpOf(etcd)]).toEqual([files, dump]);
});

test("a newer backup is refused, and nothing of it is restored", async () => {
  const files = { backup: withNewerFormat(readFileSync(join(setsFolder, set, "cluster.backup"), "latin1")) };
  const [directory, { admin }] = [directoryOf(files), await connectTo(broker)];
  await expect(admin.restore(join(directory, "backup"))).rejects.toMatchObject(refusal("backup has"));
  expect([filesIn(directory), await admin.list()]).toEqual([files, []]);
});
