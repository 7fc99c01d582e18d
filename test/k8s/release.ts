import { randomBytes } from "node:crypto";
import { lookup } from "node:dns/promises";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { type ConnectOptions, connect } from "../../client/index.js";
import { eventually, Launched } from "../../scripts/launch.js";
import { freeAddress } from "../../services/cli/free-ports.js";
import { run } from "../support/cli.js";
import { scratch } from "../support/scratch.js";

export const chart = "helm/relais";

export async function succeed(command: string[], input?: string) {
  const { status, stdout, stderr } = await run(command, { input });
  if (status !== 0) throw new Error(`${command.join(" ")} failed:\n${stdout}${stderr}`);
  return stdout;
}

/** The chart in a namespace of its own, in the current context. RELAIS_K8S_VALUES is a file that names the image. */
export class Release {
  readonly namespace = `relais-test-${randomBytes(4).toString("hex")}`;
  readonly host = `relais.${this.namespace}.svc`;
  /** Whether this machine reaches the Service as a pod does, rather than through `kubectl port-forward`. */
  isDirect = false;
  private servers: string[] = [];
  private forwarding = true;

  kubectl = (...args: string[]) => succeed(["kubectl", "--namespace", this.namespace, ...args]);
  helm = (...args: string[]) => succeed(["helm", "--namespace", this.namespace, ...args]);
  apply = (manifest: string) =>
    succeed(["kubectl", "--namespace", this.namespace, "apply", "--filename", "-"], manifest);

  async create() {
    if (!process.env.RELAIS_K8S_VALUES)
      throw new Error("Set RELAIS_K8S_VALUES to a values file with an image that the cluster can pull.");
    await this.kubectl("create", "namespace", this.namespace);
    await this.kubectl("label", "namespace", this.namespace, "pod-security.kubernetes.io/enforce=restricted");
  }

  valuesFlags(values: object) {
    const path = join(scratch(), "values.json");
    writeFileSync(path, JSON.stringify(values));
    return ["--values", process.env.RELAIS_K8S_VALUES, "--values", path];
  }

  deploy(verb: "install" | "upgrade", values: object) {
    return this.helm(verb, "relais", chart, ...this.valuesFlags(values), "--wait", "--timeout", "10m");
  }

  async secret(name: string, key: string) {
    return Buffer.from(
      JSON.parse(await this.kubectl("get", "secret", name, "--output", "json")).data[key],
      "base64",
    ).toString();
  }

  async pods(component?: string) {
    const selector = `app.kubernetes.io/component${component ? `=${component}` : "!=job"}`;
    return JSON.parse(await this.kubectl("get", "pods", "--selector", selector, "--output", "json")).items;
  }

  whenReady() {
    return eventually(
      async () =>
        (await this.pods()).every(
          ({ metadata, status }) => !metadata.deletionTimestamp && status.containerStatuses.every(({ ready }) => ready),
        ),
      600_000,
      500,
    );
  }

  /** As admin, unless a login is given. */
  async connect(login?: ConnectOptions) {
    if (this.servers.length === 0) this.servers = [await this.addressOf(7600)];
    const tls = { ca: await this.secret("relais-tls", "ca.crt"), servername: this.host };
    const admin = { user: "admin", password: await this.secret("relais-admin", "password") };
    return connect({ servers: this.servers, tls, ...(login ?? admin) });
  }

  async describeFailure() {
    console.error(await this.kubectl("get", "pods", "--output", "wide"));
    console.error(
      await this.kubectl(
        "logs",
        "--selector",
        "app.kubernetes.io/name=relais",
        "--all-containers",
        "--prefix",
        "--tail",
        "25",
        "--ignore-errors",
      ),
    );
  }

  async delete() {
    this.forwarding = false;
    await this.kubectl("delete", "namespace", this.namespace, "--timeout", "5m");
  }

  /** Where this machine reaches a port of the Service. */
  async addressOf(port: number) {
    const name = `${this.host}.cluster.local`;
    this.isDirect =
      !process.env.RELAIS_K8S_FORWARD &&
      (await lookup(name).then(
        () => true,
        () => false,
      ));
    if (this.isDirect) return `${name}:${port}`;
    const address = await freeAddress();
    const command = [
      "kubectl",
      "--namespace",
      this.namespace,
      "port-forward",
      "service/relais",
      `${address.split(":")[1]}:${port}`,
    ];
    let forward = new Launched(command);
    await eventually(() => forward.output.includes("Forwarding"));
    void (async () => {
      // It ends with the pod that it has chosen.
      for (await forward.exited; this.forwarding; await Promise.all([forward.exited, sleep(200)]))
        forward = new Launched(command);
    })();
    return address;
  }
}
