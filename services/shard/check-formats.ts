import { join } from "node:path";
import type { Disk } from "../../lib/host/disk.js";
import { orDamage, readSealed } from "../../lib/host/sealed-file.js";
import { fileHeaderBytes, type Magic, parseFileHeader } from "./journal/file-header.js";
import { segmentSuffix } from "./journal/segment.js";
import { copyFileNames } from "./recovery/records-copy.js";
import { checkpointPath } from "./storage/checkpoint-file.js";
import { identityPath } from "./storage/replica-storage.js";
import { replicaDirectory, shardsIn, volumePath } from "./volume.js";

/**
 * Refuses a volume that has any file of a newer format. Opening it would rewrite, cut and remove other files before it
 * came to that one. Damage is left to those who can deal with it.
 */
export async function checkFormats(disk: Disk, directory: string): Promise<void> {
  const checkHeader = async (magic: Magic, path: string): Promise<void> => {
    if (await disk.size(path)) parseFileHeader(magic, await disk.read(path, 0, fileHeaderBytes), path);
  };
  for (const path of [volumePath(directory), ...Object.values(copyFileNames).map((name) => join(directory, name))])
    await orDamage(readSealed(disk, path));
  for (const shard of await shardsIn(disk, directory)) {
    const replica = replicaDirectory(directory, shard);
    await orDamage(readSealed(disk, identityPath(replica)));
    await orDamage(checkHeader("RLSC", checkpointPath(replica)));
    for (const name of await disk.list(replica))
      if (name.endsWith(segmentSuffix)) await orDamage(checkHeader("RLSJ", join(replica, name)));
  }
}
