import { execFile } from "node:child_process";
import { promisify } from "node:util";

/** The test's own process, which is also the router between all hosts. */
export const apps = "apps";
const routerAddress = "10.77.0.1";

const env = { PATH: `${process.env.PATH}:/usr/sbin:/sbin` };
const run = (program: string, ...args: string[]) => promisify(execFile)(program, args, { env });
const ip = (command: string) => run("ip", ...command.split(" "));

/** Hosts in network namespaces, each on a link of its own to this process's namespace. */
export class Network {
  private readonly addresses = new Map([[apps, routerAddress]]);
  private tables = 0;

  static async create(hosts: string[]) {
    if ((await ip("-oneline address")).stdout !== "")
      throw new Error("This needs namespaces of its own, which `npm run chaos` makes.");
    const network = new Network();
    await run("mount", "-t", "tmpfs", "run", "/run");
    await run("sysctl", "-w", "net.ipv4.ip_forward=1");
    await ip("link set lo up");
    await ip(`address add ${routerAddress}/32 dev lo`);
    for (const host of hosts) await network.add(host);
    return network;
  }

  addressOf = (host: string) => this.addresses.get(host) as string;
  within = (host: string, command: string[]) => ["nsenter", `--net=/run/netns/${host}`, ...command];

  /**
   * Applies an nftables verdict to what each pair's first hosts send to its second. Returns what lifts it. Each
   * call has a table of its own, so faults can overlap.
   */
  async filter(pairs: [from: string[], to: string[]][], verdict = "drop") {
    const table = `table ip fault${this.tables++}`;
    const set = (hosts: string[]) => `{ ${hosts.map(this.addressOf).join(", ")} }`;
    const rules = pairs.map(([from, to]) => `ip saddr ${set(from)} ip daddr ${set(to)} ${verdict}\n`).join("");
    const chain = (hook: string) => `chain ${hook} { type filter hook ${hook} priority 0\n${rules}}\n`;
    await run("nft", `${table} {\n${["input", "forward", "output"].map(chain).join("")}}`);
    return () => run("nft", `delete ${table}`);
  }

  private async add(host: string) {
    const address = `10.77.0.${this.addresses.size + 1}`;
    this.addresses.set(host, address);
    const outside = [
      `netns add ${host}`,
      `link add ${host} type veth peer name eth0 netns ${host}`,
      `link set ${host} up`,
      `route add ${address}/32 dev ${host} src ${routerAddress}`,
    ];
    const inside = [
      "link set lo up",
      `address add ${address} peer ${routerAddress} dev eth0`,
      "link set eth0 up",
      `route add default via ${routerAddress}`,
    ];
    for (const command of [...outside, ...inside.map((each) => `-netns ${host} ${each}`)]) await ip(command);
  }
}
