import { createInterface } from "node:readline";
import { Validator } from "@seriousme/openapi-schema-validator";
import { Ajv2020 } from "ajv/dist/2020.js";
import fc from "fast-check";
import { describe, expect, onTestFinished, test } from "vitest";
import { quoteMembers } from "../../services/connection-manager/rest/quote-members.js";
import { bodiesOf, freshName, numbers, take, useBroker } from "../support/broker.js";
import { askHttp, awkwardBodies, awkwardHeaders, essenceOf, openHttp, queueWith } from "../support/http.js";

const broker = useBroker();
const ask = (method: string, path: string, body?: string | Buffer, headers = {}) =>
  askHttp(broker.http, path, { method, headers }, body);
const post = (path: string, body?: string | Buffer, headers = {}) => ask("POST", path, body, headers);
const follow = ({ headers }, rel: string) => post(new RegExp(`<([^>]*)>; rel="${rel}"`).exec(headers.link)[1]);
const asBytes = (text: string) => Buffer.from(text).toString("latin1");

async function listen(path: string, headers = {}) {
  const response = await openHttp(broker.http, path, { headers });
  onTestFinished(() => void response.destroy());
  expect([response.statusCode, response.headers["content-type"]]).toEqual([200, "text/event-stream"]);
  let lines: AsyncIterator<string>;
  const nextLine = async (start: string) => {
    lines ??= createInterface({ input: response })
      .on("error", () => {})
      [Symbol.asyncIterator]();
    for (;;) {
      const { value } = await lines.next();
      if (value.startsWith(start)) return value.slice(start.length);
    }
  };
  return { response, nextLine, next: async () => JSON.parse(await nextLine("data: ")) };
}

