// slow-link.js TARGET DELAY_MS: a relay that holds all bytes back for that long, each way. It tells its parent its port.
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { parseEndpoint } from "../lib/config/endpoint.js";

const [target = "", delayMs] = process.argv.slice(2);

function relay(from: Socket, to: Socket): void {
  const pass = (bytes: Buffer): unknown => to.write(bytes);
  from.on("data", Number(delayMs) === 0 ? pass : (bytes) => setTimeout(pass, Number(delayMs), bytes));
  from.on("error", () => {}).on("close", () => to.destroy());
}

const server = createServer({ noDelay: true }, (near) => {
  const far = connect({ ...parseEndpoint(target), noDelay: true });
  relay(near, far);
  relay(far, near);
}).listen(0, "127.0.0.1", () => process.send?.((server.address() as AddressInfo).port));
process.on("disconnect", () => process.exit());
