import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { Launched } from "../../scripts/launch.js";
import { freeAddress } from "../../services/cli/free-ports.js";
import { javaClassPath, javaFlags } from "../clients/java.js";
import type { StartContender } from "../contender.js";

/** Three brokers that are also its controllers. As by default, it confirms once all replicas have written, unsynced. */
export const start: StartContender = async (directory) => {
  const nodes = await Promise.all(
    [0, 1, 2].map(async (id) => ({ id, address: await freeAddress(), controller: await freeAddress() })),
  );
  const [java, clusterId] = [[...javaFlags, "-cp", javaClassPath()], randomBytes(16).toString("base64url")];
  const pids = nodes.map(({ id, address, controller }) => {
    const settings = {
      "node.id": id,
      "process.roles": "broker,controller",
      listeners: `PLAINTEXT://${address},CONTROLLER://${controller}`,
      "controller.listener.names": "CONTROLLER",
      "controller.quorum.voters": nodes.map((node) => `${node.id}@${node.controller}`).join(),
      "log.dirs": join(directory, `node-${id}`),
      "log.segment.delete.delay.ms": 0,
      "min.insync.replicas": 2,
      "offsets.topic.num.partitions": 1,
    };
    const file = join(directory, `node-${id}.properties`);
    writeFileSync(
      file,
      Object.entries(settings)
        .map(([name, value]) => `${name}=${value}\n`)
        .join(""),
    );
    const format = ["kafka.tools.StorageTool", "format", `--cluster-id=${clusterId}`, "--config", file];
    execFileSync("java", [...java, ...format], { stdio: "pipe" });
    return new Launched(["java", ...java, "kafka.Kafka", file]).pid;
  });
  return { pids, ownJava: { client: "kafka", url: nodes.map(({ address }) => address).join() } };
};
