import { TransitMap } from "../collections/transit-map.js";
import { RelaisError } from "../errors/relais-error.js";

/** Gets either an error or a result. */
export type Done<Result> = (error: RelaisError | undefined, result?: Result) => void;

export function promised<Result>(start: (done: Done<Result>) => void): Promise<Result> {
  return new Promise((resolve, reject) =>
    start((error, result) => (error ? reject(error) : resolve(result as Result))),
  );
}

/** These answers speak for all attempts, since they come from what the shards have stored. */
function isFinal({ code }: RelaisError): boolean {
  return code === "TRANSACTION_ROLLED_BACK";
}

interface Pending<Request, Result> {
  readonly request: Request;
  readonly done: Done<Result>;
  /** On the table's own count of time. */
  readonly deadlineMs: number;
  transmissions: number;
  /** Whether the current link has had it. */
  transmitted: boolean;
}

/**
 * Requests that have no answer yet. They are repeated, in order, on each new link. The client keeps one for its
 * stream, and a connection manager one for each shard.
 */
export class RequestTable<Request, Result> {
  private readonly pending = new TransitMap<number, Pending<Request, Result>>();
  private transmit: ((id: number, request: Request) => void) | undefined;
  private nextId = 1;
  private elapsedMs = 0;

  /** A request that was transmitted gets `graceMs` more, since the other side may be about to give a better answer. */
  constructor(private readonly graceMs = 0) {}

  submit(request: Request, timeoutMs: number, done: Done<Result>): void {
    const id = this.nextId++;
    const transmitted = this.transmit !== undefined;
    const deadlineMs = this.elapsedMs + timeoutMs;
    this.pending.set(id, { request, done, deadlineMs, transmissions: Number(transmitted), transmitted });
    this.transmit?.(id, request);
  }

  resume(transmit: (id: number, request: Request) => void): void {
    this.transmit = transmit;
    this.pending.visit((pending, id) => {
      if (pending.transmitted) return;
      pending.transmitted = true;
      pending.transmissions++;
      transmit(id, pending.request);
    });
  }

  /** Holds new requests back, on a link that is still there. */
  pause(): void {
    this.transmit = undefined;
  }

  loseLink(): void {
    this.pause();
    this.pending.visit((pending) => {
      pending.transmitted = false;
    });
  }

  answer(id: number, result: Result): void {
    this.pending.take(id)?.done(undefined, result);
  }

  /** The other side speaks of one attempt only, and an earlier one may have taken effect. */
  fail(id: number, error: RelaisError): void {
    const pending = this.pending.take(id);
    pending?.done(
      pending.transmissions > 1 && !isFinal(error) ? new RelaisError(error.code, error.message, "unknown") : error,
    );
  }

  tick(elapsedMs: number, cause: () => string): void {
    this.elapsedMs += elapsedMs;
    this.pending.visit(({ deadlineMs, transmitted }, id) => {
      if (this.elapsedMs > deadlineMs + (transmitted ? this.graceMs : 0)) this.giveUp(id, "UNAVAILABLE", cause());
    });
  }

  giveUpAll({ code, message }: RelaisError): void {
    this.pause();
    for (const id of this.pending.keys()) this.giveUp(id, code, message);
  }

  private giveUp(id: number, code: RelaisError["code"], message: string): void {
    const pending = this.pending.take(id);
    pending?.done(new RelaisError(code, message, pending.transmissions === 0 ? "refused" : "unknown"));
  }
}
