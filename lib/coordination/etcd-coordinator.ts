import { isIP } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { checkServerIdentity } from "node:tls";
import { Channel, type ChannelOptions, credentials } from "@grpc/grpc-js";
import { noop } from "cockatiel";
import { Etcd3, type IKeyValue, type IWatchResponse } from "etcd3";
import { parseEndpoint } from "../config/endpoint.js";
import { describe } from "../errors/relais-error.js";
import type { Log } from "../host/host.js";
import type { Certificates, TlsFiles } from "../tls/certificates.js";
import type { Coordinator, Stored, Watcher } from "./coordinator.js";
import { Turnstile } from "./turnstile.js";

const prefix = "/relais/";
const everyKey = { key: Buffer.from(prefix), range_end: Buffer.from("/relais0") };
const renewalsPerLease = 4;
const probeMs = 500;
const renewalTimeoutMs = 500;
const callTimeoutMs = 1000;
const listingTimeoutMs = 10_000;
const retryMs = 100;
const requestsAtOnce = 32;

/**
 * Uses only etcd3's raw calls. Its own retries can apply a transaction twice, its leases notice a loss late, and its
 * watchers can skip events. It also picks hosts at random, frozen ones included, so each endpoint gets its own client.
 */
export class EtcdCoordinator implements Coordinator {
  private clients: Etcd3[];
  private current = 0;
  private readonly requests = new Turnstile(requestsAtOnce);
  private reachable = true;
  private lease: string | undefined;
  private readonly closing = new AbortController();

  constructor(
    private readonly endpoints: readonly string[],
    private readonly log: Log,
    private readonly certificates?: Certificates,
  ) {
    this.clients = endpoints.map((endpoint) => clientFor(endpoint, certificates?.current));
    certificates?.onChange((files) => {
      const old = this.clients;
      this.clients = endpoints.map((endpoint) => clientFor(endpoint, files));
      // Calls that are under way may finish. The watch then moves over.
      setTimeout(() => old.forEach((client) => void client.close()), 2 * callTimeoutMs).unref();
    });
  }

  async get(key: string): Promise<Stored | undefined> {
    const { kvs } = await this.request((client) => client.kv.range({ key: Buffer.from(prefix + key) }, within()));
    return kvs[0] && toStored(kvs[0]);
  }

  async swap(name: string, revision: number, value: string): Promise<Stored | undefined> {
    const key = Buffer.from(prefix + name);
    const transaction = {
      compare: [{ key, target: "Mod" as const, result: "Equal" as const, mod_revision: revision }],
      success: [{ request_put: { key, value: Buffer.from(value) } }],
      failure: [{ request_range: { key } }],
    };
    const { succeeded, header, responses } = await this.request((client) => client.kv.txn(transaction, within()));
    if (succeeded) return { value, revision: Number(header.revision) };
    const found = responses[0]?.response_range.kvs[0];
    return found && toStored(found);
  }

  watch(watcher: Watcher): void {
    // Listing anew after every break costs little, and needs no care for compaction.
    void this.repeat(retryMs, async (client) => {
      const { kvs, header } = await client.kv.range(everyKey, within(listingTimeoutMs));
      watcher.onListing(new Map(kvs.map((entry) => [nameOf(entry), toStored(entry)])), Number(header.revision));
      this.noteReachable(true);
      await this.follow(client, Number(header.revision) + 1, watcher);
    });
  }

  announce(name: string, leaseSeconds: number): void {
    void this.repeat((1000 * leaseSeconds) / renewalsPerLease, async (client) => {
      if (this.lease !== undefined && (await renew(client, this.lease))) return;
      this.lease = undefined;
      const { ID } = await client.leaseClient.leaseGrant({ TTL: leaseSeconds }, within());
      await client.kv.put({ key: Buffer.from(prefix + name), value: Buffer.from("{}"), lease: ID }, within());
      this.lease = ID;
    });
  }

  async close(): Promise<void> {
    this.closing.abort();
    const { lease } = this;
    // Unrevoked, the lease runs out by itself.
    if (lease) await this.call((client) => client.leaseClient.leaseRevoke({ ID: lease }, within())).catch(() => {});
    for (const client of this.clients) client.close();
  }

  /** Ends with an error when the stream does, or when the member stops answering, which a stream does not show. */
  private async follow(client: Etcd3, from: number, watcher: Watcher): Promise<void> {
    const stream = await client.watchClient.watch();
    const ended = new Promise<never>((_, reject) => {
      stream.on("error", reject);
      stream.on("end", () => reject(new Error("the watch ended")));
      stream.on("data", ({ canceled, events }: IWatchResponse) => {
        if (canceled) reject(new Error("the watch was cancelled"));
        for (const { type, kv } of events) {
          watcher.onChange(nameOf(kv), type === "Delete" ? undefined : kv.value.toString(), Number(kv.mod_revision));
        }
      });
    });
    stream.write({ create_request: { ...everyKey, start_revision: from } });
    let following = true;
    const probing = async (): Promise<void> => {
      while (following) {
        await client.kv.range({ key: everyKey.key }, within());
        await sleep(probeMs, undefined, { signal: this.closing.signal });
      }
    };
    try {
      await Promise.race([ended, probing()]);
    } finally {
      following = false;
      stream.cancel();
    }
  }

