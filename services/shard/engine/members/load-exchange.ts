import type { Load, Loads, LoadsSeen } from "../../../../gen/relais/internal/v1/bus.js";
import type { Step } from "../step.js";
import type { Peer } from "./peers.js";

const loadsPerFrame = 256;
const repeatMs = 300;

interface Correspondence {
  /** By address, here and below. */
  readonly told: Map<string, Load>;
  readonly untold: Set<string>;
  /** By serial. */
  readonly unseen: Map<number, { addresses: string[]; atMs: number }>;
  readonly heard: Map<string, { serial: number; load: Load }>;
}

/** Keeps each member's load known to the others, and is silent while nothing changes. */
export class LoadExchange {
  private readonly all = new Map<Peer, Correspondence>();
  private serial = 0;

  constructor(private readonly onHeard: (step: Step, address: string) => void) {}

  toldTo(peer: Peer, address: string): Load | undefined {
    return this.all.get(peer)?.told.get(address);
  }

  heardFrom(peer: Peer, address: string): Load | undefined {
    return this.all.get(peer)?.heard.get(address)?.load;
  }

  tell(peer: Peer, load: Load): void {
    const { told, untold } = this.with(peer);
    told.set(load.address, load);
    untold.add(load.address);
  }

  /** `isClustered` keeps what has been heard, which may be ahead of this shard's definition. */
  forget(address: string, isClustered: boolean): void {
    for (const { told, untold, heard } of this.all.values()) {
      told.delete(address);
      untold.delete(address);
      if (!isClustered) heard.delete(address);
    }
  }

  flush(step: Step): void {
    for (const [peer, { told, untold, unseen }] of this.all) {
      if (untold.size === 0 || !peer.isReachable(step)) continue;
      const all = Array.from(untold);
      untold.clear();
      for (let at = 0; at < all.length; at += loadsPerFrame) {
        const addresses = all.slice(at, at + loadsPerFrame);
        this.send(
          step,
          peer,
          addresses.flatMap((address) => told.get(address) ?? []),
        );
        unseen.set(this.serial, { addresses, atMs: step.steadyMs });
      }
    }
  }

  tick(step: Step, peer: Peer): void {
    if (peer.owesAnswer && !peer.isReachable(step) && step.surroundings.busConnected) this.send(step, peer, []);
    const { untold, unseen } = this.with(peer);
    for (const [serial, { addresses, atMs }] of unseen) {
      if (step.steadyMs - atMs < repeatMs) break;
      unseen.delete(serial);
      for (const address of addresses) untold.add(address);
    }
  }

  onLoads(step: Step, peer: Peer, { serial, loads }: Loads): void {
    const { heard } = this.with(peer);
    step.signals.push({ to: peer.shard, kind: { $case: "loadsSeen", value: { epoch: peer.epoch, serial } } });
    for (const load of loads) {
      if (serial <= (heard.get(load.address)?.serial ?? 0)) continue;
      heard.set(load.address, { serial, load });
      this.onHeard(step, load.address);
    }
  }

  onSeen(step: Step, peer: Peer, { epoch, serial }: LoadsSeen): void {
    if (epoch === step.surroundings.epoch) this.with(peer).unseen.delete(serial);
  }

  /** It knows nothing of this shard, and its predecessor's consumers are gone. */
  onNewPrimary(step: Step, peer: Peer): void {
    const { told, untold, heard } = this.with(peer);
    for (const address of told.keys()) untold.add(address);
    const addresses = Array.from(heard.keys());
    heard.clear();
    for (const address of addresses) this.onHeard(step, address);
  }

  private send(step: Step, peer: Peer, loads: Load[]): void {
    step.signals.push({ to: peer.shard, kind: { $case: "loads", value: { serial: ++this.serial, loads } } });
    peer.onAsked(step.steadyMs);
  }

  private with(peer: Peer): Correspondence {
    const known = this.all.get(peer) ?? { told: new Map(), untold: new Set(), unseen: new Map(), heard: new Map() };
    this.all.set(peer, known);
    return known;
  }
}
