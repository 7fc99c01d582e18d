import type { IncomingMessage, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { RelaisError } from "../../../lib/errors/relais-error.js";
import { credentialsOf } from "../access/doorway.js";
import type { Gatekeeper } from "../access/gatekeeper.js";
import type { Pass } from "../access/pass.js";
import type { Exchange } from "./route.js";

export interface ExchangeHome {
  readonly gatekeeper: Gatekeeper | undefined;
  onStart(exchange: OpenExchange): void;
  onEnd(exchange: OpenExchange): void;
  /** The peer has logged in. */
  trust(socket: Socket): void;
}

/** A request, until its answer has gone or its connection has ended. */
export class OpenExchange implements Exchange {
  readonly path: string;
  readonly query: string;
  private readonly socket: Socket;
  private pass: Pass | undefined;
  private ending: AbortController | undefined;
  private isAborted = false;
  private isOver = false;

  constructor(
    readonly request: IncomingMessage,
    readonly response: ServerResponse,
    private readonly home: ExchangeHome,
  ) {
    const { url = "", socket } = request;
    const mark = url.indexOf("?");
    this.path = mark < 0 ? url : url.slice(0, mark);
    this.query = mark < 0 ? "" : url.slice(mark + 1);
    this.socket = socket;
    // The response to a pipelined request does not hear of its connection's end.
    socket.setMaxListeners(0).on("close", this.end);
    response.on("close", this.end);
    home.onStart(this);
  }

  /** Made on demand, since most requests do not wait. */
  get signal(): AbortSignal {
    // Node writes no answer once the client has closed its side, which is a while before the socket closes.
    if (this.ending === undefined) this.socket.on("end", this.abort);
    this.ending ??= new AbortController();
    if (this.isAborted || !this.socket.writable) this.ending.abort();
    return this.ending.signal;
  }

  readonly abort = (): void => {
    this.isAborted = true;
    this.ending?.abort();
  };

  async logIn(): Promise<Pass> {
    const { socket, home } = this;
    const gatekeeper = home.gatekeeper as Gatekeeper;
    const pass = await gatekeeper.admit(credentialsOf(socket, this.request.headers.authorization));
    if (socket.destroyed) {
      gatekeeper.dismiss(pass);
      throw new RelaisError("CLOSED", "The connection has ended.");
    }
    this.pass = pass;
    pass.onRevoked = () => socket.destroy();
    home.trust(socket);
    return pass;
  }

  private readonly end = (): void => {
    if (this.isOver) return;
    this.isOver = true;
    this.socket.off("close", this.end).off("end", this.abort);
    if (!this.response.writableEnded) this.abort();
    if (this.pass !== undefined) this.home.gatekeeper?.dismiss(this.pass);
    this.home.onEnd(this);
  };
}
