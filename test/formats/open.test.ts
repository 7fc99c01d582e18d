import { once } from "node:events";
import { readdirSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { beforeEach, describe, expect, onTestFinished, test } from "vitest";
import { formatVersion } from "../../lib/host/sealed-file.js";
import { eventually } from "../../scripts/launch.js";
import { startBroker } from "../../server/index.js";
import { connectTo } from "../support/broker.js";
import { denial } from "../support/logins.js";
import { admin, check, eras, users } from "./contents.js";
import { directoryOf, setsFolder, startClockAt, unpack, writtenAtMs } from "./sets.js";
import { etcdWith, podNames, startSite } from "./site.js";

async function checkAll(broker: { servers: string[] }, { isBackup = false } = {}) {
  const calls = [];
  const server = createServer(async (request, response) => {
    calls.push(await text(request));
    response.end();
  }).listen(0, "127.0.0.1");
  onTestFinished(() => void server.close());
  await once(server, "listening");
  const app = await connectTo(broker, admin);
  for (const era of eras) await check(app, era, { url: `http://127.0.0.1:${server.address().port}/`, calls }, isBackup);

  await expect(connectTo(broker)).rejects.toMatchObject({ code: "UNAUTHENTICATED" });
  const shop = await connectTo(broker, { user: "shop", password: users.shop.password });
  await shop.send("early.bodies", "allowed");
  await expect(shop.send("late.bodies", "denied")).rejects.toMatchObject(denial);
}

async function standalone(data?: string) {
  const broker = await startBroker({ data, logLevel: "silent" });
  onTestFinished(() => broker.close());
  return broker;
}

test("there is a set of the current format", () => {
  expect(readdirSync(setsFolder)).toContain(String(formatVersion));
});

describe.each(readdirSync(setsFolder))("all is found that format %s wrote into", (set) => {
  beforeEach(() => startClockAt(writtenAtMs + 3_600_000));

  test("a standalone data directory", async () => {
    await checkAll(await standalone(directoryOf(unpack(set, "standalone"))));
  });

  test("a cluster's volumes and etcd", async () => {
    const volumes = Object.fromEntries(podNames.map((name) => [name, directoryOf(unpack(set, name))]));
    const site = await startSite(await etcdWith(unpack(set, "etcd")), volumes);
    await eventually(() => site.gateway.allShardsServe && site.pods.every(({ inSync }) => inSync));
    site.front.addWorker(site.gateway, undefined);
    await checkAll(site);
    // A volume that did not open would have been refilled from the others.
    for (const volume of Object.values(volumes)) expect(readdirSync(volume).join()).not.toContain("damaged");
  });

  test("a backup", async () => {
    const broker = await standalone();
    await (await connectTo(broker)).admin.restore(join(setsFolder, set, "cluster.backup"));
    await checkAll(broker, { isBackup: true });
  });
});
