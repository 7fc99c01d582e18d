import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { relaisCommand } from "../../scripts/launch.js";
import { bodiesOf, connectTo, freshName, numbers, take, useBroker } from "../support/broker.js";
import { cliFor, run } from "../support/cli.js";
import { scratch } from "../support/scratch.js";

const broker = useBroker();
const relais = cliFor(broker);

async function stored(queue: string) {
  const connection = await connectTo(broker);
  const { ready } = await connection.show(queue);
  return bodiesOf(await take(await connection.consume(queue), ready));
}

test("lines go in and come out, and receive takes no more than it is asked for", async () => {
  const queue = freshName();
  const lines = numbers(20_000).map((number) => `line ${number}\n`);
  expect(await relais(["send", queue, "--json"], lines.join(""))).toEqual({
    status: 0,
    stdout: '{"sent":20000}\n',
    stderr: "",
  });
  expect((await relais(["receive", queue, "--count", "19998"])).stdout).toBe(lines.slice(0, -2).join(""));
  expect(JSON.parse((await relais(["show", queue, "--json"])).stdout)).toMatchObject({
    ready: 2,
    inFlight: 0,
    members: [{ shard: 0, primary: "standalone", ready: 2 }],
  });
  const rest = (await relais(["receive", queue, "--count", "2", "--json"])).stdout.trim().split("\n");
  expect(rest.map((line) => JSON.parse(line).redelivered)).toEqual([false, false]);
  expect(await relais(["receive", queue, "--timeout", "50ms"])).toMatchObject({ status: 0, stdout: "" });
});

test.each([
  ["a byte order mark and CRLF", "\ufeffé\r\n\r\nb\r\n"],
  ["old Mac line ends", "é\r\rb\r"],
  ["no last line end", "é\n\nb"],
  ["empty lines at the end", "é\n\nb\n\n\n"],
])("input with %s gives the same messages", async (_, input) => {
  const queue = freshName();
  await relais(["send", queue], input);
  expect(await stored(queue)).toEqual(["é", "", "b"]);
});

test.each([
  ["Latin-1", [], Buffer.from("1\ncafé\n3\n", "latin1"), /Line 2: It is not UTF-8.*Every line before it is stored/],
  ["bad JSON", ["--as", "json"], "1\n{\n3\n", /Line 2: .*syntax error/],
  ["a line over the limit", [], `1\n${"x".repeat(2 ** 24 + 1)}\n3\n`, /Line 2: .*16 MiB/],
  ["a line without end", [], `1\n${"x".repeat(2 ** 25)}`, /Line 2: .*16 MiB/],
])("input with %s stops at that line, and names it", async (_, flags, input, cause) => {
  const queue = freshName();
  expect(await relais(["send", queue, ...flags], input)).toMatchObject({
    status: 1,
    stderr: expect.stringMatching(cause),
  });
  expect((await stored(queue)).map(String)).toEqual(["1"]);
});

test("headers, typed properties and every kind of body can be sent and printed", async () => {
  const [queue, file] = [freshName(), join(scratch(), "picture")];
  writeFileSync(file, Buffer.from([0, 10, 255]));
  await relais([
    "send",
    queue,
    "--as",
    "json",
    '{"n":\n12345678901234567890}',
    "-p",
    "zip=01234",
    "-p",
    "n:long=9007199254740993",
    "--priority",
    "9",
    "--type",
    "t",
  ]);
  await relais(["send", queue, "--as", "map", '{"a":[1,true]}']);
  await relais(["send", queue, "--as", "stream", '[1.5,"x"]']);
  await relais(["send", queue, "--file", file]);
  const lines = (await relais(["receive", queue, "--count", "4", "--json", "--nack"])).stdout.trim().split("\n");
  expect(lines[0]).toContain('{"body":{"n": 12345678901234567890},"bodyKind":"json"');
  expect(lines[0]).toContain('"properties":{"zip":"01234","n":9007199254740993},"priority":9');
  expect(lines.slice(1).map((line) => JSON.parse(line))).toMatchObject([
    { bodyKind: "map", body: { a: [1, true] } },
    { bodyKind: "stream", body: [1.5, "x"] },
    { bodyKind: "bytes", body: "AAr/" },
  ]);
  expect(JSON.parse((await relais(["receive", queue, "--count", "1", "--json"])).stdout)).toMatchObject({
    deliveryCount: 2,
  });
});

test("messages that cannot be printed stay queued", async () => {
  const queue = freshName();
  await relais(["send", queue, "precious"]);
  const command = [...relaisCommand, "receive", queue, "--count", "1", "--servers", broker.grpc];
  expect(await run(["sh", "-c", '"$@" > /dev/full', "sh", ...command])).toMatchObject({
    status: 1,
    stderr: expect.stringContaining("stay queued"),
  });
  const [message] = await take(await (await connectTo(broker)).consume(queue), 1);
  expect(message.body).toBe("precious");
});

test.each([
  [["send", "a b", "x"], /INVALID_ADDRESS/],
  [["send", "q", "x", "--priorty", "1"], /unknown option '--priorty'/],
  [["send", "q", "x", "-p", "n:byte=300"], /from -128 to 127/],
  [["receive", "q", "--timeout", "2"], /not a duration/],
  [["show", "absent"], /There is no queue:absent/],
])("%j fails with its cause", async (args, cause) => {
  expect(await relais(args)).toMatchObject({ status: 1, stdout: "", stderr: expect.stringMatching(cause) });
});

test("status lists the shard and its primary", async () => {
  expect((await relais(["status"])).stdout).toMatch(/^0 +1 +standalone +standalone +standalone +serving$/m);
});

test("a token file that is missing is not taken for a broker that is away", async () => {
  const { status, stderr } = await relais(["list", "--token-file", join(scratch(), "absent")]);
  expect([status, stderr]).toEqual([1, expect.stringMatching(/^(?!.*reach a broker).*absent/)]);
});
