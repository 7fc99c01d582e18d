// The metrics, dashboards and alerts, against a real Prometheus.
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { parse } from "yaml";
import { eventually, Launched } from "../../scripts/launch.js";
import { startBroker } from "../../server/index.js";
import { requireProgram } from "../../services/cli/find-program.js";
import { freeAddress } from "../../services/cli/free-ports.js";
import { sendAll } from "../conformance/kit.js";
import { connectTo, numbers, take } from "../support/broker.js";
import { run } from "../support/cli.js";
import { primaryOf, startCluster } from "../support/cluster.js";
import { scratch } from "../support/scratch.js";

const folder = "deploy/monitoring";
const rules = parse(readFileSync(`${folder}/alerts.yaml`, "utf8")).groups[0].rules;
const scrape = async (http: string) => (await fetch(`http://${http}/metrics`)).text();
const valuesOf = (text: string, name: string) =>
  new Map(
    Array.from(text.matchAll(new RegExp(`^relais_${name}{address="([^"]+)"} (.+)`, "gm")), ([, address, value]) => [
      address,
      Number(value),
    ]),
  );

beforeAll(async () => {
  expect(await run([process.execPath, "dist/scripts/fetch-tools.js", "prometheus", "promtool"])).toMatchObject({
    status: 0,
  });
}, 300_000);

