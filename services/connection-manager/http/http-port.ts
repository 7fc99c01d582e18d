import { createServer, IncomingMessage, type OutgoingHttpHeaders, type ServerResponse, STATUS_CODES } from "node:http";
import type { Socket } from "node:net";
import { isLoopback, parseEndpoint } from "../../../lib/config/endpoint.js";
import { quote, RelaisError } from "../../../lib/errors/relais-error.js";
import { listen } from "../../../lib/host/listen.js";
import { Doorway, type DoorwayTls } from "../access/doorway.js";
import type { Gatekeeper } from "../access/gatekeeper.js";
import type { Backlogs } from "../backlogs.js";
import { drainMsMax, stopping } from "../gateway.js";
import { type ExchangeHome, OpenExchange } from "./open-exchange.js";
import { checkOrigin, type OriginRules } from "./origins.js";
import { errorReply, type Reply, type Route } from "./route.js";

/** What a port has that clients use. A shard pod's has none of it. */
export interface HttpAccess {
  readonly gatekeeper: Gatekeeper;
  readonly backlogs: Backlogs;
  readonly tls?: DoorwayTls;
  readonly allowedOrigins?: readonly string[];
}

/** Longer than the minute that load balancers keep a connection, or a request could meet one that is closing. */
const idleMsMax = 75_000;
const pipelinedMax = 256;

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
  private readonly server = createServer({ IncomingMessage: Request, keepAliveTimeout: idleMsMax })
    .on("request", (request, response) => void this.serve(request, response))
    // The client is asked for its body only once that is going to be read.
    .on("checkContinue", (request, response) => void this.serve(request, response))
    .on("upgrade", (request, _, head) => void this.upgrade(request, head));
  private readonly exchanges = new Set<OpenExchange>();
  private isClosing = false;
  private onIdle: (() => void) | undefined;
  private readonly doorway: Doorway | undefined;
  private readonly rules: OriginRules;
  private readonly trusted = new WeakSet<Socket>();
  private readonly pipelined = new WeakMap<Socket, number>();
  private readonly home: ExchangeHome;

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
    this.home = {
      gatekeeper: access?.gatekeeper,
      onStart: (exchange) => this.exchanges.add(exchange),
      onEnd: (exchange) => this.exchanges.delete(exchange) && this.exchanges.size === 0 && this.onIdle?.(),
      trust: (socket) => {
        if (this.trusted.has(socket)) return;
        this.trusted.add(socket);
        this.doorway?.trust(socket);
      },
    };
    this.doorway =
      access &&
      new Doorway(access.gatekeeper, access.tls, ["http/1.1"], (socket) => {
        access.backlogs.watch(socket);
        this.server.emit("connection", socket);
      });
  }

  listen(): Promise<string> {
    if (this.doorway === undefined) return listen(this.server, this.address);
    // Node keeps track of connections, and times out slow requests, only from this event on.
    this.server.emit("listening");
    return this.doorway.listen(this.address);
  }

  /** Requests that it has taken are answered, and those that wait are told to stop. */
  async close(): Promise<void> {
    this.isClosing = true;
    this.doorway?.close();
    for (const exchange of this.exchanges) exchange.abort();
    if (this.exchanges.size > 0) {
      await new Promise<void>((resolve) => {
        const timer = setTimeout(resolve, drainMsMax);
        this.onIdle = () => resolve(clearTimeout(timer));
      });
    }
    this.server.close().closeAllConnections();
    for (const socket of this.doorway?.sockets ?? []) socket.destroy();
  }

  private async serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const exchange = new OpenExchange(request, response, this.home);
    const answered = response.socket === null ? this.answerInTurn(exchange) : this.answer(exchange);
    const { status, body = "", stream, contentType, headers } = await answered.catch(errorReply);
    const head: OutgoingHttpHeaders = { ...commonHeaders };
    if (status !== 204) head["content-type"] = contentType ?? "text/plain; charset=utf-8";
    if (status !== 204 && stream === undefined) head["content-length"] = Buffer.byteLength(body);
    // The doorway cuts a stranger off in the end, which on a connection that is kept could hit a scrape or a probe.
    const isStranger = this.access?.gatekeeper.needsLogin === true && !this.trusted.has(request.socket);
    // Otherwise Node would read a refused body to its end.
    if (isStranger || !request.complete || this.isClosing) head.connection = "close";
    response.writeHead(status, Object.assign(head, headers));
    if (stream === undefined) response.end(body);
    else stream();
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

  /** Node passes pipelined requests on at once. Side by side they could swap places, and pile up answers that nobody reads. */
  private async answerInTurn(exchange: OpenExchange): Promise<Reply> {
    const { socket } = exchange.request;
    const count = (change: number): unknown => this.pipelined.set(socket, (this.pipelined.get(socket) ?? 0) + change);
    if (this.pipelined.get(socket) === pipelinedMax) {
      const cause = `A connection may have at most ${pipelinedMax} requests that wait for their turn.`;
      const refusal = errorReply(new RelaisError("LIMIT_REACHED", cause));
      // No request behind this one gets its turn, and Node stops reading once a few refusals wait.
      return { ...refusal, headers: { ...refusal.headers, connection: "close" } };
    }
    count(1);
    await new Promise((resolve) => exchange.response.once("socket", resolve));
    count(-1);
    return this.answer(exchange);
  }

  private async answer(exchange: OpenExchange): Promise<Reply> {
    const { request, response } = exchange;
    const { method = "", headers } = request;
    const { route } = this.routeOf(request);
    if (headers.origin !== undefined)
      response.setHeader("access-control-allow-origin", headers.origin).setHeader("access-control-expose-headers", "*");
    if (this.isClosing) throw stopping();
    if (route.methods.includes(method)) return route.handle(exchange);
    const allow = route.methods.join(", ");
    if (method !== "OPTIONS")
      return { ...errorReply(new RelaisError("UNSUPPORTED", `Use ${allow}.`)), status: 405, headers: { allow } };
    const permissions = {
      "access-control-allow-methods": allow,
      // The origin has passed the check, and may send whatever any other client may.
      "access-control-allow-headers": headers["access-control-request-headers"] ?? "authorization, content-type",
      "access-control-max-age": "600",
    };
    return { status: 204, headers: permissions };
  }
}
