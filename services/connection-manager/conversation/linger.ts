import type { Socket } from "node:net";

const lingerMs = 5000;

/** Gives the peer a while to read the last words and hang up. */
export function destroyAfterLinger(socket: Socket): void {
  if (socket.destroyed) return;
  const timer = setTimeout(() => socket.destroy(), lingerMs).unref();
  socket.once("close", () => clearTimeout(timer));
}
