import { expect, test } from "vitest";
import type { Connection } from "../../client/index.js";
import { freeAddress } from "../../services/cli/free-ports.js";
import { connectTo, useBroker } from "../support/broker.js";
import { cliFor } from "../support/cli.js";
import { declare, serviceThat, statusOf, whenEmpty, whenIn } from "../support/connectors.js";
import { basic, guardedBroker } from "../support/logins.js";

const broker = useBroker();
const relais = cliFor(broker);
const said = async ({ admin }: Connection, address: string) =>
  (await admin.explain(address)).findings.map(({ cause, text, advice }) => `${cause}: ${text} ${advice}`);

test("the command line, explain and the metrics show a failing connector, and the first two its cause", async () => {
  const app = await connectTo(broker);
  const far = { servers: [await freeAddress()], remote: "queue:in", user: "u", password: { env: "UNSET\u001b[2J" } };
  await declare(app, "connectors", { edge: { type: "relais", from: "queue:out", ...far } });
  await app.send("out", 1);
  const { fault } = await whenIn(app, "edge", "failing");
  const { stdout } = await relais(["connectors"]);
  expect(stdout).toMatch(/^NAME .*\nedge +relais +queue:out .* failing .*\n\nedge: .*UNSET/);
  expect(stdout).not.toContain("\u001b");
  expect(JSON.parse((await relais(["connectors", "--json"])).stdout)).toMatchObject([{ name: "edge", fault }]);
  expect(await said(app, "queue:out")).toEqual([
    `connector-failing: Its connector edge is failing: ${fault} Mend that. It keeps trying.`,
  ]);
  const metrics = await (await fetch(`http://${broker.http}/metrics`)).text();
  expect(metrics.match(/^relais_connector_\w+{.*} 1$/gm).sort()).toEqual([
    'relais_connector_owned{connector="edge"} 1',
    'relais_connector_state{connector="edge",state="failing"} 1',
  ]);
});

test("the command line works each switch, and counts what was delivered and put aside", async () => {
  const app = await connectTo(broker);
  const { url } = await serviceThat(({ body }, response) => response.writeHead(body === "bad" ? 400 : 200).end());
  await declare(app, "connectors", { billing: { type: "http", from: "queue:invoices", url } });
  const switched = async (verb: string, ...flags: string[]) => {
    expect(await relais(["connectors", verb, "billing", ...flags])).toEqual({ status: 0, stdout: "", stderr: "" });
    const { accepting, sending } = await statusOf(app, "billing");
    return [accepting, sending];
  };
  expect(await switched("stop")).toEqual([true, false]);
  await Promise.all(["a", "b", "bad"].map((body) => app.send("invoices", body)));
  expect(await switched("stop", "--accepting")).toEqual([false, false]);
  expect(await switched("start", "--sending")).toEqual([false, true]);
  await whenEmpty(app, "invoices");
  expect((await relais(["connectors"])).stdout).toMatch(/running, not accepting +\S+ +0 +2 +0 +1\n$/);
  expect(await switched("start", "--accepting", "--sending")).toEqual([true, true]);
  expect(await relais(["connectors", "stop", "nobody"])).toMatchObject({
    status: 1,
    stderr: expect.stringContaining("NOT_FOUND"),
  });
});

test("only an administrator learns of a stopped route, from explain or the JSON API, or can start it", async () => {
  const routes = {
    onward: { from: "queue:orders", to: ["queue:next"], sending: false },
    copy: { from: "topic:sales.>", to: ["queue:next"], sending: false },
  };
  const { broker, as } = await guardedBroker({ shop: { rights: { consume: ["queue:orders"] } } }, { routes });
  const admin = await as("admin");
  await admin.send("orders", 1);
  expect(
    await Promise.all([said(admin, "orders"), said(admin, "topic:sales.eu"), said(await as("shop"), "orders")]),
  ).toEqual([
    ["connector-stopped: Its route onward is stopped. Run: relais connectors start onward"],
    ["connector-stopped: Its route copy is stopped. Run: relais connectors start copy"],
    [expect.stringMatching(/^no-consumer/)],
  ]);
  const post = (user: string, name: string, body = {}) =>
    fetch(`http://${broker.http}/api/${name}`, {
      method: "POST",
      headers: { authorization: basic(user), "content-type": "application/json" },
      body: JSON.stringify(body),
    });
  const start = { name: "onward", sending: true };
  expect((await post("shop", "listConnectors")).status).toBe(403);
  expect((await post("shop", "switchConnector", start)).status).toBe(403);
  expect((await post("admin", "switchConnector", { ...start, sending: "yes" })).status).toBe(400);
  expect((await post("admin", "switchConnector", start)).status).toBe(200);
  await whenEmpty(admin, "orders");
  expect((await (await post("admin", "listConnectors")).json()).connectors).toMatchObject([
    {
      name: "copy",
      source: expect.stringMatching(/^subscription:relais\/connectors\/copy-/),
      asideQueues: ["queue:copy.fault"],
    },
    { name: "onward", sending: true, source: "queue:orders", targets: ["queue:next"] },
  ]);
});

test.each([
  ['rate: "2.5"', /billing\.rate: .*not text or in quotes/],
  ['selector: "total\u00a0> 1"', /billing\.selector: .*position 6.*U\+00A0/],
])("apply names the cause in %s, where it is hard to see", async (setting, cause) => {
  const file = `connectors:\n  billing: { type: http, from: "queue:a", url: "http://${broker.http}/", ${setting} }\n`;
  expect(await relais(["apply", "-"], file)).toMatchObject({ status: 1, stderr: expect.stringMatching(cause) });
});
