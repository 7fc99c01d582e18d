import { isUtf8 } from "node:buffer";
import { Duplex } from "node:stream";
import type { WebSocket, WebSocketServer } from "ws";
import { RelaisError } from "../../../lib/errors/relais-error.js";
import { bodyBytesMax, headerBytesMax, KiB } from "../../../lib/message/limits.js";
import type { Lines } from "../conversation/lines.js";
import type { Route } from "../http/route.js";

const subprotocols = ["v12.stomp", "v11.stomp", "v10.stomp"];
/** The library gathers a whole message before it can be looked at. */
const strangerBytesMax = 512 * KiB;

export function stompRoute(lines: Lines): Route {
  let server: Promise<WebSocketServer> | undefined;
  return {
    path: /^\/stomp$/,
    methods: ["GET"],
    handle() {
      throw new RelaisError("INVALID_ARGUMENT", "This is STOMP's address. Open it as a WebSocket.");
    },
    async upgrade(request, head, trust) {
      const { socket, headers } = request;
      server ??= import("ws").then(
        ({ WebSocketServer }) =>
          new WebSocketServer({
            noServer: true,
            clientTracking: false,
            maxPayload: bodyBytesMax + 2 * headerBytesMax,
            handleProtocols: (offered) => subprotocols.find((each) => offered.has(each)) ?? false,
          }),
      );
      (await server).handleUpgrade(request, socket, head, (webSocket) => {
        const bytesMax = socket.bytesRead + strangerBytesMax;
        const watch = (): unknown => socket.bytesRead > bytesMax && socket.destroy();
        socket.on("data", watch);
        const onLogin = (): void => {
          socket.off("data", watch);
          trust();
        };
        lines.accept({ stream: asStream(webSocket), socket, authorization: headers.authorization, trust: onLogin });
      });
    },
  };
}

/** The library's own stream sends only binary messages, which older clients cannot read, and drops what is unread at a close. */
function asStream(webSocket: WebSocket): Duplex {
  const stream = new Duplex({
    read: () => webSocket.resume(),
    writev(chunks, done) {
      for (const [index, { chunk }] of chunks.entries())
        webSocket.send(chunk, { binary: !isUtf8(chunk) }, index === chunks.length - 1 ? () => done() : undefined);
    },
    final(done) {
      webSocket.close(1000);
      done();
    },
    destroy(error, done) {
      webSocket.terminate();
      done(error);
    },
  });
  webSocket.on("message", (bytes) => stream.push(bytes) || webSocket.pause());
  // After an error the library closes with the fitting status.
  webSocket.on("error", () => {}).on("close", () => stream.push(null));
  return stream;
}
