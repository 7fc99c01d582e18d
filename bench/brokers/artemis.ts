import { execFileSync } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { parseEndpoint } from "../../lib/config/endpoint.js";
import { eventually, Launched } from "../../scripts/launch.js";
import { toolsDirectory } from "../../services/cli/find-program.js";
import { freeAddress } from "../../services/cli/free-ports.js";
import { javaFlags, maven } from "../clients/java.js";
import type { StartContender } from "../contender.js";

const version = "2.40.0";
const home = join(toolsDirectory, `apache-artemis-${version}`);
const unused = ["web", "amqp-acceptor", "hornetq-acceptor", "mqtt-acceptor", "stomp-acceptor"];
/** Sends are confirmed without blocking, and neither producers nor consumers run out of credit. */
const clientSettings = "confirmationWindowSize=4194304&producerWindowSize=-1&consumerWindowSize=4194304";

/** A primary and the backup to which it replicates, with a journal that syncs as `artemis create` has tuned it. */
export const start: StartContender = async (directory) => {
  if (!existsSync(home)) {
    const artifact = `-Dartifact=org.apache.activemq:apache-artemis:${version}:tar.gz:bin`;
    maven("dependency:unpack", artifact, `-DoutputDirectory=${toolsDirectory}`, `-DmarkersDirectory=${directory}`);
  }
  const addresses = [await freeAddress(), await freeAddress()];
  const nodes: Launched[] = [];
  for (const [index, address] of addresses.entries()) {
    const instance = join(directory, `node-${index}`);
    const settings = {
      ...{ name: `node-${index}`, host: "127.0.0.1", "default-port": parseEndpoint(address).port },
      ...{ user: "bench", password: "bench", "cluster-user": "peer", "cluster-password": "peer" },
      "static-cluster": `tcp://${addresses[1 - index]}`,
    };
    execFileSync(join(home, "bin/artemis"), [
      ...["create", instance, "--silent", "--allow-anonymous", "--replicated", ...(index > 0 ? ["--backup"] : [])],
      ...Object.entries(settings).map(([name, value]) => `--${name}=${value}`),
      ...unused.map((part) => `--no-${part}`),
    ]);
    const rewrite = (file: string, from: RegExp, to: string): void =>
      writeFileSync(join(instance, file), readFileSync(join(instance, file), "utf8").replace(from, to));
    // It measures the whole disk, which others may have filled.
    rewrite("etc/broker.xml", /<max-disk-usage>\d+/, "<max-disk-usage>100");
    rewrite("etc/broker.xml", /amqpCredits=\d+;amqpLowCredits=\d+/, "amqpCredits=4000;amqpLowCredits=2000");
    nodes.push(new Launched([join(instance, "bin/artemis"), "run"], { JAVA_ARGS: javaFlags.join(" ") }));
  }
  // The backup says so once it has the primary's whole journal.
  await eventually(() => nodes[1]?.output.includes("AMQ221024") ?? false, 180_000).catch(() => {
    throw new Error(`Artemis has not started:\n${nodes.map(({ output }) => output.slice(-3000)).join("\n")}`);
  });
  return {
    pids: nodes.map(({ pid }) => pid),
    ownJava: { client: "artemis", url: `tcp://${addresses[0]}?${clientSettings}` },
    reachByQpid: async () => ({ client: "qpid", url: `amqp://${addresses[0]}` }),
  };
};
