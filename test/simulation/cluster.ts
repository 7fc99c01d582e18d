import { Connection } from "../../client/connection.js";
import type { Dialer } from "../../client/transport.js";
import { SessionRequest, SessionResponse } from "../../gen/relais/v1/broker.js";
import { ClusterView, type ShardRecord } from "../../lib/coordination/cluster-view.js";
import type { Host } from "../../lib/host/host.js";
import type { Network, Socket } from "../../lib/host/network.js";
import { byteLength } from "../../lib/message/opaque.js";
import { type Decoder, decodeFrame, type Encoder, encodePieces } from "../../lib/wire/codec.js";
import { Reassembler } from "../../lib/wire/reassembler.js";
import { Pass } from "../../services/connection-manager/access/pass.js";
import { loadAdminCalls } from "../../services/connection-manager/admin/calls.js";
import { Gateway } from "../../services/connection-manager/gateway.js";
import { Session } from "../../services/connection-manager/session.js";
import { Controller } from "../../services/controller/controller.js";
import { Pod } from "../../services/shard/pod.js";
import { SimBus } from "./bus.js";
import { auditCommits } from "./commit-audit.js";
import { SimVolume } from "./disk.js";
import { SimEtcd } from "./etcd.js";
import { SimNetwork } from "./network.js";
import { SimProcess, World } from "./world.js";

// Simulated time would race ahead while a module loads.
await loadAdminCalls();

/** Small, so that checkpoints, reclaiming and refills happen all the time. */
const segmentBytes = 8192;

/** The real pods, connection managers and client, on a simulated clock, disk, network and etcd. */
export class SimCluster {
  readonly network: SimNetwork;
  readonly etcd: SimEtcd;
  readonly bus: SimBus;
  readonly podNames = ["pod-0", "pod-1", "pod-2"];
  readonly managerNames = ["manager-0", "manager-1"];
  readonly volumes = new Map<string, SimVolume>();
  readonly processes = new Map<string, SimProcess>();
  readonly pods = new Map<string, Pod>();
  readonly gateways = new Map<string, Gateway>();
  /** Failures that no injected fault explains. */
  readonly surprises: unknown[] = [];
  /** A forced shard forgets its lanes, so sends that were under way end as unknown. */
  wasForced = false;
  private apps = 0;

  constructor(
    readonly world: World,
    private readonly podSettings = {},
  ) {
    this.network = new SimNetwork(world);
    this.etcd = new SimEtcd(world, this.network);
    this.bus = new SimBus(world, this.network);
    for (const name of this.podNames) this.volumes.set(name, new SimVolume(world));
    for (const name of [...this.podNames, ...this.managerNames]) this.start(name);
  }

  volume = (name: string) => this.volumes.get(name) as SimVolume;
  process = (name: string) => this.processes.get(name) as SimProcess;
  record = (shard: number): ShardRecord => this.etcd.read(`shards/${shard}`);
  shardOf = (queue: string): number => this.etcd.read(`destinations/queue:${queue}`).layout.members[0];
  layoutOf = (root: string) => this.etcd.read(`destinations/${root}`).layout;
  /** Each pod has a zone of its own, unless it is set here. */
  readonly zones = new Map<string, string>();

  get records() {
    return Array.from(this.etcd.entries.keys())
      .filter((key) => key.startsWith("shards/"))
      .map((_, shard) => this.record(shard));
  }

  /** Every pod runs, and every replica is in sync and stays where it is. */
  get whole() {
    const { records } = this;
    const isSound = (name: string, shard: number) => this.pods.get(name)?.replicas.get(shard)?.inSync;
    return (
      records.length >= 3 &&
      this.podNames.every((name) => this.process(name).running) &&
      records.every(
        ({ inSync, replicas, leaving }, shard) =>
          inSync.length === 3 && !leaving && replicas.every((name) => isSound(name, shard)),
      )
    );
  }

  addPod(name: string) {
    this.podNames.push(name);
    if (!this.volumes.has(name)) this.volumes.set(name, new SimVolume(this.world));
    this.start(name);
  }

  /** It is not started again. */
  removePod(name: string) {
    this.podNames.splice(this.podNames.indexOf(name), 1);
    this.crash(name);
  }

