import type { Http2Server, Http2Session, IncomingHttpHeaders, ServerHttp2Stream } from "node:http2";
import { Server, ServerCredentials } from "@grpc/grpc-js";
import { HealthImplementation } from "grpc-health-check";
import { AdminServiceDefinition as admin } from "../../../gen/relais/v1/admin.js";
import { BrokerServiceDefinition as broker } from "../../../gen/relais/v1/broker.js";
import { waitUntil } from "../../../lib/host/clock.js";
import { KiB } from "../../../lib/message/limits.js";
import { grpcContentType, sessionPath, widenConnectionWindow } from "../../../lib/wire/grpc-stream.js";
import type { DoorwayTls } from "../access/doorway.js";
import { credentialsOf, Doorway } from "../access/doorway.js";
import type { Pass } from "../access/pass.js";
import { adminCallNames, callAdmin } from "../admin/calls.js";
import { drainMsMax, type Gateway, stopping } from "../gateway.js";
import { sendAllOrNone } from "../send-all-or-none.js";
import type { Session } from "../session.js";
import { receiveWithHold, settleTokens } from "../timed-hold.js";
import { IdleSessions } from "./idle-sessions.js";
import { ReceiveWindow } from "./receive-window.js";
import { addReflection } from "./reflection.js";
import { serveSession } from "./session-stream.js";
import { refuse } from "./status.js";
import type { UnaryHandler, UnaryMethod } from "./unary.js";
import { serveUnary } from "./unary.js";

const healthNames = ["", "relais.v1.BrokerService", "relais.v1.AdminService"];
const healthPrefix = "/grpc.health.v1.Health/";

type OnStream = (stream: ServerHttp2Stream, headers: IncomingHttpHeaders) => void;

/** The gRPC face of a connection manager. A call's request is not read before its caller has logged in. */
export class GrpcServer {
  /** It serves health checks and reflection, and keeps connections alive. */
  private readonly server = new Server({
    "grpc.max_receive_message_length": 16 * KiB,
    "grpc.max_concurrent_streams": 1024,
    "grpc.enable_channelz": 0,
    // Finds a vanished client that asked for no heartbeats, so that its messages are released.
    "grpc.keepalive_time_ms": 30_000,
    "grpc.keepalive_timeout_ms": 20_000,
  });
  private readonly doorway: Doorway;
  private readonly health = new HealthImplementation();
  /** By path. */
  private readonly methods = new Map<string, (stream: ServerHttp2Stream, pass: Pass) => void>();
  private readonly sessions = new Set<Session>();
  private readonly idle = new IdleSessions();
  private readonly windows = new WeakMap<Http2Session, ReceiveWindow>();
  private readonly calls = new Set<AbortController>();
  private serving: boolean | undefined;

  constructor(
    private readonly gateway: Gateway,
    tls?: DoorwayTls,
  ) {
    const { server } = this;
    this.methods.set(sessionPath, (stream, pass) => {
      const session: Session = serveSession(gateway, stream, pass, () => this.sessions.delete(session));
      this.sessions.add(session);
      if (this.serving === undefined) session.finish(stopping());
    });
    const { send, receive, ack, nack } = broker.methods;
    this.addUnary(broker.fullName, send, (request, asker) => sendAllOrNone(gateway, request, asker));
    this.addUnary(broker.fullName, receive, async (request, asker, signal) => ({
      messages: await receiveWithHold(gateway, request, asker, signal),
    }));
    this.addUnary(broker.fullName, ack, ({ tokens }, asker) =>
      settleTokens(gateway, "ack", tokens, asker).then(() => ({})),
    );
    this.addUnary(broker.fullName, nack, ({ tokens }, asker) =>
      settleTokens(gateway, "nack", tokens, asker).then(() => ({})),
    );
    for (const name of adminCallNames) {
      const method = admin.methods[name] as UnaryMethod<object, object>;
      this.addUnary(admin.fullName, method, (request, asker) => callAdmin(name, gateway, request, asker));
    }
    this.health.addToServer(server);
    addReflection(server);
    divertStreams(server, (toLibrary) => (stream, headers) => this.onStream(stream, headers, toLibrary));
    const injector = server.createConnectionInjector(ServerCredentials.createInsecure());
    this.doorway = new Doorway(gateway.gatekeeper, tls, ["h2"], (socket) => injector.injectConnection(socket));
    gateway.tickers.add(this.reportHealth);
    this.reportHealth();
  }

