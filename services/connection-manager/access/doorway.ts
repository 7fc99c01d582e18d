import { createServer, type Socket } from "node:net";
import { createServer as createTlsServer, type SecureContextOptions, type TLSSocket } from "node:tls";
import { listen } from "../../../lib/host/listen.js";
import type { WatchedFiles } from "../../../lib/host/watched-files.js";
import type { Certificates } from "../../../lib/tls/certificates.js";
import type { Credentials, Gatekeeper } from "./gatekeeper.js";

const loginMsMax = 10_000;
const strangersMax = { inAll: 4096, byAddress: 2048, reserve: 1024 };
const quietCount = 4;

/** A client's end of a connection. Node's stand-in for the socket of an HTTP/2 session will do. */
export type Peer = Pick<Socket, "remoteAddress" | "remotePort">;

export interface DoorwayTls {
  readonly certificates: Certificates;
  /** The authorities whose client certificates log users in. */
  readonly clientAuthorities?: WatchedFiles<string>;
}

/** A port for clients: it ends TLS, and bounds the number and the time of connections that have not logged in. */
export class Doorway {
  readonly sockets = new Set<Socket>();
  private readonly listener = createServer({ noDelay: true });
  /** By address and port: how to stop counting it. */
  private readonly strangers = new Map<string, () => void>();
  private readonly strangerCounts = new Map<string, number>();

  constructor(
    private readonly gatekeeper: Gatekeeper,
    tls: DoorwayTls | undefined,
    protocols: readonly string[],
    onConnection: (socket: Socket) => void,
  ) {
    const accept = tls === undefined ? onConnection : withTls(tls, protocols, onConnection);
    this.listener.on("connection", (socket) => (this.letIn(socket) ? accept(socket) : socket.resetAndDestroy()));
  }

  listen(address: string): Promise<string> {
    return listen(this.listener, address);
  }

  /** Connections that are open stay so. */
  close(): void {
    this.listener.close();
  }

  /** Call it when the peer has logged in. */
  trust(peer: Peer): void {
    this.strangers.get(keyOf(peer))?.();
  }

  private letIn(socket: Socket): boolean {
    const { gatekeeper, sockets, strangers, strangerCounts } = this;
    const [key, address = ""] = [keyOf(socket), socket.remoteAddress];
    const count = strangerCounts.get(address) ?? 0;
    // A flood from a few addresses must not shut the kubelet's probes out.
    const room = strangersMax.inAll + (count < quietCount ? strangersMax.reserve : 0);
    const isCrowded = strangers.size >= room || count >= strangersMax.byAddress;
    if (isCrowded || sockets.size >= gatekeeper.connectionsMax + room) return false;
    sockets.add(socket.once("close", () => sockets.delete(socket)));
    if (!gatekeeper.needsLogin) return true;
    const timer = setTimeout(() => socket.destroy(), loginMsMax);
    const forget = (): void => {
      clearTimeout(timer);
      socket.off("close", forget);
      strangers.delete(key);
      const left = (strangerCounts.get(address) as number) - 1;
      if (left === 0) strangerCounts.delete(address);
      else strangerCounts.set(address, left);
    };
    strangerCounts.set(address, count + 1);
    strangers.set(key, forget);
    socket.once("close", forget);
    return true;
  }
}

/** What the peer has shown, in a certificate and in an HTTP authorization header. */
export function credentialsOf(socket: Socket, authorization: string | undefined): Credentials {
  const { remoteAddress: address = "" } = socket;
  const [, scheme = "", value = ""] = /^(\w+) +(\S+)$/.exec(authorization ?? "") ?? [];
  if (scheme.toLowerCase() === "bearer") return { address, token: value };
  if (scheme.toLowerCase() === "basic") {
    const [, user = "", secret = ""] = /^([^:]*):(.*)$/s.exec(Buffer.from(value, "base64").toString()) ?? [];
    return { address, password: { user, secret } };
  }
  const secure = socket as TLSSocket;
  return {
    address,
    certificateName: secure.authorized ? String(secure.getPeerCertificate().subject?.CN ?? "") : undefined,
  };
}

function keyOf({ remoteAddress, remotePort }: Peer): string {
  return `${remoteAddress} ${remotePort}`;
}

function withTls(
  { certificates, clientAuthorities }: DoorwayTls,
  protocols: readonly string[],
  onConnection: (socket: Socket) => void,
): (socket: Socket) => void {
  // Without a list of its own, Node would trust every public authority to name users.
  const context = (): SecureContextOptions => ({ ...certificates.current, ca: clientAuthorities?.current ?? [] });
  const checks = {
    requestCert: clientAuthorities !== undefined,
    rejectUnauthorized: false,
    handshakeTimeout: loginMsMax,
  };
  const ALPNProtocols = protocols.length > 0 ? [...protocols] : undefined;
  const server = createTlsServer({ ...context(), ...checks, ALPNProtocols }, onConnection);
  server.on("tlsClientError", (_, socket) => socket.destroy());
  for (const files of [certificates, clientAuthorities]) files?.onChange(() => server.setSecureContext(context()));
  return (socket) => server.emit("connection", socket);
}
