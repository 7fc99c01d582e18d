import { once } from "node:events";
import { connect, isIP, type Socket } from "node:net";
import { connect as connectTls } from "node:tls";
import type { BrokerSettings } from "../../../lib/connectors/bridge-settings.js";
import type { Job } from "../job.js";
import { placeOf } from "../letter.js";
import { timeoutOf, Unwilling } from "./far-side.js";

const farewellMsMax = 2000;
const ticksPerTimeout = 4;

/** A connection to another broker, which is given up when that falls silent. */
export class FarSocket {
  readonly broken: Promise<Error>;
  /** For a far side that sends no heartbeats. */
  maySleep = (): boolean => false;
  private cause: Error | undefined;

  private constructor(
    private readonly job: Job<BrokerSettings>,
    readonly socket: Socket,
  ) {
    let [bytesRead, silentTicks] = [0, 0];
    const watch = job.clock.every(timeoutOf(job) / ticksPerTimeout, () => {
      silentTicks = socket.bytesRead > bytesRead || socket.isPaused() || this.maySleep() ? 0 : silentTicks + 1;
      bytesRead = socket.bytesRead;
      if (silentTicks >= ticksPerTimeout)
        this.break(new Unwilling(`The far side was silent for ${timeoutOf(job)} ms.`));
    });
    const close = (): void => this.close();
    job.aborted.addEventListener("abort", close);
    socket.setNoDelay().setKeepAlive(true, timeoutOf(job));
    socket.on("error", (error) => {
      this.cause ??= error;
    });
    this.broken = new Promise((resolve) =>
      socket.on("close", () => {
        watch.cancel();
        job.aborted.removeEventListener("abort", close);
        resolve(this.cause ?? new Error("The far side has ended the connection."));
      }),
    );
  }

  static async dial(job: Job<BrokerSettings>, ports: { plain: number; secure: number }): Promise<FarSocket> {
    const url = new URL(job.settings.url);
    const [host, isSecure] = [url.hostname.replace(/^\[|\]$/g, ""), url.protocol.endsWith("s:")];
    const port = Number(url.port) || (isSecure ? ports.secure : ports.plain);
    const tls = { ...(isIP(host) ? {} : { servername: host }), ...(await job.tls(job.settings.tls)) };
    job.aborted.throwIfAborted();
    const far = new FarSocket(job, isSecure ? connectTls({ host, port, ...tls }) : connect({ host, port }));
    await far.unlessBroken(once(far.socket, isSecure ? "secureConnect" : "connect"));
    return far;
  }

  /** For the few steps of a handshake, which heartbeats alone must not keep waiting. */
  unlessBroken<Result>(step: Promise<Result>): Promise<Result> {
    const timer = this.job.clock.after(2 * timeoutOf(this.job), () =>
      this.break(new Unwilling("The far side does not answer.")),
    );
    return Promise.race([step, this.broken.then((cause) => Promise.reject(cause))]).finally(() => timer.cancel());
  }

  /** The first cause is the one that is reported. */
  blame(cause: Error): void {
    this.cause ??= cause;
  }

  break(cause: Error): void {
    this.blame(cause);
    this.socket.destroy(cause);
  }

  close(): void {
    this.break(new Unwilling("The bridge has closed the connection."));
  }

  /** Gives the far side a moment to read what is on its way, and to hang up. */
  async linger(): Promise<void> {
    const timer = this.job.clock.after(farewellMsMax, () => this.close());
    this.socket.resume();
    await this.broken;
    timer.cancel();
  }
}

export function farPlace({ url, virtualHost }: BrokerSettings, address: string): string {
  return placeOf(new URL(url).host + (virtualHost ? `/${virtualHost}` : ""), address);
}