  listen(address: string): Promise<string> {
    return this.doorway.listen(address);
  }

  /** Answers what it has taken, and sends clients elsewhere. */
  async stop(): Promise<void> {
    const { sockets } = this.doorway;
    this.gateway.tickers.delete(this.reportHealth);
    this.serving = undefined;
    for (const name of healthNames) this.health.setStatus(name, "NOT_SERVING");
    this.doorway.close();
    this.server.tryShutdown(() => {});
    for (const call of this.calls) call.abort();
    for (const session of this.sessions) session.finish(stopping());
    await waitUntil(this.gateway.host.clock, drainMsMax, () => sockets.size === 0);
    for (const socket of sockets) socket.destroy();
  }

  readonly reportHealth = (): void => {
    if (this.serving === this.gateway.ready) return;
    this.serving = this.gateway.ready;
    for (const name of healthNames) this.health.setStatus(name, this.serving ? "SERVING" : "NOT_SERVING");
  };

  private addUnary<Request, Response>(
    service: string,
    method: UnaryMethod<Request, Response>,
    handle: UnaryHandler<Request, Response>,
  ): void {
    this.methods.set(`/${service}/${method.name}`, (stream, pass) => {
      const ending = new AbortController();
      this.calls.add(ending);
      stream.once("close", () => this.calls.delete(ending));
      serveUnary(stream, pass, this.gateway.uploads, method, handle, ending);
    });
  }

  private onStream(stream: ServerHttp2Stream, headers: IncomingHttpHeaders, toLibrary: OnStream): void {
    const { gatekeeper } = this.gateway;
    const { ":path": path = "", "content-type": contentType, authorization } = headers;
    const session = stream.session as Http2Session;
    // The library refuses what is not gRPC.
    if (!contentType?.startsWith(grpcContentType) || path.startsWith(healthPrefix)) {
      toLibrary(stream, headers);
      return;
    }
    // The cause of a broken stream is the client's to report.
    stream.on("error", () => {});
    const serve = (pass: Pass): void => {
      if (stream.destroyed || session.destroyed) {
        gatekeeper.dismiss(pass);
        return;
      }
      stream.once("close", () => {
        gatekeeper.dismiss(pass);
        this.idle.endCall(session);
      });
      if (this.idle.beginCall(session)) this.trust(session);
      pass.onRevoked = () => stream.destroy();
      this.gateway.backlogs.watch(stream);
      (this.methods.get(path) ?? (() => toLibrary(stream, headers)))(stream, pass);
      if (this.methods.has(path)) this.windows.get(session)?.watch(stream);
    };
    gatekeeper.admit(credentialsOf(session.socket, authorization)).then(serve, (error) => refuse(stream, error));
  }

  /** Until now HTTP/2's own windows have bounded what the peer can make this process hold. */
  private trust(session: Http2Session): void {
    this.doorway.trust(session.socket);
    this.windows.set(session, new ReceiveWindow(this.gateway.receiveWindows, session));
    widenConnectionWindow(session);
  }
}

/** grpc-js offers no way to look at a call before it reads the request, or to serve a method oneself. */
function divertStreams(server: Server, divert: (toLibrary: OnStream) => OnStream): void {
  const internals = server as unknown as { createHttp2Server(credentials: ServerCredentials): Http2Server };
  const create = internals.createHttp2Server.bind(server);
  internals.createHttp2Server = (credentials) => {
    const http2 = create(credentials);
    const [toLibrary] = http2.listeners("stream");
    return http2.removeAllListeners("stream").on("stream", divert(toLibrary as OnStream));
  };
}
