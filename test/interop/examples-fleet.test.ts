import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import type { Position } from "../../examples/fleet/position.js";
import { eventually, Launched } from "../../scripts/launch.js";
import { openPage, photograph, sees } from "../console/browser.js";
import { connectTo } from "../support/broker.js";
import { scratch } from "../support/scratch.js";

const trucks = ["alder", "birch", "cedar", "elm", "maple", "willow"];

async function startDemo() {
  const record = join(scratch(), "positions.jsonl");
  const demo = new Launched([process.execPath, "dist/examples/fleet/main.js"], { FLEET_RECORD: record });
  onTestFinished(async () => void (await demo.kill()));
  await eventually(() => expect(demo.output).toContain("recorder.js"));
  const printed = (pattern: RegExp) => pattern.exec(demo.output)?.[1] as string;
  return { demo, record, printed, connection: await connectTo({ servers: [printed(/RELAIS_SERVERS=(\S+)/)] }) };
}

test("the page draws the trucks as they move, and shows a message's markup as text", async () => {
  const { demo, printed, connection } = await startDemo();
  const page = await openPage(printed(/Map: +(\S+)/), { viewport: { width: 1280, height: 780 } });
  await sees(page, "Live");
  const labels = () => page.locator("svg text").allTextContents();
  await eventually(async () => expect((await labels()).sort()).toEqual(trucks));
  for (const marker of await page.locator("svg .truck").all()) {
    const before = await marker.boundingBox();
    await eventually(async () => expect(await marker.boundingBox()).not.toEqual(before));
  }
  await eventually(async () => Number(await page.locator("td").last().textContent()) > 25);
  await photograph(page, "fleet");

  const markup = '<img src="x" onerror="alert(1)">';
  await connection.send("topic:fleet.positions.odd", { truck: markup, sequence: markup, speedKmh: markup, x: 1, y: 1 });
  await eventually(async () => expect(await labels()).toContain(markup));
  expect(await page.locator("tr").last().locator("td").allTextContents()).toEqual([markup, markup, markup]);
  expect(await page.locator("img").count()).toBe(0);

  await connection.close();
  expect(await demo.stop()).toBe(0);
  await sees(page, "Reconnecting");
});

test("the recorder misses nothing while it is down", async () => {
  const { record, printed, connection } = await startDemo();
  const recorded = (): Position[] =>
    readFileSync(record, "utf8")
      .split("\n")
      .slice(0, -1)
      .map((line) => JSON.parse(line));
  const sequencesOf = (truck: string) => [
    ...new Set(recorded().flatMap((position) => (position.truck === truck ? position.sequence : []))),
  ];
  await eventually(() => trucks.every((truck) => sequencesOf(truck).length >= 3));

  process.kill(Number(printed(/kill (\d+)/)), "SIGKILL");
  await eventually(async () => {
    const { consumers, ready } = await connection.show("subscription:recorder");
    return consumers === 0 && ready >= 60;
  });
  const countAtDeath = recorded().length;

  const recorder = new Launched(["sh", "-c", printed(/(RELAIS_SERVERS=.*)/)], { FLEET_RECORD: record });
  onTestFinished(async () => void (await recorder.kill()));
  await eventually(() => recorded().length > countAtDeath + 120);
  for (const truck of trucks) {
    const sequences = sequencesOf(truck);
    expect(sequences).toEqual(sequences.map((_, index) => index + 1));
  }
});