describe("messages", () => {
  test.each(Object.entries(awkwardBodies))(
    "%s arrives intact when it is sent on as it came, alone or in a batch",
    async (_, body) => {
      const { name, native, path } = await queueWith(broker);
      const [direct, alone, batched] = [freshName(), freshName(), freshName()];
      await native.send(name, body, awkwardHeaders);
      const one = await post(`${path}/receive`);
      const own = Object.entries(one.headers).filter(([header]) => /^(relais-|content-type|idempotency)/.test(header));
      expect((await post(`/v1/queues/${alone}/messages`, one.bytes, Object.fromEntries(own))).status).toBe(201);
      await follow(one, "nack");
      const batch = await post(`${path}/receive-batch?wait=10s`);
      expect((await post(`/v1/queues/${batched}/send-batch`, batch.bytes)).body).toEqual({ stored: 1 });
      await native.send(direct, body, awkwardHeaders);
      const [expected, ...copies] = await Promise.all(
        [direct, alone, batched].map(async (each) => essenceOf((await take(await native.consume(each), 1))[0])),
      );
      const stamp = { id: one.headers["relais-id"], timestampMs: Number(one.headers["relais-timestamp-ms"]) };
      expect(copies).toEqual([
        { ...expected, ...stamp },
        { ...expected, ...stamp },
      ]);
    },
  );

  const form = "application/x-www-form-urlencoded";
  test.each([
    [form, "a=b&c ü", "text", "a=b&c ü", undefined],
    [form, Buffer.from([255]), "bytes", new Uint8Array([255]), undefined],
    ["application/json", '\uFEFF{"a":1}\r\n', "json", { a: 1 }, "application/json"],
    ["text/csv; charset=latin1", Buffer.from([252]), "bytes", new Uint8Array([252]), "text/csv; charset=latin1"],
    ["image/png", "png", "bytes", new Uint8Array([112, 110, 103]), "image/png"],
  ])("%s with %j is %s", async (type, sent, kind, body, contentType) => {
    const { name, native, path } = await queueWith(broker);
    await post(`${path}/messages`, sent, { "content-type": type });
    const [message] = await take(await native.consume(name), 1);
    expect([message.bodyKind, message.body, message.contentType]).toEqual([kind, body, contentType]);
  });

  test("headers take UTF-8 as typed, and a selector sees the properties' types", async () => {
    const { path } = await queueWith(broker, ["other"]);
    await post(`${path}/messages`, "x", {
      "relais-type": asBytes("größe"),
      "relais-properties": asBytes('{"Ort":"Köln","n":12}'),
    });
    const { headers, body } = await post(`${path}/receive?selector=${encodeURIComponent("n > 11 AND Ort = 'Köln'")}`);
    expect([body, headers["relais-type"], headers["relais-properties"]]).toEqual([
      "x",
      '"gr\\u00f6\\u00dfe"',
      '{"Ort":"K\\u00f6ln","n":12}',
    ]);
  });

  test("a stored page cannot run, and long headers are left out by name", async () => {
    const { name, native, path } = await queueWith(broker);
    await native.send(name, "<script>1</script>", {
      contentType: "text/html",
      type: "t",
      properties: { long: "ü".repeat(30_000) },
    });
    const reply = await post(`${path}/receive`);
    expect(reply.headers).toMatchObject({
      "content-type": "text/html; charset=utf-8",
      "content-disposition": "attachment",
      "content-security-policy": expect.stringMatching(/^sandbox;/),
      "relais-omitted": "relais-properties",
      "relais-type": "t",
    });
    await follow(reply, "nack");
    expect((await post(`${path}/receive-batch?wait=10s`)).body.messages[0].properties.long).toHaveLength(30_000);
  });

  test("an idempotency key stores a message or a batch once", async () => {
    const { name, native, path } = await queueWith(broker);
    for (const key of ["k", '"k"']) {
      await post(`${path}/messages`, "one", { "idempotency-key": key });
      await post(`${path}/send-batch`, '{"messages":[{"body":"two"},{"body":"three"}]}', { "idempotency-key": key });
    }
    expect((await native.show(name)).ready).toBe(3);
  });

  test("a batch keeps a JSON body's digits, and stores nothing if one message is invalid", async () => {
    const { path } = await queueWith(broker);
    const refused = await post(`${path}/send-batch`, '{"messages":[{"body":"a"},{"body":"b","priority":10}]}');
    expect(refused).toMatchObject({ status: 400, body: { message: expect.stringContaining("number 2 of 2") } });
    await post(`${path}/send-batch`, '{"messages":[{"body": {"body": 12345678901234567890.10} }]}');
    expect((await post(`${path}/receive`)).bytes.toString()).toBe('{"body": 12345678901234567890.10}');
  });

  test("quoting a batch's bodies keeps each one's source, and never mends broken JSON", () => {
    const quoted = (source: string) => JSON.parse(quoteMembers(source, ["body"])).messages;
    const check = fc.property(
      fc.array(fc.jsonValue(), { minLength: 1 }),
      fc.nat(),
      fc.constantFrom(...'{}[],:"\\'),
      (bodies, at, sign) => {
        const source = JSON.stringify({ messages: bodies.map((body) => ({ type: '"body":', body })) });
        expect(quoted(source).map(({ body }) => body)).toEqual(bodies.map((body) => JSON.stringify(body)));
        const broken = source.slice(0, at % source.length) + sign + source.slice(at % source.length);
        try {
          JSON.parse(broken);
        } catch {
          expect(() => quoted(broken).map(({ body }) => JSON.parse(body))).toThrow();
        }
      },
    );
    fc.assert(check, { seed: 7, numRuns: 500 });
  });
});

