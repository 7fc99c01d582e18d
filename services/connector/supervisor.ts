import { isDeepStrictEqual } from "node:util";
import { ConnectorCounts, ConnectorStatus } from "../../gen/relais/v1/operations.js";
import { type ConnectorDefinition, defineConnector } from "../../lib/connectors/definition.js";
import type { ConnectorRecord } from "../../lib/coordination/cluster-view.js";
import { describe } from "../../lib/errors/relais-error.js";
import { type Home, Job } from "./job.js";
import { kinds } from "./kinds.js";

const stopTimeoutMsDefault = 20_000;
const pauseMs = { min: 50, max: 5000 };
/** A run that has lasted this long was sound, even if it had nothing to do. */
const soundMs = 10_000;
const noBytes = new Uint8Array(0);

/** Keeps one connector running as its record says, for as long as this worker owns it. */
export class Supervisor {
  private readonly counts = ConnectorCounts.decode(noBytes);
  private readonly strikes = new Map<string, number>();
  private wanted: ConnectorRecord | undefined;
  private job: Job | undefined;
  private working: Promise<void> | undefined;
  private wake = (): void => {};
  private fault = "";

  constructor(
    private readonly home: Home,
    private readonly name: string,
    private readonly owner: string,
  ) {}

  get status(): ConnectorStatus {
    const { name, owner, job } = this;
    const counts = { ...this.counts };
    const fault = this.wanted === undefined ? "" : job?.isConnected ? job.hindrance : this.fault;
    const state =
      this.working === undefined
        ? "stopped"
        : this.wanted === undefined
          ? "stopping"
          : fault !== ""
            ? "failing"
            : job?.isConnected
              ? "running"
              : "starting";
    return { ...ConnectorStatus.decode(noBytes), name, owner, state, fault, counts, inProgress: job?.inProgress ?? 0 };
  }

  /** Without a record it stops. Resolves once it has. */
  follow(record: ConnectorRecord | undefined): Promise<void> {
    const wanted = record?.sending ? record : undefined;
    if (!isDeepStrictEqual(wanted, this.wanted)) {
      [this.wanted, this.fault] = [wanted, ""];
      this.job?.stop();
      this.wake();
      if (wanted !== undefined) this.working ??= this.work();
    }
    return this.working ?? Promise.resolve();
  }

  private async work(): Promise<void> {
    const { clock, log } = this.home.host;
    for (let waitMs = pauseMs.min; this.wanted !== undefined; waitMs = Math.min(2 * waitMs, pauseMs.max)) {
      const [record, startMs] = [this.wanted, clock.steadyMs()];
      const failure = await this.runOnce(record).catch((error) => error);
      if (this.job?.hasProgressed || clock.steadyMs() - startMs > soundMs) waitMs = pauseMs.min;
      this.job = undefined;
      if (record !== this.wanted) continue;
      const fault = describeFully(failure ?? "The far side has ended the connection.");
      if (fault !== this.fault)
        log.warn({ connector: this.name, cause: fault }, "a connector has failed, and will try again");
      this.fault = fault;
      await new Promise<void>((resolve) => {
        const timer = clock.after(waitMs, resolve);
        this.wake = () => resolve(timer.cancel());
      });
    }
    this.working = undefined;
  }

  private async runOnce(record: ConnectorRecord): Promise<unknown> {
    const definition: ConnectorDefinition = defineConnector(this.name, record);
    const { run } = await kinds[definition.type]();
    if (record !== this.wanted) return undefined;
    const job = new Job(this.home, definition, this.counts, this.strikes);
    this.job = job;
    const running = job.conversation.opened.then(() => run(job as Job<never>)).catch((error) => job.fail(error));
    await Promise.race([running, job.whenStopping]);
    await new Promise<void>((resolve) => {
      const timer = job.clock.after(
        job.isConnected ? (definition.settings.stopTimeout ?? stopTimeoutMsDefault) : 0,
        resolve,
      );
      void running.then(() => resolve(timer.cancel()));
    });
    await job.end();
    return job.failure;
  }
}

/** Node gives a failed dial of several addresses no message of its own. */
function describeFully(error: unknown): string {
  return describe(error instanceof AggregateError ? error.errors[0] : error);
}
