import { connect } from "node:http2";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished, test } from "vitest";
import { toConsume } from "../../client/consume-options.js";
import { SessionRequest } from "../../gen/relais/v1/broker.js";
import { KiB, MiB } from "../../lib/message/limits.js";
import { grpcContentType, sessionPath, writeFrame } from "../../lib/wire/grpc-stream.js";
import { eventually } from "../../scripts/launch.js";
import { dialAmqp } from "../support/amqp.js";
import { numbers } from "../support/broker.js";
import { openHttp } from "../support/http.js";
import { connectStomp } from "../support/stomp.js";
import { startCapped } from "./capped-broker.js";
import { Flow } from "./flow.js";
import { inMiB, print, watch } from "./watch.js";

/** Each subscribes to the topic "news", and then reads nothing. */
const deafSubscribers = {
  async grpc({ grpc }) {
    const session = connect(`http://${grpc}`).on("error", () => {});
    onTestFinished(() => session.destroy());
    const stream = session.request({ ":method": "POST", ":path": sessionPath, "content-type": grpcContentType });
    const kind = { $case: "consume", value: toConsume(1, "topic:news", {}, false) } as const;
    writeFrame(
      stream.on("error", () => {}),
      SessionRequest,
      { commands: [{ id: 1, kind }] },
    );
  },
  async stomp(manager) {
    const stomp = await connectStomp(manager);
    await stomp.ask("SUBSCRIBE", { id: 1, destination: "/topic/news", ack: "client" });
    stomp.socket.pause();
  },
  async amqp(manager) {
    const peer = await dialAmqp(manager).begin();
    await peer.receiver(0, "topic:news");
    peer.flow({ handle: 0, deliveryCount: 0, linkCredit: 1000 });
    peer.socket.pause();
  },
  async events({ http }) {
    const response = await openHttp(http, "/v1/topics/news/events", { agent: false });
    onTestFinished(() => void response.on("error", () => {}).destroy());
  },
};

test.each([
  { each: 75, bodyBytes: 64 * KiB, count: 256, mayBeDropped: false },
  { each: 30, bodyBytes: 15 * MiB, count: 2, mayBeDropped: true },
])(
  "$each consumers of each protocol never read their messages of $bodyBytes bytes",
  async ({ each, bodyBytes, count, mayBeDropped }) => {
    const broker = await startCapped();
    const watching = await watch(broker);
    const [connection, flow] = [await broker.connect({ servers: [broker.servers[0]] }), new Flow(bodyBytes)];
    await connection.consume("topic:news", { onMessage: flow.onMessage });
    for (const subscribe of Object.values(deafSubscribers))
      await Promise.all(numbers(each).map(() => subscribe(broker.managers[0])));
    const deafCount = async () => (await connection.show("topic:news")).consumers - 1;
    await eventually(async () => (await deafCount()) === 4 * each);

    for (const _ of numbers(count)) await flow.send((body) => connection.send("topic:news", body));
    await flow.verify();
    await watching.levelsOff(() => sleep(9000));
    print({ "owed to them": inMiB(4 * each * count * bodyBytes), "still connected": await deafCount() });
    if (!mayBeDropped) expect(await deafCount()).toBe(4 * each);
    await watching.verify();
  },
);