describe("receiving", () => {
  test("links settle a message, a hold ends by itself, and an empty queue gives 204", async () => {
    const { name, path, settlesAt } = await queueWith(broker, ["a"]);
    expect((await post(`${path}/receive?hold=50ms`)).headers["relais-delivery-count"]).toBe("1");
    const again = await post(`${path}/receive?wait=30s`);
    expect(again.headers).toMatchObject({ "relais-delivery-count": "2", "relais-redelivered": "true" });
    expect((await follow(again, "reject")).status).toBe(204);
    const dead = await post(`${path}.dlq/receive?wait=30s`);
    expect(dead.headers["relais-dead-letter-reason"]).toBe("rejected");
    for (const _ of numbers(2)) expect((await follow(dead, "ack")).status).toBe(204);
    await settlesAt({ ready: 0, inFlight: 0 }, `${name}.dlq`);
    expect((await post(`${path}/receive?wait=10ms`)).status).toBe(204);
  });

  test("a long poll whose client leaves costs no message an attempt", async () => {
    const { name, native, path, settlesAt } = await queueWith(broker);
    const leaving = new AbortController();
    const waiting = askHttp(broker.http, `${path}/receive?wait=5m`, { method: "POST", signal: leaving.signal }).catch(
      () => {},
    );
    await settlesAt({ consumers: 1 });
    leaving.abort();
    await Promise.all([waiting, native.send(name, "a")]);
    await settlesAt({ consumers: 0, ready: 1 });
    expect((await post(`${path}/receive`)).headers["relais-delivery-count"]).toBe("1");
  });

  test("a durable subscription is made, read in batches, left as it is by a repeat, and removed", async () => {
    const [topic, path] = [freshName(), `/v1/subscriptions/${encodeURIComponent("prüfung 1")}`];
    const subscribe = () => ask("PUT", path, JSON.stringify({ topic: `${topic}.>`, selector: "n > 0" }));
    expect((await subscribe()).status).toBe(204);
    await post(
      `/v1/topics/${topic}.eu/send-batch`,
      JSON.stringify({ messages: numbers(4).map((n) => ({ body: n, properties: { n } })) }),
    );
    expect((await subscribe()).status).toBe(204);
    const { messages } = (await post(`${path}/receive-batch?max=2`)).body;
    expect(messages).toMatchObject([1, 2].map((body) => ({ body, address: `topic:${topic}.eu`, deliveryCount: 1 })));
    expect((await post("/v1/ack", JSON.stringify({ tokens: messages.map(({ token }) => token) }))).status).toBe(204);
    const last = await post(`${path}/receive`);
    expect(last.body).toBe(3);
    await follow(last, "ack");
    expect([
      (await ask("DELETE", path)).status,
      (await ask("DELETE", path)).status,
      (await post(`${path}/receive`)).status,
    ]).toEqual([204, 404, 404]);
  });
});

