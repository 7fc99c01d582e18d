import { join, relative } from "node:path";
import { formatEndpoint, parseEndpoint } from "../../lib/config/endpoint.js";

/** How to send a first message, in a form that works from where the broker was started. */
export function firstSteps(
  listening: readonly string[],
  http: string,
  tls?: string,
  adminPasswordFile?: string,
): string {
  const servers = listening.map(reachable);
  const script = relative(process.cwd(), process.argv[1] as string);
  const program = script === "dist/services/cli/main.js" || process.env.npm_execpath ? "npx relais" : "relais";
  const option =
    (servers[0] === "127.0.0.1:7600" ? "" : ` --servers ${servers.join(",")}`) +
    (tls ? ` --ca ${join(tls, "ca.crt")}` : "") +
    (adminPasswordFile ? ` --user admin --password-file ${adminPasswordFile}` : "");
  return [
    `The console is at ${tls ? "https" : "http"}://${reachable(http)}/`,
    "",
    "Send a first message from another terminal, and receive it:",
    `  ${program} send queue:hello "Hello, world"${option}`,
    `  ${program} receive queue:hello --count 1${option}`,
  ].join("\n");
}

/** An address that stands for all interfaces is not one to connect to. */
function reachable(address: string): string {
  const { host, port } = parseEndpoint(address);
  return formatEndpoint({ host: host === "0.0.0.0" || host === "::" ? "127.0.0.1" : host, port });
}
