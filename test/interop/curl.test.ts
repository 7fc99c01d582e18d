import { spawn } from "node:child_process";
import { expect, onTestFinished, test } from "vitest";
import { numbers } from "../support/broker.js";
import { clusterForHttp } from "./http-cluster.js";
import { run } from "./toolchains.js";

test("curl needs no sticky sessions, and does not notice when the primary is killed", async () => {
  const { urls, native, settlesAt, killPrimary } = await clusterForHttp();
  expect(urls).toHaveLength(2);
  let turn = 0;
  /** It never retries, and any status from 400 on fails the test. */
  const curl = async (path: string, ...args: string[]) => {
    const output = await run("curl", [
      "-sSi",
      "--fail-with-body",
      "--noproxy",
      "*",
      ...args,
      urls[turn++ % urls.length] + path,
    ]);
    const [head, body] = output.split("\r\n\r\n");
    return { head, body, link: (rel: string) => new RegExp(`<([^>]*)>; rel="${rel}"`).exec(head)[1] };
  };
  const post = (path: string) => curl(path, "-X", "POST");
  const send = (body: string, ...args: string[]) => curl("/v1/queues/orders/messages", "-d", body, ...args);
  const receive = (query = "") => post(`/v1/queues/orders/receive?wait=60s&hold=5m${query}`);

  await curl("/v1/subscriptions/audit", "-X", "PUT", "-d", '{"topic": "prices.>"}');
  const events = spawn("curl", [
    "-sN",
    "--noproxy",
    "*",
    `${urls[0]}/v1/queues/orders/events?selector=JMSType='streamed'`,
  ]);
  onTestFinished(() => void events.kill());
  let heard = "";
  events.stdout.on("data", (chunk) => {
    heard += chunk;
  });

  for (const _ of urls) await send("größe", "-H", "Idempotency-Key: first", "-H", 'Relais-Properties: {"Ort": "Köln"}');
  await settlesAt({ ready: 1 });
  await post((await receive()).link("nack"));
  const held = await receive();
  expect([held.body, held.head]).toEqual(["größe", expect.stringContaining('{"Ort":"K\\u00f6ln"}')]);
  await expect.poll(() => heard, { timeout: 60_000 }).toContain("retry:");
  const { consumers } = await native.show("orders");
  const waiting = receive("&selector=JMSType='late'");
  await settlesAt({ consumers: consumers + 1 });

  const sent = numbers(60).map(String);
  let killing: Promise<unknown>;
  for (const body of sent) {
    if (body === "20") killing = killPrimary().then(() => post(held.link("ack")));
    if (body === "40") await killing;
    await send(body);
  }
  await send("late", "-H", "Relais-Type: late");
  expect((await waiting).body).toBe("late");
  await post((await waiting).link("ack"));
  for (const body of sent) {
    const message = await receive();
    expect(message.body).toBe(body);
    await post(message.link("ack"));
  }
  await curl("/v1/topics/prices.eu/messages", "-H", "Content-Type: application/json", "-d", '{"gold": 1}');
  expect((await post("/v1/subscriptions/audit/receive?wait=60s")).body).toBe('{"gold": 1}');
  await send("streamed", "-H", "Relais-Type: streamed");
  await expect.poll(() => heard, { timeout: 60_000 }).toContain('"body":"streamed"');
  await post(`/v1/deliveries/${/"token":"(.*?)"/.exec(heard)[1]}/ack`);
  await settlesAt({ ready: 0, inFlight: 0, delayed: 0 });
});