test("each alert has a test that passes, and an entry in the runbook", async () => {
  expect(await run([requireProgram("promtool"), "test", "rules", `${folder}/alerts.test.yaml`])).toMatchObject({
    status: 0,
    stderr: "",
  });
  const names = rules.map(({ alert }) => alert);
  const { tests } = parse(readFileSync(`${folder}/alerts.test.yaml`, "utf8"));
  expect(tests.map((each) => each.alert_rule_test[0].alertname)).toEqual(names);
  expect(readFileSync("docs/runbook.md", "utf8").match(/(?<=^## ).*/gm)).toEqual(names);
});

test("with a loaded cluster every panel has data, each message counts once, and a failover shows", async () => {
  const cluster = await startCluster();
  const app = await connectTo(cluster);
  await app.admin.apply({ routes: { onward: { from: "queue:inbound", to: ["queue:routed"] } } });
  await eventually(async () => (await cluster.refresh()).named("connector-1") !== undefined);
  const targets = cluster.processes.filter(({ role }) => /shard|manager|connector/.test(role)).map(({ http }) => http);
  const [directory, address] = [scratch(), await freeAddress()];
  const job = { job_name: "relais", scrape_interval: "500ms", static_configs: [{ targets }] };
  writeFileSync(join(directory, "config.json"), JSON.stringify({ scrape_configs: [job] }));
  new Launched([
    requireProgram("prometheus"),
    `--config.file=${directory}/config.json`,
    `--storage.tsdb.path=${directory}/data`,
    `--web.listen-address=${address}`,
  ]);
  const query = async (expression: string) => {
    const { data, error } = await (
      await fetch(`http://${address}/api/v1/query?${new URLSearchParams({ query: expression })}`)
    ).json();
    expect(error).toBeUndefined();
    return data.result.map(({ value }) => Number(value[1])).filter((value) => !Number.isNaN(value));
  };
  const becomes = (expression: string, value: number) =>
    eventually(async () => expect([expression, await query(expression)]).toEqual([expression, [value]]), 60_000, 200);

  await app.admin.apply(
    {
      queues: { spread: { members: 3, producerThreshold: 10 }, poison: { redelivery: { attempts: 2 } } },
    },
    { merge: true },
  );
  await sendAll(app, "spread", numbers(300));
  await sendAll(app, "poison", numbers(5));
  await app.consume("poison", { onMessage: () => Promise.reject(new Error("no")), onError() {} });
  await app.consume("busy", { onMessage() {} });
  let isLoaded = true;
  const load = (async () => {
    for (; isLoaded; await sleep(20)) await sendAll(app, "busy", numbers(10));
  })();
  await becomes('sum(relais_messages{address="queue:spread"})', 300);
  await becomes('sum(relais_messages_received_total{address="queue:spread"})', 300);
  await becomes('sum(relais_messages_redirected_total{address="queue:spread"}) > bool 0', 1);
  for (const [name, count] of Object.entries({ delivered: 10, redelivered: 5, dead_lettered: 5, acked: 0 }))
    await becomes(`sum(relais_messages_${name}_total{address="queue:poison"})`, count);
  await becomes('sum(relais_messages{address="queue:poison.dlq"})', 5);
  await becomes('max(relais_oldest_message_age_seconds{address="queue:spread"}) > bool 1', 1);
  await becomes("sum(relais_shard_in_sync_replicas)", 9);
  // A route's count starts anew when it moves to the second connector pod, which may be before the first scrape.
  const isRouteCounted = async () => {
    await app.send("inbound", 1);
    return (await query('max(max_over_time(relais_connector_messages_total{outcome="delivered"}[1m]))'))[0] > 0;
  };
  await eventually(isRouteCounted, 60_000, 200);
  await becomes('sum(relais_connector_state{connector="onward", state="running"})', 1);
  await becomes("min(relais_connector_owned)", 1);

  const panels = readdirSync(`${folder}/dashboards`).flatMap(
    (name) => JSON.parse(readFileSync(`${folder}/dashboards/${name}`, "utf8")).panels,
  );
  expect(panels.length).toBeGreaterThan(30);
  const queries = panels.flatMap((panel) =>
    panel.targets.map(({ expr }) =>
      expr.replace(" or vector(0)", "").replaceAll("$__rate_interval", "1m").replace(/\$\w+/g, ".*"),
    ),
  );
  // An alert's threshold is not met here, but what it compares must exist.
  for (const expression of [...queries, ...rules.map(({ expr }) => expr.replace(/ (==|>|<) [\d.]+$/, ""))])
    await eventually(async () => expect(await query(expression), expression).not.toEqual([]), 30_000, 200);
  for (const target of targets)
    expect(await run([requireProgram("promtool"), "check", "metrics"], { input: await scrape(target) })).toMatchObject({
      status: 0,
      stderr: "",
    });

  for (const name of ["connector-0", "connector-1"]) await cluster.end(name);
  await becomes("max(relais_connector_owned)", 0);
  expect((await app.admin.explain("inbound")).findings).toMatchObject([{ cause: "connector-unowned" }]);

  const [takeovers] = await query("sum(relais_takeovers_total)");
  await cluster.end(await primaryOf(app, "poison"));
  await becomes(`sum(relais_takeovers_total) > bool ${takeovers}`, 1);
  await becomes("sum(relais_shard_in_sync_replicas)", 6);
  await becomes('max(relais_pods{state="absent"})', 1);
  await becomes('sum(relais_messages{address="queue:spread"})', 300);
  isLoaded = false;
  await load;
});

test("only the 200 busiest addresses have series of their own, and no counter falls as they change", async () => {
  const broker = await startBroker();
  onTestFinished(() => broker.close());
  const app = await connectTo(broker);
  await Promise.all(numbers(260).map((index) => app.send(`q${index}`, 1)));
  await app.send(await app.temporaryQueue(), 1);
  const first = valuesOf(await scrape(broker.http), "messages_received_total");
  expect([first.size, first.get("other")]).toEqual([201, 61]);

  const unnamed = numbers(260)
    .map((index) => `queue:q${index}`)
    .find((address) => !first.has(address));
  await sendAll(app, unnamed, numbers(50));
  const session = await app.session({ mode: "transacted" });
  await take(await session.consume(unnamed), 3);
  await session.commit();
  const text = await scrape(broker.http);
  const second = valuesOf(text, "messages_received_total");
  expect([second.size, second.get("other"), second.get(unnamed)]).toEqual([201, 61, 50]);
  expect(valuesOf(text, "messages_acked_total").get(unnamed)).toBe(3);
  expect(text).toContain('relais_sends_total{outcome="confirmed"} 311');
});
