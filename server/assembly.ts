import { getHeapStatistics } from "node:v8";
import type { Bus } from "../lib/bus/bus.js";
import { type ClientAddresses, portOff } from "../lib/config/client-ports.js";
import { ClusterView } from "../lib/coordination/cluster-view.js";
import { describe } from "../lib/errors/relais-error.js";
import type { Disk } from "../lib/host/disk.js";
import type { Host } from "../lib/host/host.js";
import { nodeDisk } from "../lib/host/node-disk.js";
import type { Metrics } from "../lib/telemetry/metrics.js";
import type { DoorwayTls } from "../services/connection-manager/access/doorway.js";
import { Pass } from "../services/connection-manager/access/pass.js";
import { AmqpSpeaker } from "../services/connection-manager/amqp/amqp-speaker.js";
import { Lines } from "../services/connection-manager/conversation/lines.js";
import { LocalConversation } from "../services/connection-manager/conversation/local-conversation.js";
import type { GatewaySettings } from "../services/connection-manager/gateway.js";
import { Gateway } from "../services/connection-manager/gateway.js";
import { GrpcServer } from "../services/connection-manager/grpc/grpc-server.js";
import { consoleRoutes } from "../services/connection-manager/http/console-routes.js";
import { type HttpAccess, HttpPort } from "../services/connection-manager/http/http-port.js";
import { restRoutes } from "../services/connection-manager/rest/rest-routes.js";
import { soapRoute } from "../services/connection-manager/soap/soap-route.js";
import { StompSpeaker } from "../services/connection-manager/stomp/stomp-speaker.js";
import { stompRoute } from "../services/connection-manager/stomp/web-socket.js";
import type { Home } from "../services/connector/job.js";
import { Worker } from "../services/connector/worker.js";
import type { ControllerSettings } from "../services/controller/controller.js";
import { Controller } from "../services/controller/controller.js";
import { Pod, type PodSettings } from "../services/shard/pod.js";
import { Ballast } from "./ballast.js";
import { lockDirectory } from "./data-lock.js";
import { probeRoutes } from "./probes.js";

/** The services of one process. They stop in the reverse of the order in which they were added. */
export class Assembly {
  /** Resolves when a part has stopped for good. */
  readonly failed: Promise<unknown>;
  private fail!: (error: unknown) => void;
  private fault: string | undefined;
  private readonly stops: (() => unknown)[] = [];
  private stopping: Promise<void> | undefined;
  private readonly measured: ((metrics: Metrics) => Promise<void>)[] = [];
  private metrics: Promise<Metrics> | undefined;
  private ballast: Ballast | undefined;
  private cluster!: { host: Host; view: ClusterView };

  constructor() {
    this.failed = new Promise((resolve) => {
      this.fail = (error) => {
        this.fault ??= describe(error);
        resolve(error);
      };
    });
  }

  /** If `build` fails, what it had started is stopped. */
  static async start<Built>(build: (assembly: Assembly) => Promise<Built>): Promise<Built> {
    const assembly = new Assembly();
    try {
      return await build(assembly);
    } catch (error) {
      await assembly.stop();
      throw error;
    }
  }

  get hasFailed(): boolean {
    return this.fault !== undefined;
  }

  atStop(action: () => unknown): void {
    this.stops.push(action);
  }

  keep<Part extends { close(): unknown }>(part: Part): Part {
    this.atStop(() => part.close());
    return part;
  }

  /** Gives the disk to use for it. */
  async lock(directory: string, isTemporary = false): Promise<Disk> {
    this.atStop(await lockDirectory(directory));
    if (!isTemporary) this.ballast = this.keep(new Ballast(nodeDisk, directory));
    return this.ballast?.disk ?? nodeDisk;
  }

  join(host: Host): ClusterView {
    const view = new ClusterView(host);
    this.cluster = { host, view };
    view.firstListing.then(() => view.checkFormat()).catch(this.fail);
    this.atStop(() => {
      view.close();
      return host.coordinator.close();
    });
    return view;
  }

