import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { relaisCommand } from "../../scripts/launch.js";
import { bodiesOf, connectTo, take, useBroker } from "../support/broker.js";
import { run } from "../support/cli.js";
import { dialStomp } from "../support/stomp.js";

const broker = useBroker();

test("each command that stands for a JMX operation works as the page spells it", async () => {
  const connection = await connectTo(broker);
  const shop = await connectTo(broker, { clientId: "shop" });
  await (await shop.consume("topic:sales", { subscription: "audit", durable: true })).close();
  await shop.close();
  await connection.send("orders", "large", { properties: { total: 5000 } });
  await connection.send("orders", "near", { properties: { region: "eu" } });

  const depths = [];
  const page = readFileSync("docs/migration.md", "utf8");
  for (const [, words] of page.slice(page.indexOf("## JMX")).matchAll(/\| `relais (.*)` \|$/gm)) {
    const args = Array.from(words.matchAll(/"(.*)"|\S+/g), ([word, quoted]) => quoted ?? word);
    const result = await run([...relaisCommand, ...args], { env: { RELAIS_SERVERS: broker.servers.join() } });
    expect(result, words).toMatchObject({ status: 0, stderr: "" });
    if (["send", "move", "purge"].includes(args[0])) depths.push((await connection.show("orders")).ready);
  }
  expect(depths).toEqual([3, 2, 1, 0]);
  expect((await connection.show("topic:sales")).subscriptions).toEqual([]);
  expect((await connection.admin.list()).map(({ address }) => address)).toEqual(["queue:review", "topic:sales"]);
});

test("the page's routes do what virtual topics, composite destinations and diverts do", async () => {
  const connection = await connectTo(broker);
  const [, routes] = /```yaml\n(.*?)```/s.exec(readFileSync("docs/migration.md", "utf8"));
  await connection.admin.apply(parse(routes), { merge: true });
  await connection.send("topic:VirtualTopic.Orders", "order");
  for (const total of [20, 5000]) await connection.send("invoices", `total ${total}`, { properties: { total } });
  for (const properties of [{ office: "Paris" }, { office: "NY" }, {}])
    await connection.send("prices", properties, { properties });

  for (const [queue, bodies] of Object.entries({
    "Consumer.A.VirtualTopic.Orders": ["order"],
    billing: ["total 20", "total 5000"],
    large: ["total 5000"],
    "prices.ny": [{ office: "NY" }],
    "prices.rest": [{ office: "Paris" }, {}],
  }))
    expect(bodiesOf(await take(await connection.consume(queue), bodies.length)), queue).toEqual(bodies);
});

test("names and wildcards differ from other brokers' as the page says", async () => {
  const connection = await connectTo(broker);
  for (const address of [
    "orders,topic://audit",
    "orders?consumer.exclusive=true",
    "queue:a.>",
    "topic:*.eu",
    "topic:a.#",
  ])
    await expect(connection.consume(address), address).rejects.toMatchObject({ code: "INVALID_ADDRESS" });

  const below = await connection.consume("topic:news.>");
  for (const topic of ["news", "news.eu"]) await connection.send(`topic:${topic}`, topic);
  expect(bodiesOf(await take(below, 1))).toEqual(["news.eu"]);
});

test("STOMP takes ActiveMQ's delay, and what it delays can be browsed and removed by id", async () => {
  const connection = await connectTo(broker);
  const stomp = dialStomp(broker.stomp);
  stomp.write("CONNECT", { "accept-version": "1.2" });
  await stomp.next("CONNECTED");
  await stomp.ask("SEND", { destination: "jms.topic.jobs", AMQ_SCHEDULED_DELAY: 3_600_000, "message-id": "job-1" });
  const address = "queue:jms.topic.jobs";
  expect(await connection.show(address)).toMatchObject({ ready: 0, delayed: 1 });
  expect((await connection.browse(address, { all: true }).next()).value.id).toBe("job-1");
  expect(await connection.admin.purge(address, { selector: "JMSMessageID = 'job-1'" })).toBe(1);
});
