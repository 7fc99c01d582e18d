import { readFileSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { stripVTControlCharacters } from "node:util";
import { expect, test } from "vitest";
import type { Connection } from "../../client/index.js";
import { type Cluster, useCluster } from "../support/cluster.js";
import { scratch } from "../support/scratch.js";
import { run } from "./toolchains.js";

let cluster: Cluster;
let observer: Connection;
useCluster((...given) => {
  [cluster, observer] = given;
});

/** Runs the README's own commands, and gives the lines that they print. */
async function followReadme(folder: string) {
  const blocks = readFileSync("examples/README.md", "utf8").split(/```(?:sh)?\n/);
  const commands = blocks.find((block) => block.startsWith(`cd examples/${folder}\n`)) as string;
  const env = { RELAIS_SERVERS: cluster.servers.join(), RELAIS_AMQP: cluster.named("connection-manager-0").amqp };
  // Maven writes colour codes even in batch mode.
  return stripVTControlCharacters(await run("sh", ["-ec", commands], { env }))
    .trim()
    .split("\n");
}

async function expectEmpty(...queues: string[]) {
  for (const queue of queues) expect(await observer.show(queue)).toMatchObject({ ready: 0, inFlight: 0, delayed: 0 });
}

test.each(["Python", "Go"])("%s sends, receives and acknowledges, by unary calls and in a session", async (name) => {
  const folder = name.toLowerCase();
  expect(await followReadme(folder)).toEqual([
    ...["stored 1", `received Hello from ${name}`, "acknowledged"],
    ...["received job 1", "received job 2", "received job 3", "all acknowledged"],
  ]);
  await expectEmpty(`${folder}.greetings`, `${folder}.jobs`);
});

test("Spring gets its reply, and only the invoice of the attempt that committed", async () => {
  const lines = await followReadme("spring");
  expect(lines.filter((line) => /^(quote|billing|invoice): /.test(line))).toEqual([
    "quote: teapot costs 25 EUR",
    "billing: teapot, attempt 1",
    "billing: teapot, attempt 2",
    "invoice: teapot, from attempt 2",
  ]);
  await expectEmpty("shop.quotes", "shop.orders", "shop.invoices");
});

test("the migration page's jndi.properties and Java equivalents work", async () => {
  const folder = scratch();
  const properties = /```properties\n(.*?)```/s.exec(readFileSync("docs/migration.md", "utf8"))?.[1] as string;
  const amqp = cluster.named("connection-manager-0").amqp as string;
  writeFileSync(join(folder, "jndi.properties"), properties.replace("127.0.0.1:5672", amqp));
  const jars = join(folder, "jars");
  await run("mvn", ["--quiet", "dependency:build-classpath", `-Dmdep.outputFile=${jars}`], { cwd: "examples/spring" });
  await observer.admin.configure("queue:orders", { lastValueKey: "_HQ_LVQ_NAME" });

  const classPath = folder + delimiter + readFileSync(jars, "utf8");
  const output = await run("java", ["-cp", classPath, "test/examples/Migration.java"]);
  expect(output).toContain("A cron schedule is refused.");
  expect(output).toContain("A composite name is refused.");

  const stored = async (address: string) => {
    const bodies = [];
    for await (const { body } of observer.browse(address, { all: true })) bodies.push(body);
    return bodies;
  };
  expect(await stored("subscription:A")).toEqual(["total 20", "total 5000"]);
  expect(await stored("subscription:large")).toEqual(["total 5000"]);
  expect(await stored("queue:orders")).toEqual(["total 5000"]);
  expect(await observer.show("queue:reminders")).toMatchObject({ ready: 0, delayed: 3 });
  expect(await stored("queue:once")).toEqual(["_HQ_DUPL_ID"]);
});
