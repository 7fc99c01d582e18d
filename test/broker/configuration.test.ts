import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { eventually, Launched, relaisCommand } from "../../scripts/launch.js";
import { startBroker } from "../../server/index.js";
import { connectTo, freshName, useBroker } from "../support/broker.js";
import { cliFor } from "../support/cli.js";
import { scratch } from "../support/scratch.js";

const broker = useBroker();
const relais = cliFor(broker);

function file(content: string | Buffer) {
  const path = join(scratch(), "relais.yaml");
  writeFileSync(path, content);
  return path;
}

test("the example in the manual applies, and then changes nothing", async () => {
  const example = file(/```yaml\n(.*?)```/s.exec(readFileSync("docs/configuration.md", "utf8"))?.[1] ?? "");
  expect((await relais(["apply", example, "--dry-run"])).stdout).toContain("create queue:orders");
  expect((await relais(["list"])).stdout).not.toContain("queue:orders");
  expect(await relais(["apply", example])).toMatchObject({ status: 0, stderr: "" });
  expect((await relais(["apply", example])).stdout).toBe("no changes\n");
  expect((await relais(["lookup", "jms/orders"])).stdout).toBe("queue:orders\n");
});

test("names stay as they are written, in YAML and in JSON as Windows saves it", async () => {
  expect((await relais(["apply", "--dry-run", file("queues:\r  007:\r  true:\n  __proto__:\n")])).stdout).toMatch(
    /^create queue:007\ncreate queue:true\ncreate queue:__proto__\n/,
  );
  expect(
    (await relais(["apply", "--dry-run", file('\ufeff{\r\n\t"queues": {\r\n\t\t"é": {}\r\n\t}\r\n}\r\n')])).stdout,
  ).toMatch(/^create queue:é\n/);
});

test.each([
  ["queues:\n  a:\n    limit: {}\n", /at queues\.a: there is no setting "limit"; it takes members, shards, limits/],
  ["queues:\n  a: { redelivery: { delay: 5 } }\n", /at queues\.a\.redelivery\.delay: "5" is not a duration/],
  ["queues:\n  a: { limits: { bytes: 2G1 } }\n", /at queues\.a\.limits\.bytes: "2G1" is not a size/],
  ["queues:\n  a: { exclusive: yes }\n", /at queues\.a\.exclusive: it must be true or false/],
  ["queues:\n  a: { members: 0 }\n", /at queues\.a\.members: it must be a whole number from 1/],
  ["queues:\n  a: { members: 3, exclusive: true }\n", /at queues\.a\.exclusive: a queue with several members/],
  ["queues:\n  a: { shards: [0, 7] }\n", /at queues\.a\.shards: there is no shard 7; the shards are 0/],
  ["queues:\n  a: { members: 2, shards: [0] }\n", /at queues\.a\.members: it is more than the 1 in shards/],
  ["queues:\n  a.dlq: { members: 2 }\n", /dead letters stay on the members of their queue/],
  ["topics:\n  a: { timeThreshold: 1s }\n", /there is no setting "timeThreshold"/],
  ["queues:\n  a b:\n", /at queues\."a b": .*not " "/],
  ["queues: [a]\n", /at queues: it must be a mapping/],
  ["topics:\n  a.b:\n", /first word: write a/],
  ["queues:\n  a:\n  a:\n", /keys must be unique at line/],
  ["queues:\n\ta:\n", /Tabs.* line 2/],
  ["directory:\n  x: {}\n", /at directory\.x: it must have either/],
  ["# nothing\n", /It is empty/],
  [Buffer.from("queues: {}", "utf16le"), /not UTF-8/],
])("a bad file gets its cause, and changes nothing (%#)", async (content, cause) => {
  expect(await relais(["apply", file(content)])).toMatchObject({
    status: 1,
    stdout: "",
    stderr: expect.stringMatching(cause),
  });
  expect((await relais(["list"])).stdout).not.toMatch(/^queue:a /m);
});

