import { expect, test } from "vitest";
import { MiB } from "../../lib/message/limits.js";
import { Uploads } from "../../services/connection-manager/uploads.js";
import { connectTo, numbers, useBroker } from "../support/broker.js";
import { grpcStub } from "../support/grpc.js";
import { connectStomp } from "../support/stomp.js";

const broker = useBroker();

test("past their total, four large frames are read at a time, and one that is silent loses its turn", () => {
  let isIntakeFull = false;
  const uploads = new Uploads(() => isIntakeFull);
  const all = numbers(7).map(() => ({ regulate() {} }));
  const waiting = () => numbers(7).filter((index) => uploads.mustWait(all[index]));
  for (const uploader of all.slice(0, 6)) uploads.note(uploader, 14 * MiB);
  uploads.note(all[6], 1000);
  expect(waiting()).toEqual([4, 5]);
  uploads.note(all[0], 0);
  expect(waiting()).toEqual([5]);
  for (const _ of numbers(15)) {
    for (const uploader of all.slice(2, 6)) uploads.note(uploader, 14 * MiB);
    uploads.tick(100);
  }
  expect(waiting()).toEqual([1]);
  isIntakeFull = true;
  expect(waiting()).toEqual([1, 2, 3, 4, 5]);
});

test("large sends get through while others have stopped halfway", async () => {
  const [connection, stomp] = [await connectTo(broker), await connectStomp(broker)];
  const body = Buffer.alloc(14 * MiB);
  for (const _ of numbers(5)) {
    const { socket } = await connectStomp(broker);
    socket.write(`SEND\ndestination:never\ncontent-length:${15 * MiB}\n\n`);
    await new Promise((resolve) => socket.write(body, resolve));
  }
  const small = body.subarray(0, 2 * MiB);
  await Promise.all([
    connection.send("large", small),
    stomp.ask("SEND", { destination: "large", "content-length": small.length }, small),
    grpcStub(broker.grpc).call("send", { address: "large", messages: [{ text: "x".repeat(2 * MiB) }] }),
  ]);
  expect(await connection.show("large")).toMatchObject({ ready: 3 });
});
