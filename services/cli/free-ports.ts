import { randomInt } from "node:crypto";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { createServer } from "node:net";
import { listen } from "../../lib/host/listen.js";

/** Nothing listens on a port before its process has started, so those who choose ports tell each other through its UDP twin. */
async function reserve(port: number): Promise<void> {
  const twin = createSocket("udp4").unref();
  await once(twin.bind(port, "127.0.0.1"), "listening").catch((error) => {
    twin.close();
    throw error;
  });
}

/** Throws IN_USE if something listens there. */
export async function checkFree(address: string): Promise<string> {
  const server = createServer();
  await listen(server, address);
  await once(server.close(), "close");
  return address;
}

/** Below the range of outgoing connections, so that none of those takes the port while its process is restarted. */
export async function freeAddress(): Promise<string> {
  for (let attempt = 1; ; attempt++) {
    const port = randomInt(10_000, 32_768);
    try {
      await reserve(port);
      return await checkFree(`127.0.0.1:${port}`);
    } catch (error) {
      if (attempt >= 100) throw error;
    }
  }
}

export function chooseAddress(defaultPort: number, free: boolean | undefined): Promise<string> {
  return free ? freeAddress() : Promise.resolve(`127.0.0.1:${defaultPort}`);
}