test("--config and startBroker apply a configuration before they report that they serve, or refuse to start", async () => {
  const launched = new Launched([
    ...relaisCommand,
    "start",
    "--free-ports",
    "--data",
    scratch(),
    "--config",
    file("topics:\n  prices:\n"),
  ]);
  const grpc = await eventually(() => /gRPC on ([^\s,]+)/.exec(launched.output)?.[1] ?? false);
  expect(await (await connectTo({ servers: [grpc] })).admin.list()).toMatchObject([{ address: "topic:prices" }]);
  await expect(startBroker({ config: { queue: {} } })).rejects.toMatchObject({ code: "INVALID_CONFIG" });
});

test("an operator can set a queue up, find a dead letter, redrive it, move it and delete the queue", async () => {
  const [queue, other] = [freshName(), freshName()];
  const output = async (...args: string[]) => {
    const result = await relais(args);
    expect(result, args.join(" ")).toMatchObject({ status: 0, stderr: "" });
    return result.stdout;
  };
  await output("create", queue, "redelivery.attempts=1", "exclusive=true");
  expect(await output("set", queue, "exclusive=")).toBe(`unset queue:${queue} exclusive (was true)\n`);
  await output("send", queue, "bad", "-p", "n:int=1", "--group", "g", "--dedup-id", "d");
  await output("send", queue, "good", "-p", "n:int=2");
  await output("receive", queue, "--count", "1", "--nack", "--selector", "n = 1");
  expect(JSON.parse(await output("browse", `${queue}.dlq`, "--json"))).toMatchObject({
    body: "bad",
    group: "g",
    deadLetter: { reason: "nack" },
  });
  expect(await output("redrive", `${queue}.dlq`)).toBe("redrove 1\n");
  expect(await output("move", queue, other, "--selector", "n = 1")).toBe("moved 1\n");
  await output("pause", queue, "--sending");
  expect(await output("show", queue)).toMatch(/^paused +sending$/m);
  await output("resume", queue);
  expect(await output("purge", queue, "--json")).toBe('{"count":1}\n');
  await output("delete", queue);
  expect(await output("list")).not.toContain(`${queue} `);
  expect(await output("browse", other)).toBe("bad\n");
});

test("the command line can subscribe, send in a transaction, make a request and resolve a branch", async () => {
  const [connection, topic, queue] = [await connectTo(broker), `topic:${freshName()}`, freshName()];
  const subscriber = [
    "receive",
    `${topic}.>`,
    "--subscription",
    "s",
    "--durable",
    "--client-id",
    "c",
    "--timeout",
    "100ms",
  ];
  await relais(subscriber);
  expect(await relais(["send", `${topic}.a`, "--transaction", "--as", "json"], "1\n{\n")).toMatchObject({
    status: 1,
    stderr: expect.stringContaining("No line is stored"),
  });
  await relais(["send", `${topic}.a`, "--transaction"], "x\ny\n");
  expect((await relais(["show", topic])).stdout).toMatch(/^subscription:c\/s +topic:\S+> +2 +0/m);
  expect((await relais([...subscriber.slice(0, -2), "--count", "2"])).stdout).toBe("x\ny\n");
  expect(await relais(["unsubscribe", "s", "--client-id", "c"])).toMatchObject({ status: 0 });

  await connection.consume(queue, { onMessage: (message) => message.reply(`re: ${message.body}`) });
  expect((await relais(["request", queue, "hello"])).stdout).toBe("re: hello\n");

  const session = await connection.session({ mode: "xa" });
  session.start("in\ndoubt");
  session.end();
  await connection.xa.prepare("in\ndoubt");
  expect((await relais(["xa", "list"])).stdout).toMatch(/^in\\u000adoubt +20\d\d-/m);
  await relais(["xa", "rollback", "in\ndoubt"]);
  expect((await relais(["xa", "list", "--json"])).stdout).toBe("[]\n");
});
