import { type Absence, Parting, type Presence } from "../../../gen/relais/internal/v1/requests.js";
import { quote, RelaisError } from "../../../lib/errors/relais-error.js";
import { graceMs } from "../../../lib/message/limits.js";
import type { Destinations } from "./destinations.js";
import type { Dispatcher } from "./dispatcher.js";
import type { Step } from "./step.js";
import type { Transactions } from "./transactions.js";

/** A client id is kept for its connection this long: briefly if that broke off its stream, as a killed app does. */
const clientIdKeptMs = { afterCrash: 1000, otherwise: 10_000 };

/** Knows which connections are there, and takes away what belongs to one that stays away. */
export class Presences {
  private readonly present = new Map<string, { client: number; generation: number }>();
  private readonly departures = new Map<string, { atMs: number; crashed: boolean }>();

  constructor(
    private readonly dispatcher: Dispatcher,
    private readonly destinations: Destinations,
    private readonly transactions: Transactions,
  ) {}

  arrive(step: Step, client: number, { connectionId, generation, clientId }: Presence): void {
    if ((this.present.get(connectionId)?.generation ?? 0) > generation) return;
    const holder = step.state.clientIds.get(clientId) ?? connectionId;
    if (holder !== connectionId) {
      const taken = `Another connection has the client id ${quote(clientId)}`;
      if (this.present.has(holder)) throw new RelaisError("CLIENT_ID_IN_USE", `${taken}.`);
      const keptMs = this.departures.get(holder)?.crashed ? clientIdKeptMs.afterCrash : clientIdKeptMs.otherwise;
      if (this.absentMs(step, holder) < keptMs)
        throw new RelaisError("UNAVAILABLE", `${taken}, and may yet come back.`);
    }
    this.present.set(connectionId, { client, generation });
    this.departures.delete(connectionId);
    if (clientId !== "" && step.state.clientIds.get(clientId) !== connectionId) {
      step.record({ $case: "clientIdClaimed", value: { clientId, owner: connectionId } });
    }
  }

  depart(step: Step, { connectionId, generation, parting }: Absence): void {
    if ((this.present.get(connectionId)?.generation ?? 0) > generation) return;
    this.present.delete(connectionId);
    if (parting === Parting.CLOSE) {
      this.transactions.abandon(step, (owner) => owner === connectionId);
      this.dispossess(step, connectionId);
    } else this.departures.set(connectionId, { atMs: step.steadyMs, crashed: parting === Parting.CRASH });
  }

  closeClient(step: Step, gone: number): void {
    for (const [connectionId, { client, generation }] of this.present) {
      if (client === gone) this.depart(step, { connectionId, generation, parting: Parting.UNSPECIFIED });
    }
  }

  sweep(step: Step): void {
    const isGone = (owner: string): boolean => !this.present.has(owner) && this.absentMs(step, owner) >= graceMs;
    this.transactions.abandon(step, isGone);
    for (const owner of step.state.possessions.keys()) if (isGone(owner)) this.dispossess(step, owner);
    for (const owner of this.departures.keys()) if (isGone(owner)) this.departures.delete(owner);
  }

  private absentMs({ steadyMs }: Step, owner: string): number {
    return steadyMs - Math.max(this.departures.get(owner)?.atMs ?? 0, this.dispatcher.reachableSinceMs);
  }

  private dispossess(step: Step, owner: string): void {
    const possessions = step.state.possessions.get(owner);
    if (possessions === undefined) return;
    for (const destination of possessions.temporaries) this.destinations.endConsumers(step, destination);
    step.record({ $case: "ownerLeft", value: owner });
  }
}
