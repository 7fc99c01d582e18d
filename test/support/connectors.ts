import { once } from "node:events";
import { createServer, type IncomingHttpHeaders, type ServerResponse } from "node:http";
import { type AddressInfo, connect, createServer as createTcpServer, type Socket } from "node:net";
import { buffer } from "node:stream/consumers";
import { onTestFinished } from "vitest";
import { Channel } from "../../client/channel.js";
import { channelSettings } from "../../client/connect.js";
import { Conversation } from "../../client/conversation/conversation.js";
import type { Connection } from "../../client/index.js";
import { parseEndpoint } from "../../lib/config/endpoint.js";
import { RelaisError } from "../../lib/errors/relais-error.js";
import { eventually } from "../../scripts/launch.js";
import { freeAddress } from "../../services/cli/free-ports.js";

export interface Call {
  body: string;
  headers: IncomingHttpHeaders;
  atMs: number;
}

/** An HTTP service that notes its calls. */
export async function serviceThat(
  answer: (call: Call, response: ServerResponse) => unknown = (_, response) => response.end(),
) {
  const calls: Call[] = [];
  const server = createServer(async (request, response) => {
    const call = { body: String(await buffer(request)), headers: request.headers, atMs: Date.now() };
    calls.push(call);
    answer(call, response);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  const address = `127.0.0.1:${(server.address() as AddressInfo).port}`;
  return { calls, address, url: `http://${address}/calls`, bodies: () => calls.map(({ body }) => body) };
}

/** A link to a server that can be cut, and mended. */
export async function linkTo(target: string) {
  const [address, sockets] = [await freeAddress(), new Set<Socket>()];
  const server = createTcpServer((near) => {
    const far = connect(parseEndpoint(target));
    for (const [from, to] of [
      [near, far],
      [far, near],
    ]) {
      sockets.add(from);
      from
        .setNoDelay()
        .on("error", () => {})
        .on("close", () => to.destroy())
        .pipe(to);
    }
  });
  const link = {
    address,
    mend: () => once(server.listen(parseEndpoint(address)), "listening"),
    /** What the clients send from now on is lost, until they connect again. */
    muteClients() {
      for (const socket of sockets) if (socket.localPort === parseEndpoint(address).port) socket.unpipe();
    },
    cut() {
      server.close();
      for (const socket of sockets) socket.destroy();
      sockets.clear();
    },
  };
  await link.mend();
  onTestFinished(link.cut);
  return link;
}

/** A connection as a connector has it. */
export async function converse({ servers }) {
  const peer = { isWritable: true, regulate() {}, onEnded() {} };
  const conversation = new Conversation(new Channel({ ...channelSettings({ servers }), blameless: true }), peer);
  onTestFinished(() => conversation.channel.close(new RelaisError("CLOSED", "The test is over.")));
  await conversation.opened;
  return conversation;
}

export async function statusOf({ admin }: Connection, name: string) {
  return (await admin.connectors()).find((each) => each.name === name);
}

export function whenIn(connection: Connection, name: string, state: string) {
  return eventually(async () => {
    const status = await statusOf(connection, name);
    if (status?.state !== state) throw new Error(`${name} is ${status?.state}: ${status?.fault}`);
    return status;
  });
}

/** Adds connectors or routes, which go with the test. */
export async function declare({ admin }: Connection, section: "connectors" | "routes", named: Record<string, object>) {
  onTestFinished(async () => {
    await admin.apply(
      { [section]: Object.fromEntries(Object.keys(named).map((name) => [name, null])) },
      { merge: true },
    );
  });
  return admin.apply({ [section]: named }, { merge: true });
}

export async function whenEmpty(connection: Connection, address: string) {
  await eventually(async () => {
    const { ready, inFlight, delayed } = await connection.show(address);
    if (ready + inFlight + delayed > 0)
      throw new Error(`${address} has ${JSON.stringify({ ready, inFlight, delayed })}`);
  });
}

export async function contentOf(connection: Connection, address: string) {
  const messages = [];
  for await (const message of connection.browse(address, { all: true })) messages.push(message);
  return messages;
}