describe("server-sent events", () => {
  test("a queue's stream keeps to its prefetch, repeats what is nacked, and loses nothing when its reader goes", async () => {
    const { name, native, path, settlesAt } = await queueWith(broker, ["a", "b"]);
    const stream = await listen(`${path}/events?prefetch=1`);
    const first = await stream.next();
    await settlesAt({ ready: 1, inFlight: 1 });
    expect((await native.admin.connections()).connections.map(({ protocol }) => protocol)).toContain("sse");
    await post(`/v1/deliveries/${first.token}/nack`);
    const again = await stream.next();
    expect(again).toMatchObject({ body: "a", deliveryCount: 2 });
    await post(`/v1/deliveries/${again.token}/ack`);
    expect((await stream.next()).body).toBe("b");
    stream.response.destroy();
    await settlesAt({ ready: 1, inFlight: 0, consumers: 0 });
    expect((await take(await native.consume(name), 1))[0].toJSON()).toMatchObject({ body: "b", redelivered: true });
  });

  test("a link checker destroys nothing, however often it comes", async () => {
    const { name, native, path, settlesAt } = await queueWith(broker, ["a"]);
    expect((await ask("GET", `${path}/events?ack=auto`, undefined, { accept: "*/*" })).status).toBe(406);
    expect((await ask("GET", `${path}/receive`)).status).toBe(405);
    for (const _ of numbers(12)) {
      const stream = await listen(`${path}/events`);
      await stream.next();
      stream.response.destroy();
    }
    await settlesAt({ ready: 1, delayed: 0 });
    expect(bodiesOf(await take(await native.consume(name), 1))).toEqual(["a"]);
  });

  test("a topic's stream needs no acks, and a body's lines stay in one event", async () => {
    const topic = freshName();
    const stream = await listen(`/v1/topics/${topic}.*/events?prefetch=1`);
    for (const n of numbers(3))
      await post(`/v1/topics/${topic}.a/messages`, `{\r\n\n"n":${n}}`, { "content-type": "application/json" });
    for (const n of numbers(3)) expect((await stream.next()).body).toEqual({ n });
  });

  test("a reader that stalls leaves the rest in the queue, and then gets all in order", async () => {
    const bodies = numbers(400).map((n) => String(n).padEnd(100_000));
    const { name, native, path, settlesAt } = await queueWith(broker, bodies);
    const stream = await listen(`${path}/events?ack=auto&prefetch=5`, { accept: "text/event-stream" });
    let before: number;
    await expect
      .poll(
        async () => {
          const [earlier, { ready }] = [before, await native.show(name)];
          before = ready;
          return ready === earlier && ready < 400;
        },
        { interval: 200, timeout: 30_000 },
      )
      .toBe(true);
    expect(before).toBeGreaterThan(100);
    for (const n of numbers(400)) expect(Number((await stream.next()).body)).toBe(n);
    await settlesAt({ ready: 0, inFlight: 0 });
  });

  test("a quiet stream gets comments, and one whose queue is deleted says so", async () => {
    const name = freshName();
    const response = await openHttp(broker.http, `/v1/queues/${name}/events`);
    let heard = "";
    for await (const chunk of response) {
      heard += chunk;
      if (heard.endsWith(": keep-alive\n\n"))
        await post("/api/delete", JSON.stringify({ address: name }), { "content-type": "application/json" });
    }
    expect(heard).toMatch(/: keep-alive\n\nevent: failure\ndata: \{"code":"NOT_FOUND"/);
  });
});

test("the OpenAPI description is valid, and each of its operations answers as it says", async () => {
  const { body: api } = await ask("GET", "/v1/openapi.json");
  expect(await new Validator().validate(structuredClone(api))).toEqual({ valid: true });
  const ajv = new Ajv2020({ strict: false }).addSchema({ components: api.components }, "api");
  const faultsOf = ({ schema }, value: unknown) =>
    ajv.validate({ $ref: `api${schema.$ref}` }, value) ? [] : ajv.errors;
  const { name, native, path } = await queueWith(broker, ["a"]);
  const token = (await post(`${path}/receive`)).headers["relais-token"];
  const examples = {
    Batch: { messages: [{ body: 1, priority: 2 }] },
    Tokens: { tokens: [token] },
    Subscription: { topic: name },
  };
  await ask("PUT", `/v1/subscriptions/${name}`, JSON.stringify(examples.Subscription));
  for (const [template, item] of Object.entries(api.paths)) {
    const target = template.replace("{name}", name).replace("{token}", String(token));
    expect((await ask("PATCH", target)).headers.allow).toBe(Object.keys(item).join(", ").toUpperCase());
    for (const [method, { requestBody, responses, parameters }] of Object.entries(item)) {
      for (const address of [name, `topic:${name}`])
        await native.send(address, "a", { ...awkwardHeaders, dedupId: undefined, ttlMs: 600_000 });
      const taken = requestBody?.content["application/json"];
      const example = examples[taken?.schema.$ref.split("/").at(-1)];
      if (taken) expect(faultsOf(taken, example)).toEqual([]);
      const defaults = parameters
        .filter((each) => each.in === "query" && each.schema.default)
        .map((each) => `${each.name}=${each.schema.default}`);
      const refusal = await ask(method, `${target}?unknown=1`);
      expect([
        refusal.status,
        faultsOf(api.components.responses.Failure.content["application/json"], refusal.body),
      ]).toEqual([400, []]);
      if (method === "get") {
        const stream = await listen(`${target}?${defaults.join("&")}`);
        await native.send(`topic:${name}`, "a");
        expect(faultsOf({ schema: { $ref: "#/components/schemas/Message" } }, await stream.next())).toEqual([]);
        stream.response.destroy();
        continue;
      }
      if (method === "delete")
        await expect.poll(async () => (await native.show(`subscription:${name}`)).consumers).toBe(0);
      const { status, headers, body } = await ask(method, `${target}?${defaults.join("&")}`, JSON.stringify(example));
      expect(String(status), `${method} ${template}`).toBe(Object.keys(responses)[0]);
      const { content = {}, headers: described = {} } = responses[status];
      if (content["application/json"]) expect(faultsOf(content["application/json"], body)).toEqual([]);
      expect(Object.keys(headers).filter((header) => header.startsWith("relais-") && !described[header])).toEqual([]);
      const tokens = body.messages?.map((each) => each.token) ?? (headers.link ? [headers["relais-token"]] : []);
      await post("/v1/ack", JSON.stringify({ tokens }));
    }
  }
});
