import { cpSync, existsSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { get } from "node:http";
import { join } from "node:path";
import { crc32 } from "node:zlib";
import { describe, expect, onTestFinished, test } from "vitest";
import { connect } from "../../client/index.js";
import { eventually, Launched, launchRelais, relaisCommand } from "../../scripts/launch.js";
import { startBroker } from "../../server/index.js";
import { firstSteps } from "../../services/cli/welcome.js";
import { bodiesOf, connectTo, numbers, take } from "../support/broker.js";
import { run } from "../support/cli.js";
import { scratch } from "../support/scratch.js";

const firstSegment = (data: string) => join(data, "shard-0", "0000000000000000.segment");

async function dataWith(bodies: string[]) {
  const data = scratch();
  const broker = await startBroker({ data });
  const connection = await connect({ servers: broker.servers });
  for (const body of bodies) await connection.send("q", body);
  await connection.close();
  await broker.close();
  return data;
}

async function contentsOf(data: string) {
  const broker = await startBroker({ data, logLevel: "silent" });
  const connection = await connect({ servers: broker.servers });
  const { ready } = await connection.show("q");
  const bodies = bodiesOf(await take(await connection.consume("q"), ready));
  await connection.close();
  await broker.close();
  return bodies;
}

function change(path: string, edit: (bytes: Buffer) => unknown) {
  const bytes = readFileSync(path);
  edit(bytes);
  writeFileSync(path, bytes);
  return bytes;
}

describe("after kill -9", () => {
  test("messages, acks and delivery counts are as confirmed, and the client carries on by itself", async () => {
    const { launched, processes, servers } = await launchRelais("start", scratch());
    const connection = await connectTo({ servers });
    await Promise.all(numbers(10).map((number) => connection.send("q", number)));
    const consumer = await connection.consume("q");
    const held = await take(consumer, 10);
    await Promise.all(held.filter((_, index) => index % 2 === 0).map((message) => message.ack()));
    await launched.kill();
    const sent = connection.send("q", 10);
    new Launched(processes[0].command);
    await sent;
    const again = await take(consumer, 6);
    expect(again.map(({ body, deliveryCount }) => `${body}:${deliveryCount}`).join()).toBe("1:2,3:2,5:2,7:2,9:2,10:1");
  });

  test("a message that was held while 300 MB passed is still there, and the rest is reclaimed", async () => {
    const data = scratch();
    const { launched, servers } = await launchRelais("start", data);
    const connection = await connect({ servers });
    await connection.send("q", "held");
    await take(await connection.consume("q"), 1);
    await connection.consume("other", { onMessage() {} });
    for (const _ of numbers(30))
      await Promise.all(numbers(10).map(() => connection.send("other", Buffer.alloc(1_000_000))));
    const directory = join(data, "shard-0");
    await eventually(
      () => readdirSync(directory).reduce((sum, name) => sum + statSync(join(directory, name)).size, 0) < 110_000_000,
    );
    await connection.close();
    await launched.kill();
    expect(await contentsOf(data)).toEqual(["held"]);

    change(join(directory, "checkpoint"), (bytes) => bytes[bytes.length - 12]++);
    await expect(contentsOf(data)).rejects.toThrow(/checkpoint is damaged at offset \d+/);
  });
});

describe("recovery", () => {
  test("cuts a torn tail at any length, and keeps all before it", async () => {
    const source = await dataWith(["first", "second"]);
    const bytes = readFileSync(firstSegment(source));
    const start = bytes.indexOf("second");
    for (const length of [start - 60, start - 1, start + 3, start + 10]) {
      const data = scratch();
      cpSync(source, data, { recursive: true });
      writeFileSync(firstSegment(data), Buffer.concat([bytes.subarray(0, length)], bytes.length));
      expect(await contentsOf(data)).toEqual(["first"]);
    }
  });

  test.each(["first", "second"])(
    "refuses damage to the %s entry, names file and offset, and changes nothing",
    async (body) => {
      const data = await dataWith(["first", "second"]);
      const damaged = change(firstSegment(data), (bytes) => bytes[bytes.indexOf(body)]++);
      await expect(contentsOf(data)).rejects.toMatchObject({
        code: "STORAGE_UNUSABLE",
        message: expect.stringMatching(/0\.segment is damaged at offset \d+/),
      });
      expect(readFileSync(firstSegment(data)).equals(damaged)).toBe(true);
    },
  );

  test("refuses a newer format", async () => {
    const data = await dataWith(["x"]);
    change(firstSegment(data), (bytes) => {
      bytes.writeUInt32LE(2, 4);
      bytes.writeUInt32LE(crc32(bytes.subarray(0, 20)), 20);
    });
    await expect(contentsOf(data)).rejects.toThrow(/has format 2.*newer Relais/);
  });

  test.each([
    ["shard-0", /missing or was replaced/],
    ["shard-0/replica", /the file is missing/],
    ["shard-0/0000000000000000.segment", /missing/],
    ["records", /records are missing/],
  ])("does not start empty when %s is gone", async (path, cause) => {
    const data = await dataWith(["x"]);
    rmSync(join(data, path), { recursive: true });
    await expect(contentsOf(data)).rejects.toThrow(cause);
  });
});

describe("starting", () => {
  test("the first step also works on a broker that asks for a login", async () => {
    const passwordFile = join(scratch(), "admin.txt");
    writeFileSync(passwordFile, "a long enough password");
    const { launched } = await launchRelais("start", scratch(), {}, ["--admin-password-file", passwordFile]);
    const steps = Array.from(launched.output.matchAll(/^ {2}(.*relais .*)$/gm), ([, step]) => step);
    expect(await run(["sh", "-ec", steps.join("\n")])).toMatchObject({ status: 0, stdout: "Hello, world\n" });
    await launched.stop();
    expect(firstSteps(["0.0.0.0:7601"], "[::]:7680")).toMatch(/127.0.0.1:7680.*--servers 127.0.0.1:7601/s);
  });

  test("prints a first step that works, writes running.json, and stops cleanly on SIGTERM", async () => {
    const data = scratch();
    const { launched, processes } = await launchRelais("start", data);
    expect(processes).toMatchObject([{ name: "standalone", role: "standalone", pid: launched.pid, data }]);
    const steps = Array.from(launched.output.matchAll(/^ {2}(.*relais .*)$/gm), ([, step]) => step);
    expect(await run(["sh", "-ec", steps.join("\n")])).toMatchObject({ status: 0, stdout: "Hello, world\n" });
    for (const path of ["healthz", "readyz"])
      expect((await fetch(`http://${processes[0].http}/${path}`)).status).toBe(200);
    expect(await (await fetch(`http://${processes[0].http}/metrics`)).text()).toContain(
      "process_resident_memory_bytes",
    );
    expect(await launched.stop()).toBe(0);
    expect(existsSync(join(data, "running.json"))).toBe(false);
  });

  test("on a port or directory in use names it, and leaves its user alone", async () => {
    const first = await startBroker();
    onTestFinished(() => first.close());
    const start = (...flags: string[]) =>
      run([...relaisCommand, "start", "--free-ports", "--data", scratch(), ...flags]);
    expect((await start("--data", first.data)).stderr).toMatch(`${first.data} is in use by process ${process.pid}`);
    expect((await start("--grpc", first.grpc)).stderr).toMatch(new RegExp(`^relais: ${first.grpc} is already in use`));
    expect((await start("--http", first.http)).stderr).toMatch(`${first.http} is already in use`);
    await (await connectTo(first)).send("q", "still fine");
  });

  test("refuses any address but loopback, and a setting that it does not know", async () => {
    await expect(startBroker({ grpc: "0.0.0.0:0" })).rejects.toThrow(/loopback only/);
    await expect(startBroker({ http: "[::]:0" })).rejects.toThrow(/loopback only/);
    await expect(startBroker({ dir: "x" } as object)).rejects.toThrow(/no setting "dir"/);
  });

  test("HTTP answers only under a loopback name", async () => {
    const broker = await startBroker();
    const status = await new Promise((resolve) =>
      get(`http://${broker.http}/metrics`, { headers: { host: "example.com" } }, (response) =>
        resolve(response.resume().statusCode),
      ),
    );
    await broker.close();
    expect(status).toBe(403);
    expect(existsSync(broker.data)).toBe(false);
  });
});
