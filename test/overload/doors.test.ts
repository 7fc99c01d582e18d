import { once } from "node:events";
import { connect as connectHttp2 } from "node:http2";
import { createConnection } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { SessionRequest } from "../../gen/relais/v1/broker.js";
import { parseEndpoint } from "../../lib/config/endpoint.js";
import { KiB, MiB } from "../../lib/message/limits.js";
import { batchOf } from "../../lib/message/opaque.js";
import { grpcContentType, sessionPath, writeFrame } from "../../lib/wire/grpc-stream.js";
import { eventually, launchRelais } from "../../scripts/launch.js";
import { numbers, useBroker } from "../support/broker.js";
import { scratch } from "../support/scratch.js";

const broker = useBroker();

test("a client's receive window widens while it sends, and narrows when it stops", async () => {
  const session = connectHttp2(`http://${broker.servers[0]}`);
  onTestFinished(() => session.destroy());
  const stream = session.request({ ":method": "POST", ":path": sessionPath, "content-type": grpcContentType });
  stream.on("error", () => {}).resume();
  await once(stream, "response");
  const windowBytes = () => session.remoteSettings.initialWindowSize;
  expect(windowBytes()).toBeLessThanOrEqual(64 * KiB);
  // A message that is refused takes the same way in, and fills no disk.
  const send = { $case: "send", value: { address: "q", batch: [batchOf([Buffer.alloc(MiB)])] } };
  await eventually(async () => {
    await new Promise((sent) => writeFrame(stream, SessionRequest, { commands: [{ id: 1, kind: send }] }, sent));
    return windowBytes() >= 2 * MiB;
  });
  await eventually(() => windowBytes() === 64 * KiB);
});

test.runIf(process.platform === "linux")("800 clients can queue at a port while the broker is busy", async () => {
  const { launched, servers } = await launchRelais("start", scratch());
  process.kill(launched.pid, "SIGSTOP");
  const sockets = numbers(800).map(() => createConnection(parseEndpoint(servers[0])).on("error", () => {}));
  onTestFinished(async () => {
    for (const socket of sockets) socket.destroy();
    await launched.kill();
  });
  await expect.poll(() => sockets.filter(({ connecting }) => connecting).length, { timeout: 20_000 }).toBe(0);
  expect(sockets.filter(({ destroyed }) => destroyed)).toEqual([]);
});
