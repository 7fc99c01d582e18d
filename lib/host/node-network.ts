import { X509Certificate } from "node:crypto";
import * as net from "node:net";
import * as tls from "node:tls";
import { parseEndpoint } from "../config/endpoint.js";
import { RelaisError } from "../errors/relais-error.js";
import type { Certificates, TlsFiles } from "../tls/certificates.js";
import { firstDnsName } from "../tls/certificates.js";
import { listen } from "./listen.js";
import type { Network, Socket } from "./network.js";

const lingerMs = 1000;
const handshakeMsMax = 5000;
const gatheredBytesMax = 64 * 1024;
/** All sockets read into this. Node would otherwise allocate for each read, and read only 64 KiB at a time. */
const readBuffer = Buffer.allocUnsafeSlow(512 * 1024);

class TcpSocket implements Socket {
  onData: Socket["onData"] = () => {};
  onClose: Socket["onClose"] = () => {};
  private open = true;
  private isGathering = false;

  private readonly socket: net.Socket;

  constructor(create: (onread: net.OnReadOpts) => net.Socket, isAcceptedTls = false) {
    const callback = (length: number): boolean => {
      if (this.open) this.onData(readBuffer.subarray(0, length), true);
      return true;
    };
    const socket = create({ buffer: readBuffer, callback });
    this.socket = socket;
    // One that was accepted with TLS cannot be given `onread`.
    if (isAcceptedTls) socket.on("data", (bytes) => this.open && this.onData(bytes, false));
    socket.on("error", (error: NodeJS.ErrnoException) => this.ended(error.message, error.code === "ECONNREFUSED"));
    socket.on("end", () => this.ended("closed by the other side", false));
  }

  get unsentBytes(): number {
    return this.socket.writableLength;
  }

  write(pieces: readonly Uint8Array[], mayWait = false): void {
    if (!this.open) return;
    const { socket } = this;
    // All that is written in one go leaves in one system call.
    if (socket.writableCorked === 0) {
      socket.cork();
      if (!this.isGathering) process.nextTick(mayWait ? this.flushAndGather : this.flush);
    }
    for (const piece of pieces) socket.write(piece);
    if (this.isGathering && (!mayWait || socket.writableLength >= gatheredBytesMax)) process.nextTick(this.flush);
  }

  private readonly flush = (): void => this.socket.uncork();

  private readonly flushAndGather = (): void => {
    this.flush();
    this.isGathering = true;
    setImmediate(this.endGathering);
  };

  private readonly endGathering = (): void => {
    this.isGathering = false;
    this.flush();
  };

  close(): void {
    if (!this.open) return;
    this.open = false;
    this.socket.end().unref();
    // A frozen peer never takes the rest.
    setTimeout(() => this.socket.destroy(), lingerMs).unref();
  }

  private ended(cause: string, refused: boolean): void {
    this.socket.destroy();
    if (!this.open) return;
    this.open = false;
    this.onClose(cause, refused);
  }
}

/** A server cannot give `onread` to the sockets that it accepts, so the connection is moved into a new one. */
function rewrap(accepted: net.Socket, onread: net.OnReadOpts): net.Socket {
  const internals = accepted as unknown as { _handle: unknown };
  const handle = internals._handle;
  internals._handle = null;
  accepted.destroy();
  return new net.Socket({ handle, onread } as net.SocketConstructorOpts).resume();
}

export const nodeNetwork: Network = {
  async listen(address, onSocket) {
    const server = net.createServer({ noDelay: true, pauseOnConnect: true }, (accepted) => {
      onSocket(new TcpSocket((onread) => rewrap(accepted, onread)));
    });
    return { address: await listen(server, address), close: () => server.close() };
  },
  dial: (address) => new TcpSocket((onread) => net.connect({ ...parseEndpoint(address), noDelay: true, onread })),
};

/** Each side must show a certificate from the same authority, and with the same first DNS name. */
export function mutualTlsNetwork(certificates: Certificates): Network {
  const settingsOf = (files: TlsFiles): tls.SecureContextOptions => ({ ...files, minVersion: "TLSv1.3" });
  const identityOf = (files: TlsFiles): { context: tls.SecureContext; name: string | undefined } => ({
    context: tls.createSecureContext(settingsOf(files)),
    name: firstDnsName(new X509Certificate(files.cert as string).subjectAltName),
  });
  let own = identityOf(certificates.current);
  if (own.name === undefined)
    throw new RelaisError(
      "INVALID_ARGUMENT",
      "The pods' certificate must have a DNS name, by which they know each other.",
    );
  certificates.onChange((files) => {
    own = identityOf(files);
  });
  const checkName = ({ subjectaltname }: tls.PeerCertificate): Error | undefined =>
    own.name !== undefined && firstDnsName(subjectaltname) === own.name
      ? undefined
      : new Error(`its certificate is not for ${own.name}`);
  return {
    async listen(address, onSocket) {
      const options = {
        ...settingsOf(certificates.current),
        requestCert: true,
        noDelay: true,
        handshakeTimeout: handshakeMsMax,
      };
      const server = tls.createServer(options, (accepted) => {
        if (checkName(accepted.getPeerCertificate()) !== undefined) accepted.destroy();
        else onSocket(new TcpSocket(() => accepted, true));
      });
      server.on("tlsClientError", (_, socket) => socket.destroy());
      certificates.onChange((files) => server.setSecureContext(settingsOf(files)));
      return { address: await listen(server, address), close: () => server.close() };
    },

    dial: (address) =>
      new TcpSocket((onread) => {
        const options = { ...parseEndpoint(address), secureContext: own.context, onread };
        return tls.connect({ ...options, checkServerIdentity: (_, peer) => checkName(peer) }).setNoDelay();
      }),
  };
}
