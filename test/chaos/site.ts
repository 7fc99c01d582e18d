import { createWriteStream } from "node:fs";
import { rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { issueInto } from "../../lib/tls/certificate-folder.js";
import { eventually, Launched, relaisCommand } from "../../scripts/launch.js";
import { requireProgram } from "../../services/cli/find-program.js";
import { Network } from "./network.js";

export const zones = [0, 1, 2];
const roles = ["etcd", "nats", "shard", "manager"] as const;
export const all = (role: (typeof roles)[number]) => zones.map((zone) => `${role}-${zone}`);
export const inZone = (zone: number) => roles.map((role) => `${role}-${zone}`);
export const hosts = roles.flatMap(all);
export const login = { user: "admin", password: "chaos" };

/** Three zones, each with an etcd member, a NATS server, a shard pod and a connection manager on a host each. */
export class Site {
  /** Processes that ended though nobody ended them. */
  readonly surprises: string[] = [];
  private readonly processes = new Map<string, Launched>();

  private constructor(
    readonly network: Network,
    readonly directory: string,
    private readonly peerTls: string,
  ) {}

  static async start(directory: string) {
    await writeFile(join(directory, "password"), login.password);
    const site = new Site(await Network.create(hosts), directory, await issueInto(directory, "peer", ["relais-peer"]));
    for (const host of hosts) site.start(host);
    await site.whenReady();
    return site;
  }

  at = (host: string, port: number) => `${this.network.addressOf(host)}:${port}`;
  signal = (host: string, signal: NodeJS.Signals) => void this.processes.get(host)?.child.kill(signal);
  wipe = (host: string) => rm(join(this.directory, host), { recursive: true });

  start(host: string) {
    if (this.processes.has(host)) return;
    const launched = new Launched(this.network.within(host, this.commandOf(host)));
    this.processes.set(host, launched);
    const log = createWriteStream(join(this.directory, `${host}.log`), { flags: "a" });
    for (const stream of [launched.child.stdout, launched.child.stderr]) stream.pipe(log, { end: false });
    launched.child.on("close", (code) => {
      log.end();
      if (this.processes.get(host) === launched)
        this.surprises.push(`${host}, ${code}: ${launched.output.slice(-900)}`);
    });
  }

  async end(host: string, signal: "SIGKILL" | "SIGTERM" = "SIGKILL") {
    const launched = this.processes.get(host);
    this.processes.delete(host);
    await (signal === "SIGTERM" && launched?.stop());
    await launched?.kill();
  }

  async etcdLeader() {
    return eventually(async () => {
      for (const host of all("etcd")) {
        const { header, leader } = await (await this.ask(host, 2379, "/v3/maintenance/status", "{}")).json();
        if (header.member_id === leader) return host;
      }
      return false;
    });
  }

  async whenReady() {
    const probes = [
      ...all("etcd").map((host) => [host, 2379, "/health"] as const),
      ...[...all("shard"), ...all("manager")].map((host) => [host, 7680, "/readyz"] as const),
    ];
    for (const [host, port, path] of probes) {
      const isReady = async () => {
        const answer = await this.ask(host, port, path);
        if (!answer.ok) throw new Error(`${host} is not ready: ${await answer.text()}`);
      };
      await eventually(isReady, 120_000, 100);
    }
  }

  private ask(host: string, port: number, path: string, body?: string) {
    const request = { method: body ? "POST" : "GET", body, signal: AbortSignal.timeout(2000) };
    return fetch(`http://${this.at(host, port)}${path}`, request);
  }

  private commandOf(host: string) {
    const [role, zone] = host.split("-");
    const own = (port: number) => this.at(host, port);
    const flags = (values: object) => Object.entries(values).map(([name, value]) => `--${name}=${value}`);
    const data = join(this.directory, host);
    if (role === "etcd") {
      const [clients, peers] = [`http://${own(2379)}`, `http://${own(2380)}`];
      return [
        requireProgram("etcd"),
        ...flags({ name: host, "data-dir": data, logger: "zap" }),
        // As in the chart.
        ...flags({ "pre-vote": true, "election-timeout": 700 }),
        ...flags({ "listen-client-urls": clients, "advertise-client-urls": clients }),
        ...flags({ "listen-peer-urls": peers, "initial-advertise-peer-urls": peers }),
        ...flags({ "initial-cluster": all("etcd").map((member) => `${member}=http://${this.at(member, 2380)}`) }),
      ];
    }
    if (role === "nats") {
      const routes = all("nats").map((server) => `nats://${this.at(server, 6222)}`);
      return [
        requireProgram("nats-server"),
        ...flags({ cluster_name: "chaos", cluster: `nats://${own(6222)}`, routes }),
      ];
    }
    const etcd = all("etcd").map((member) => this.at(member, 2379));
    const common = flags({ name: host, zone: `zone-${zone}`, etcd, http: own(7680), "peer-tls": this.peerTls });
    if (role === "shard") {
      const nats = all("nats").map((server) => this.at(server, 4222));
      return [...relaisCommand, "shard", ...common, ...flags({ data, listen: own(7700), nats })];
    }
    const ports = flags({ grpc: own(7600), stomp: own(61613), amqp: own(5672) });
    const access = ["--plaintext", ...flags({ "admin-password-file": join(this.directory, "password") })];
    return [...relaisCommand, "connection-manager", ...common, ...ports, ...access];
  }
}
