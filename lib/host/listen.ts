import { once } from "node:events";
import type { AddressInfo, Server } from "node:net";
import { formatEndpoint, isLoopback, parseEndpoint } from "../config/endpoint.js";
import { describe, RelaisError } from "../errors/relais-error.js";

/** With Node's 511, most clients of a failed peer would be turned away unseen, and wait ever longer to try again. */
const backlog = 16_384;

/** Returns the address with the port that was really taken. */
export async function listen(server: Server, address: string): Promise<string> {
  const endpoint = parseEndpoint(address);
  try {
    await once(server.listen({ ...endpoint, backlog }), "listening");
    return formatEndpoint({ host: endpoint.host, port: (server.address() as AddressInfo).port });
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "EADDRINUSE") {
      throw new RelaisError("IN_USE", `${address} is already in use. Stop what listens there, or choose another port.`);
    }
    throw new RelaisError("INVALID_ARGUMENT", `Cannot listen on ${address}: ${describe(error)}`);
  }
}

/** A port that is not protected serves loopback only. `lack` says what it lacks, and how to give it that. */
export function checkExposure(address: string, lack: string | false): void {
  if (lack === false || isLoopback(parseEndpoint(address).host)) return;
  throw new RelaisError("INVALID_ARGUMENT", `Cannot listen on ${address}, and serves loopback only: ${lack}`);
}