  private async repeat(pauseMs: number, attempt: (client: Etcd3) => Promise<void>): Promise<void> {
    const { signal } = this.closing;
    while (!signal.aborted) {
      const waitMs = await this.call(attempt).then(
        () => pauseMs,
        () => retryMs,
      );
      await sleep(waitMs, undefined, { signal }).catch(() => {});
    }
  }

  /** Renewals and the watch do not wait behind these. */
  private request<Result>(attempt: (client: Etcd3) => Promise<Result>): Promise<Result> {
    return this.requests.pass(() => this.call(attempt));
  }

  /** Moves on to the next endpoint after any failure. */
  private async call<Result>(attempt: (client: Etcd3) => Promise<Result>): Promise<Result> {
    const used = this.current;
    const client = this.clients[used] as Etcd3;
    try {
      return await attempt(client);
    } catch (error) {
      if (this.current === used) this.current = (used + 1) % this.clients.length;
      // A connection to a member that has vanished looks fine for many minutes, and so does an attempt at one.
      if (/deadline/i.test(describe(error)) && client === this.clients[used] && !this.closing.signal.aborted) {
        this.clients[used] = clientFor(this.endpoints[used] as string, this.certificates?.current);
        client.close();
      }
      if (!this.closing.signal.aborted) this.noteReachable(false, `${this.endpoints[used]}: ${describe(error)}`);
      throw error;
    }
  }

  private noteReachable(reachable: boolean, cause?: string): void {
    if (reachable === this.reachable) return;
    this.reachable = reachable;
    if (reachable) this.log.info({}, "etcd answers again");
    else this.log.warn({ cause }, "etcd does not answer");
  }
}

function clientFor(endpoint: string, files: TlsFiles | undefined): Etcd3 {
  const [rootCertificate, privateKey, certChain] = [files?.ca, files?.key, files?.cert].map((text) =>
    text ? Buffer.from(text) : undefined,
  );
  const { host } = parseEndpoint(endpoint);
  return new Etcd3({
    hosts: endpoint,
    credentials: rootCertificate && { rootCertificate, privateKey, certChain },
    faultHandling: { global: noop, host: () => noop },
    grpcOptions: {
      "grpc.max_receive_message_length": -1,
      "grpc.initial_reconnect_backoff_ms": 100,
      "grpc.max_reconnect_backoff_ms": 500,
      // A member that restarts on Kubernetes has a new address.
      "grpc.dns_min_time_between_resolutions_ms": 500,
      "grpc.use_local_subchannel_pool": 1,
      "grpc.enable_http_proxy": 0,
      ...(rootCertificate && isIP(host) ? forAddress(host, rootCertificate, privateKey, certChain) : {}),
    },
  });
}

/** grpc-js sends the host as TLS's server name, which Node.js 26 refuses for an IP address. */
function forAddress(host: string, ca: Buffer, key: Buffer | undefined, cert: Buffer | undefined): object {
  const secure = credentials.createSsl(ca, key, cert, {
    checkServerIdentity: (_, shown) => checkServerIdentity(host, shown),
  });
  return {
    "grpc.ssl_target_name_override": "etcd",
    channelFactoryOverride: (target: string, _: unknown, options: ChannelOptions) =>
      new Channel(target, secure, options),
  };
}

/** Returns whether the lease still lives. */
async function renew(client: Etcd3, lease: string): Promise<boolean> {
  const stream = await client.leaseClient.leaseKeepAlive(within(renewalTimeoutMs));
  return new Promise<boolean>((resolve, reject) => {
    stream.on("error", reject);
    stream.on("end", () => reject(new Error("the renewal got no answer")));
    stream.on("data", ({ TTL }) => resolve(Number(TTL) > 0));
    stream.write({ ID: lease });
    stream.end();
  });
}

/** etcd3 sets no deadline of its own, so a call to a frozen member would hang. */
function within(timeoutMs = callTimeoutMs): { deadline: number } {
  return { deadline: Date.now() + timeoutMs };
}

function nameOf({ key }: IKeyValue): string {
  return key.toString().slice(prefix.length);
}

function toStored({ value, mod_revision }: IKeyValue): Stored {
  return { value: value.toString(), revision: Number(mod_revision) };
}
