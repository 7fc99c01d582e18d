import { once } from "node:events";
import { readdirSync, readFileSync } from "node:fs";
import { basename } from "node:path";
import { expect, test } from "vitest";
import { Launched } from "../../scripts/launch.js";
import { useBroker } from "../support/broker.js";
import { startCluster } from "../support/cluster.js";
import { outputOnCluster, outputs } from "./outputs.js";

const broker = useBroker();
const names = readdirSync("examples/typescript").map((file) => basename(file, ".ts"));

async function expectOutput(name: string, servers: string[], lines: string[]) {
  const env = { RELAIS_SERVERS: servers.join(), FORCE_COLOR: "0" };
  const example = new Launched([process.execPath, `dist/examples/typescript/${name}.js`], env);
  const [status] = await once(example.child, "close");
  expect({ status, output: example.output }).toEqual({ status: 0, output: `${lines.join("\n")}\n` });
}

test("every example has an expected output, and a link in the README", () => {
  expect(Object.keys(outputs).sort()).toEqual(names.toSorted());
  const readme = readFileSync("examples/README.md", "utf8");
  expect(names.filter((name) => !readme.includes(`(typescript/${name}.ts)`))).toEqual([]);
});

test.each(names)("%s prints what it should, on a second run too", async (name) => {
  await expectOutput(name, broker.servers, outputs[name]);
  await expectOutput(name, broker.servers, outputs[name]);
});

test("clustered destinations have three members in a cluster", async () => {
  await expectOutput("clustered-destinations", (await startCluster()).servers, outputOnCluster);
});