  async addPod(bus: Bus, settings: PodSettings, control: Omit<ControllerSettings, "pod">): Promise<Pod> {
    const { host, view } = this.cluster;
    // It goes on acting while the pod waits for its shards to be able to do without it.
    this.keep(new Controller(host, view, { ...control, pod: settings.name }));
    // The rest is for garbage, and for the copies that a checkpoint takes.
    const stateBytesMax = getHeapStatistics().heap_size_limit / 2;
    const pod = new Pod(host, view, bus, { stateBytesMax, ...settings });
    pod.onFailure = this.fail;
    this.atStop(() => pod.stop());
    await pod.start();
    this.ballast?.keepUp(() =>
      pod.inSync ? pod.files.reduce((sum, { storage }) => sum + 2 * storage.checkpoint.bytes, 0) : undefined,
    );
    this.measured.push(async (metrics) =>
      (await import("../services/shard/metrics/pod-metrics.js")).addPodMetrics(metrics, pod),
    );
    return pod;
  }

  addGateway(settings?: GatewaySettings): Gateway {
    const gateway = this.keep(new Gateway(this.cluster.host, this.cluster.view, settings));
    this.measured.push(async (metrics) =>
      (await import("../services/connection-manager/metrics.js")).addGatewayMetrics(metrics, gateway),
    );
    return gateway;
  }

  /** Runs routes and connectors. */
  addWorker(gateway: Gateway, secretsFolder: string | undefined): Worker {
    const { host, view, gatekeeper } = gateway;
    const converse: Home["converse"] = (peer) =>
      new LocalConversation(gateway, Pass.trusted(), { protocol: "connector", blameless: true }, peer);
    const worker = this.keep(
      new Worker({ host, view, converse, secretsFolder, needsLogin: () => gatekeeper.needsLogin }, gateway.name),
    );
    gateway.reportConnectors = () => worker.report();
    this.measured.push(async (metrics) =>
      (await import("../services/connector/metrics.js")).addWorkerMetrics(metrics, worker),
    );
    return worker;
  }

  /** All but HTTP, which has to answer probes sooner. Gives the addresses that it listens on. */
  async addClientPorts(
    gateway: Gateway,
    { grpc, stomp, amqp }: ClientAddresses,
    tls: DoorwayTls | undefined,
  ): Promise<Omit<ClientAddresses, "http">> {
    const server = new GrpcServer(gateway, tls);
    const stompLines = new Lines(gateway, (line) => new StompSpeaker(line));
    const amqpLines = new Lines(gateway, (line) => new AmqpSpeaker(line));
    this.atStop(() => Promise.all([server.stop(), stompLines.close(), amqpLines.close()]));
    const listen = async (lines: Lines, address: string): Promise<string> =>
      address === portOff ? address : lines.listen(address, tls);
    return {
      grpc: await server.listen(grpc),
      stomp: await listen(stompLines, stomp),
      amqp: await listen(amqpLines, amqp),
    };
  }

  /** With `clients` it has the console and their protocols too. */
  async addHttp(
    address: string,
    ready: () => boolean,
    clients?: Omit<HttpAccess, "gatekeeper" | "backlogs"> & { gateway: Gateway },
  ): Promise<string> {
    const routes = probeRoutes({
      fault: () => this.fault,
      ready: () => this.stopping === undefined && ready(),
      metrics: () => this.loadMetrics(),
    });
    const access = clients && {
      ...clients,
      gatekeeper: clients.gateway.gatekeeper,
      backlogs: clients.gateway.backlogs,
    };
    const port = this.keep(new HttpPort(address, routes, access));
    if (clients !== undefined) {
      const { gateway } = clients;
      const webSockets = this.keep(new Lines(gateway, (line) => new StompSpeaker(line)));
      routes.push(stompRoute(webSockets), ...restRoutes(gateway), soapRoute(gateway), ...consoleRoutes(gateway));
    }
    return port.listen();
  }

  stop(): Promise<void> {
    this.stopping ??= (async () => {
      for (const stop of this.stops.reverse()) await stop();
    })();
    return this.stopping;
  }

  /** At the first scrape, so that a process that is never scraped does not pay for them. */
  private async loadMetrics(): Promise<Metrics> {
    this.metrics ??= import("../lib/telemetry/metrics.js").then(({ Metrics }) => this.keep(new Metrics()));
    const metrics = await this.metrics;
    await Promise.all(this.measured.splice(0).map((add) => add(metrics)));
    return metrics;
  }
}
