import { createServer, IncomingMessage, type OutgoingHttpHeaders, type ServerResponse, STATUS_CODES } from "node:http";
import type { Socket } from "node:net";
import { isLoopback, parseEndpoint } from "../../../lib/config/endpoint.js";
import { quote, RelaisError } from "../../../lib/errors/relais-error.js";
import { listen } from "../../../lib/host/listen.js";
import { credentialsOf, Doorway, type DoorwayTls } from "../access/doorway.js";
import type { Gatekeeper } from "../access/gatekeeper.js";
import type { Pass } from "../access/pass.js";
import { checkOrigin, type OriginRules } from "./origins.js";
import { errorReply, type Reply, type Route } from "./route.js";

/** What a port has that clients use. A shard pod's has none of it. */
export interface HttpAccess {
  readonly gatekeeper: Gatekeeper;
  readonly tls?: DoorwayTls;
  readonly allowedOrigins?: readonly string[];
}

const commonHeaders: OutgoingHttpHeaders = {
  "cache-control": "no-store",
  "content-security-policy": "default-src 'none'; frame-ancestors 'none'",
  "cross-origin-opener-policy": "same-origin",
  "cross-origin-resource-policy": "same-origin",
  "x-content-type-options": "nosniff",
  "x-frame-options": "DENY",
};

/** Java's HTTP client offers HTTP/2 with each request, and Node would not serve such a one once it has a WebSocket listener. */
class Request extends IncomingMessage {
  declare private offersUpgrade: boolean;

  get upgrade(): boolean {
    return this.offersUpgrade && this.headers.upgrade?.toLowerCase() === "websocket";
  }

  set upgrade(offersUpgrade: boolean) {
    this.offersUpgrade = offersUpgrade;
  }
}

/** A process's HTTP port. It checks where a request comes from, and gives it to the first route with its path. */
export class HttpPort {
  private readonly server = createServer(
    { IncomingMessage: Request },
    (request, response) => void this.serve(request, response),
  ).on("upgrade", (request, _, head) => void this.upgrade(request, head));
  private readonly doorway: Doorway | undefined;
  private readonly rules: OriginRules;
  private readonly trusted = new WeakSet<Socket>();

  constructor(
    private readonly address: string,
    private readonly routes: readonly Route[],
    private readonly access?: HttpAccess,
  ) {
    this.rules = {
      isOnLoopback: isLoopback(parseEndpoint(address).host),
      hasTls: access?.tls !== undefined,
      allowedOrigins: access?.allowedOrigins ?? [],
    };
    this.doorway =
      access &&
      new Doorway(access.gatekeeper, access.tls, ["http/1.1"], (socket) => this.server.emit("connection", socket));
  }

  listen(): Promise<string> {
    if (this.doorway === undefined) return listen(this.server, this.address);
    // Node keeps track of connections, and times out slow requests, only from this event on.
    this.server.emit("listening");
    return this.doorway.listen(this.address);
  }

  close(): void {
    this.server.close().closeAllConnections();
    this.doorway?.close();
    for (const socket of this.doorway?.sockets ?? []) socket.destroy();
  }

  private async serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const { status, body = "", contentType, headers } = await this.answer(request, response).catch(errorReply);
    // The doorway cuts a stranger off in the end, which on a connection that is kept could hit a scrape or a probe.
    const isStranger = this.access?.gatekeeper.needsLogin === true && !this.trusted.has(request.socket);
    // Otherwise Node would read a refused body to its end.
    if (isStranger || !request.complete) response.setHeader("connection", "close");
    response
      .writeHead(status, { ...commonHeaders, "content-type": contentType ?? "text/plain; charset=utf-8", ...headers })
      .end(body);
  }

  private async upgrade(request: IncomingMessage, head: Buffer): Promise<void> {
    const { socket } = request;
    socket.on("error", () => {});
    try {
      const { route, path } = this.routeOf(request);
      if (route.upgrade === undefined) throw new RelaisError("NOT_FOUND", `There is no WebSocket at ${quote(path)}.`);
      await route.upgrade(request, head, () => this.doorway?.trust(socket));
    } catch (error) {
      const { status, body } = errorReply(error);
      const reply = `HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\ncontent-type: application/json\r\nconnection: close\r\n\r\n${body}`;
      socket.end(reply, () => socket.destroy());
    }
  }

  private routeOf(request: IncomingMessage): { route: Route; path: string } {
    checkOrigin(request, this.rules, this.access?.gatekeeper.allowedOrigins);
    const [path = ""] = (request.url ?? "").split("?");
    const route = this.routes.find((each) => each.path.test(path));
    if (route === undefined) throw new RelaisError("NOT_FOUND", `There is nothing at ${quote(path)}.`);
    return { route, path };
  }

  private async answer(request: IncomingMessage, response: ServerResponse): Promise<Reply> {
    const { method = "", headers } = request;
    const { route, path } = this.routeOf(request);
    if (headers.origin !== undefined) response.setHeader("access-control-allow-origin", headers.origin);
    if (route.methods.includes(method)) return route.handle({ request, path, logIn: () => this.logIn(response) });
    const allow = route.methods.join(", ");
    if (method !== "OPTIONS")
      return { ...errorReply(new RelaisError("UNSUPPORTED", `Use ${allow}.`)), status: 405, headers: { allow } };
    return {
      status: 204,
      headers: { "access-control-allow-methods": allow, "access-control-allow-headers": "authorization, content-type" },
    };
  }

  private async logIn(response: ServerResponse): Promise<Pass> {
    const { gatekeeper } = this.access as HttpAccess;
    const { socket, headers } = response.req;
    const pass = await gatekeeper.admit(credentialsOf(socket, headers.authorization));
    if (socket.destroyed) {
      gatekeeper.dismiss(pass);
      throw new RelaisError("CLOSED", "The connection has ended.");
    }
    // The response to a pipelined request does not hear of its connection's end.
    const dismiss = (): void => {
      socket.off("close", dismiss);
      gatekeeper.dismiss(pass);
    };
    socket.once("close", dismiss);
    response.once("close", dismiss);
    pass.onRevoked = () => socket.destroy();
    this.trusted.add(socket);
    this.doorway?.trust(socket);
    return pass;
  }
}
