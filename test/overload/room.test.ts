import { statSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { nodeDisk } from "../../lib/host/node-disk.js";
import { MiB } from "../../lib/message/limits.js";
import { eventually, launchRelais } from "../../scripts/launch.js";
import { Ballast } from "../../server/ballast.js";
import { connectTo, numbers } from "../support/broker.js";
import { scratch } from "../support/scratch.js";

test("a write that finds the disk full takes its room from the ballast, and a sync is not tried again", async () => {
  const directory = scratch();
  const ballastBytes = () => statSync(join(directory, "ballast")).size;
  let [roomBytes, syncs] = [6 * MiB, 0];
  const full = () => Promise.reject(Object.assign(new Error("full"), { code: "ENOSPC" }));
  const file = { write: async () => ballastBytes() > roomBytes && full(), sync: () => ++syncs && full() };
  const space = async () => ({ freeBytes: 128 * MiB, totalBytes: 128 * MiB });
  const ballast = new Ballast({ ...nodeDisk, space, open: async () => file as never }, directory);
  ballast.keepUp(() => 0);
  await eventually(() => ballastBytes() === 16 * MiB);
  await ballast.close();

  const opened = await ballast.disk.open("any");
  await opened.write([], 0);
  expect(ballastBytes()).toBe(4 * MiB);
  await expect(opened.sync()).rejects.toThrow("full");
  expect(syncs).toBe(1);
  roomBytes = -1;
  await expect(opened.write([], 0)).rejects.toThrow("full");
});

test("a backlog is refused before it fills the memory: first its own queue's sends, and at last all", async () => {
  const broker = await launchRelais("start", scratch(), { NODE_OPTIONS: "--max-old-space-size=160" });
  onTestFinished(() => void broker.launched.kill());
  const connection = await connectTo(broker);
  let serial = 0;
  const flood = async (queue: string, setting: string) => {
    for (;;)
      await Promise.all(numbers(2000).map(() => connection.send(queue, "", { [setting]: `${serial++}`.padEnd(300) })));
  };
  await expect(flood("grouped", "group")).rejects.toMatchObject({
    code: "QUEUE_FULL",
    message: expect.stringContaining("memory"),
  });
  await connection.send("other", "fits");
  await expect(flood("unique", "dedupId")).rejects.toMatchObject({ code: "DISK_FULL", outcome: "refused" });

  await connection.admin.purge("grouped");
  await eventually(() => connection.send("grouped", "fits again"));
  await connection.close();
});