  start(name: string) {
    if (this.processes.get(name)?.alive) return;
    const { world } = this;
    const process = new SimProcess(world, name);
    this.processes.set(name, process);
    const note = (fields: object, message: string) =>
      process.alive && world.note(`${name}: ${message} ${JSON.stringify(fields)}`);
    const host: Host = {
      clock: process.clock,
      disk: (this.volumes.get(name) ?? new SimVolume(world)).mount(process),
      network: this.network.attach(process),
      coordinator: this.etcd.connect(process),
      log: { info: note, warn: note, error: note, audit: note },
      randomBytes: world.bytes,
    };
    const view = new ClusterView(host);
    if (!this.volumes.has(name)) {
      const gateway = new Gateway(host, view);
      this.gateways.set(name, gateway);
      void host.network.listen(name, (socket) => serve(gateway, socket));
      return;
    }
    const pod = new Pod(host, view, this.bus.connect(process), {
      name,
      zone: this.zones.get(name) ?? name,
      directory: "/data",
      listen: name,
      ...this.podSettings,
      segmentBytes,
    });
    pod.onFailure = (error) => {
      if (!/EIO|ENOSPC/.test(String(error))) this.surprises.push(error);
      void pod.stop().then(() => process.die());
    };
    this.pods.set(name, pod);
    void pod.start().then(() => new Controller(host, view, { pod: name, replicaCount: 3 }));
  }

  crash(name: string, { powerLoss = true } = {}) {
    this.process(name).die();
    if (powerLoss) this.volumes.get(name)?.losePower();
  }

  async stop(name: string) {
    const process = this.process(name);
    await Promise.race([this.pods.get(name)?.stop(), new Promise<void>((resolve) => process.onDeath.add(resolve))]);
    process.die();
  }

  /** An app that prefers the members that the shard's primary leads. */
  connectNear(shard: number) {
    return this.connect(undefined, "", this.record(shard).primary.pod);
  }

  async connect(timeoutMs = 3_600_000, clientId = "", zone = "") {
    const process = new SimProcess(this.world, `app-${this.apps++}`);
    this.processes.set(process.name, process);
    const servers = this.world.chance(0.5) ? this.managerNames : this.managerNames.toReversed();
    const dial = dialer(this.network.attach(process));
    const settings = {
      servers,
      timeoutMs,
      heartbeatMs: 1000,
      clientId,
      zone,
      connectionId: process.name,
      clock: process.clock,
      dial,
    };
    for (;;) {
      const connection = await Connection.open(settings).catch((error) => {
        if (error.code !== "UNAVAILABLE") throw error;
        return this.world.sleep(100);
      });
      if (connection) return Object.assign(connection, { process });
    }
  }
}

/** Runs a story on a cluster that is whole. A failure shows the seed and the end of the history. */
export async function simulate<Result>(
  seed: number,
  story: (cluster: SimCluster, world: World) => Promise<Result>,
  podSettings = {},
) {
  const world = new World(seed);
  const cluster = new SimCluster(world, podSettings);
  world.audit = auditCommits(cluster);
  try {
    return await world.run(async () => {
      const isKnown = () => Array.from(cluster.gateways.values()).every(({ view }) => view.shardIds().length >= 3);
      await world.until("the cluster is up", () => cluster.whole && isKnown());
      const result = await story(cluster, world);
      if (cluster.surprises.length > 0) throw cluster.surprises[0];
      return result;
    });
  } catch (error) {
    console.error(
      `Seed ${seed} failed. It ended so:\n${world.history.slice(-Number(process.env.HISTORY ?? 40)).join("\n")}`,
      ...cluster.surprises,
    );
    throw error;
  }
}

function framed<In, Out>(
  socket: Socket,
  decoder: Decoder<In>,
  encoder: Encoder<Out>,
  onBytes: () => void,
  onFrame: (frame: In) => void,
) {
  const frames = new Reassembler(
    4,
    (bytes, at) => bytes.readUInt32LE(at),
    (frame) => onFrame(decodeFrame(decoder, frame.subarray(4))),
  );
  socket.onData = (bytes) => {
    onBytes();
    frames.push(bytes, false);
  };
  return (frame: Out) => {
    const pieces = encodePieces(encoder, frame, 4);
    pieces[0].writeUInt32LE(byteLength(pieces));
    socket.write(pieces);
  };
}

function serve(gateway: Gateway, socket: Socket) {
  const write = framed(
    socket,
    SessionRequest,
    SessionResponse,
    () => session.hear(),
    (request) => session.receive(request),
  );
  const session = new Session(
    gateway,
    {
      write(response, flushed) {
        write(response);
        gateway.host.clock.soon(flushed);
      },
      setReading() {},
      end: () => socket.close(),
    },
    Pass.trusted(),
  );
  socket.onClose = () => session.onBroken();
}

function dialer(network: Network): Dialer {
  return (server, { onBytes, onResponse, onClose }) => {
    const socket = network.dial(server);
    socket.onClose = (cause) => onClose(cause);
    return { write: framed(socket, SessionResponse, SessionRequest, onBytes, onResponse), close: () => socket.close() };
  };
}
