import { waitUntil } from "../../../lib/host/clock.js";
import { Doorway, type DoorwayTls } from "../access/doorway.js";
import { drainMsMax, type Gateway, stopping } from "../gateway.js";
import { type Carrier, Line, type Speaker } from "./line.js";

/** The connections of one framed protocol. */
export class Lines {
  private readonly all = new Map<Line, Carrier>();
  private doorway: Doorway | undefined;
  private isStopping = false;

  constructor(
    private readonly gateway: Gateway,
    private readonly speak: (line: Line) => Speaker,
  ) {}

  listen(address: string, tls: DoorwayTls | undefined): Promise<string> {
    const doorway: Doorway = new Doorway(this.gateway.gatekeeper, tls, [], (socket) =>
      this.accept({ stream: socket, socket, trust: () => doorway.trust(socket) }),
    );
    this.doorway = doorway;
    return doorway.listen(address);
  }

  accept(carrier: Carrier): void {
    const line = new Line(this.gateway, carrier, this.speak);
    this.all.set(line, carrier);
    // A WebSocket's messages wait in its stream, and not in its socket.
    this.gateway.backlogs.watch(carrier.stream);
    carrier.socket.once("close", () => this.all.delete(line));
    if (this.isStopping) line.stop(stopping());
  }

  /** Answers what it has taken, and sends clients away. */
  async close(): Promise<void> {
    this.isStopping = true;
    this.doorway?.close();
    for (const line of this.all.keys()) line.stop(stopping());
    await waitUntil(this.gateway.host.clock, drainMsMax, () => this.all.size === 0);
    for (const { socket } of this.all.values()) socket.destroy();
    for (const socket of this.doorway?.sockets ?? []) socket.destroy();
  }
}
