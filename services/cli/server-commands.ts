import { hostname } from "node:os";
import { type Command, Option } from "commander";
import { parseSize } from "../../lib/config/size.js";
import { asRelaisError } from "../../lib/errors/relais-error.js";
import { timerMsMax } from "../../lib/errors/settings.js";
import type { Assembly } from "../../server/assembly.js";
import { logLevels } from "../../server/log-level.js";
import { tuneRuntime } from "../../server/tune-runtime.js";
import { duration, explained, list } from "./arguments.js";
import { stopSignal } from "./stop-signal.js";

const httpUses = "the console, REST, SOAP, WebSockets, ";

export function addServerCommands(program: Command): void {
  const command = (name: string, description: string, level: string): Command =>
    program
      .command(name)
      .description(description)
      .addOption(new Option("--log-level <level>", "the least that is logged").choices(logLevels).default(level))
      .hook("preAction", () => tuneRuntime(name === "shard" || name === "start"));
  const role = (name: string, description: string, http: string): Command =>
    command(name, description, "info")
      .option("--name <name>", "unique in the cluster, and the same after a restart", hostname())
      .requiredOption("--etcd <list>", "etcd's members, as host:port,host:port", list)
      .option("--zone <name>", "the failure domain that it runs in")
      .option("--zone-of-node <name>", "without --zone, take the zone of this Kubernetes node")
      .option(
        "--http <host:port>",
        `for ${name === "connection-manager" ? httpUses : ""}/healthz, /readyz and /metrics`,
        http,
      )
      .option("--peer-tls <directory>", "ca.crt, tls.crt and tls.key, for mutual TLS between pods")
      .option("--etcd-tls <directory>", "ca.crt for etcd, with tls.crt and tls.key if it asks for them");
  const plaintext = ["--plaintext", "allow an address beyond loopback without TLS"] as const;
  const origins = [
    "--allowed-origins <list>",
    "other web pages that may call the HTTP port, as https://host,https://host",
    list,
  ] as const;
  const secrets = ["--secrets <directory>", "the only folder from which connectors may read secrets"] as const;
  const forClients = (base: Command): Command =>
    base
      .option("--tls <directory>", "tls.crt and tls.key, for all ports that clients use")
      .option("--client-ca <file>", "the authorities whose client certificates log users in")
      .option("--admin-password-file <file>", 'adds the user "admin", who may do anything')
      .option(...origins)
      .option(...plaintext);

  // Each command loads only the code that it needs.
  forClients(command("start", "Run a standalone broker.", "warn"))
    .option("--data <directory>", "where messages are kept", "relais-data")
    .option("--grpc <host:port>", "for gRPC (default: 127.0.0.1:7600)")
    .option("--http <host:port>", `for ${httpUses}/healthz, /readyz and /metrics (default: 127.0.0.1:7680)`)
    .option("--stomp <host:port>", 'for STOMP, or "off" (default: 127.0.0.1:61613)')
    .option("--amqp <host:port>", 'for AMQP 1.0, or "off" (default: 127.0.0.1:5672)')
    .option("--config <file>", "apply this YAML or JSON file at the start")
    .option(...secrets)
    .option("--free-ports", "take free ports instead of the default ones")
    .action(async (flags) => (await import("./start.js")).runStandalone(flags, stopSignal()));

  command("cluster", "Run a local cluster: etcd, NATS, three shard pods and two connection managers.", "info")
    .option("--data <directory>", "where messages and logs are kept", "relais-cluster")
    .option("--config <file>", "apply this YAML or JSON file at the start")
    .option("--free-ports", "take free ports instead of the default ones")
    .option("--secure", "use TLS everywhere, with certificates that it makes in the data directory")
    .option(...origins)
    .action(async (flags) => (await import("./cluster.js")).runCluster(flags, stopSignal()));

  role("shard", "Run one shard pod of a cluster.", "127.0.0.1:7690")
    .requiredOption("--data <directory>", "where this pod's replicas are kept")
    .requiredOption("--nats <list>", "NATS servers, as host:port,host:port", list)
    .option("--nats-tls <directory>", "ca.crt for NATS, with tls.crt and tls.key if it asks for them")
    .option(...plaintext)
    .option(
      "--stop-wait <duration>",
      "when stopped, wait up to this long for shards that need this pod",
      duration(timerMsMax),
    )
    .option("--listen <host:port>", "for other pods and connection managers", "127.0.0.1:7700")
    .option(
      "--rebuild-after <duration>",
      "how long a pod may be dead before its replicas are rebuilt elsewhere (default: 60s)",
      duration(timerMsMax),
    )
    .option(
      "--catch-up-rate <size>",
      "how much it copies to lagging replicas each second, beyond live traffic (default: 32MiB)",
      explained(parseSize),
    )
    .action((flags) => runRole(async () => (await import("../../server/roles.js")).startShardPod(flags)));

  forClients(role("connection-manager", "Run one connection manager of a cluster.", "127.0.0.1:7680"))
    .option(
      "--stop-wait <duration>",
      "when stopped, serve this long as unready before clients are sent away",
      duration(timerMsMax),
    )
    .option("--grpc <host:port>", "for gRPC", "127.0.0.1:7600")
    .option("--stomp <host:port>", 'for STOMP, or "off"', "127.0.0.1:61613")
    .option("--amqp <host:port>", 'for AMQP 1.0, or "off"', "127.0.0.1:5672")
    .action((flags) => runRole(async () => (await import("../../server/roles.js")).startConnectionManager(flags)));

  role("connector", "Run a share of a cluster's routes and connectors.", "127.0.0.1:7670")
    .option(...secrets)
    .action((flags) => runRole(async () => (await import("../../server/roles.js")).startConnectorPod(flags)));

  program
    .command("certificate")
    .description("Make a key and a certificate in DIRECTORY/NAME, signed by an authority that is kept in DIRECTORY.")
    .argument("<directory>")
    .argument("<name>", "a user's, for a client certificate")
    .argument("[hosts...]", "the DNS names and IP addresses of a server")
    .action(async (directory: string, name: string, hosts: string[]) => {
      const folder = await (await import("../../lib/tls/certificate-folder.js")).issueInto(directory, name, hosts);
      console.log(`${folder} has tls.crt, tls.key and ca.crt.`);
    });
}

/** A pod with a failed replica hands its other shards over and exits, since only a restart reads its files anew. */
async function runRole(start: () => Promise<Assembly>): Promise<void> {
  const stopped = stopSignal();
  const assembly = await start();
  const failure = await Promise.race([stopped, assembly.failed]);
  await assembly.stop();
  if (failure !== undefined) throw asRelaisError(failure);
  process.exit(0);
}
