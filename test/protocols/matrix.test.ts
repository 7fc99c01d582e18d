import rhea from "rhea";
import { describe, expect, test } from "vitest";
import { jms, StreamBody } from "../../client/index.js";
import { connectRhea, inboxOf, sendWith } from "../support/amqp.js";
import { connectTo, freshName, take, useBroker } from "../support/broker.js";
import { askHttp } from "../support/http.js";
import { connectStomp } from "../support/stomp.js";

const broker = useBroker();
const { types } = rhea;
const [text, bytes, long] = ["größe <&> 😀", Buffer.from([0, 255, 10]), 2n ** 62n + 1n];
const wrappedLong = () => types.wrap_long(Buffer.from(long.toString(16), "hex"));

const typed = ($case: string, value: unknown) => ({ $case, value });
const value = ($case: string, content: unknown) => ({ kind: typed($case, content) });

// One message, as each protocol's page says that it is written.
const bodies = {
  text: { stored: typed("text", text), native: text, amqp: text, spelt: text },
  bytes: {
    stored: typed("bytes", new Uint8Array(bytes)),
    native: new Uint8Array(bytes),
    amqp: rhea.message.data_section(bytes),
    spelt: bytes,
  },
  map: {
    stored: typed("map", { pairs: [{ key: value("string", "n"), value: value("int16", 3) }] }),
    native: new Map([["n", jms.short(3)]]),
    amqp: { n: types.wrap_short(3) },
    spelt: '{"n":{"$short":"3"}}',
  },
  stream: {
    stored: typed("stream", { values: [value("float", 0.5), value("string", "x")] }),
    native: new StreamBody([jms.float(0.5), "x"]),
    amqp: rhea.message.sequence_section([types.wrap_float(0.5), "x"]),
    spelt: '[{"$float":"0.5"},"x"]',
  },
};
const headers = { priority: 7, correlationId: "c: 1", replyTo: "topic:a.b", type: "t", contentType: "a/b", group: "g" };
const properties = { region: "Köln", big: long, tiny: jms.byte(-1), rush: true };
const spelt = [
  ["region", "string", "Köln"],
  ["big", "long", `${long}`],
  ["tiny", "byte", "-1"],
  ["rush", "boolean", "true"],
];
const inAmqp = {
  durable: true,
  priority: 7,
  correlation_id: "c: 1",
  reply_to: "topic:a.b",
  subject: "t",
  content_type: "a/b",
  group_id: "g",
};
const inStomp = {
  ...{
    priority: "7",
    "correlation-id": "c: 1",
    "reply-to": "/topic/a.b",
    type: "t",
    "content-type": "a/b",
    JMSXGroupID: "g",
  },
  ...Object.fromEntries(spelt.map(([name, , value]) => [name, value])),
  "relais-types": "big=long&tiny=byte&rush=boolean",
};
const inRest = {
  ...{ "relais-priority": "7", "relais-correlation-id": "c: 1", "relais-reply-to": "topic:a.b", "relais-type": "t" },
  ...{ "relais-content-type": "a/b", "relais-group": "g" },
  "relais-properties": `{"region":"K\\u00f6ln","big":{"$long":"${long}"},"tiny":{"$byte":"-1"},"rush":true}`,
};
const inSoap = (kind: string) => [
  `<kind>${kind}</kind>`,
  kind === "bytes"
    ? `<bytes>${bytes.toString("base64")}</bytes>`
    : `<text>${bodies[kind].spelt.replace("<&>", "&lt;&amp;&gt;")}</text>`,
  ...Object.entries(headers).map(([name, value]) => `<${name}>${value}</${name}>`),
  ...spelt.map(
    ([name, type, value]) => `<property><name>${name}</name><type>${type}</type><value>${value}</value></property>`,
  ),
];

const post = (path: string, own = {}, body?) => askHttp(broker.http, path, { method: "POST", headers: own }, body);
const callSoap = (operation: string, content: string) =>
  post(
    "/soap",
    {},
    `<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/"><s:Body><${operation} xmlns="urn:relais:v1">${content}</${operation}></s:Body></s:Envelope>`,
  );

const protocols = {
  gRPC: {
    send: async (name, kind) => (await connectTo(broker)).send(name, bodies[kind].native, { ...headers, properties }),
    async check(name, kind) {
      const [message] = await take(await (await connectTo(broker)).consume(name), 1);
      expect(message).toMatchObject({ ...headers, persistent: true, bodyKind: kind });
      expect({ ...message.typedProperties }).toEqual(properties);
      expect(message.content.body).toEqual(bodies[kind].stored);
    },
  },
  AMQP: {
    async send(name, kind) {
      const application_properties = { ...properties, big: wrappedLong(), tiny: types.wrap_byte(-1) };
      const message = { ...inAmqp, application_properties, body: bodies[kind].amqp };
      expect(await sendWith((await connectRhea(broker)).open_sender(name), message)).toBeUndefined();
    },
    async check(name, kind) {
      const connection = await connectRhea(broker);
      const chunks = [];
      connection.socket.on("data", (chunk) => chunks.push(chunk));
      const { message } = await inboxOf(connection.open_receiver(name))();
      expect(message).toMatchObject({ ...inAmqp, application_properties: { region: "Köln", tiny: -1, rush: true } });
      const expected = rhea.message.decode(rhea.message.encode({ body: bodies[kind].amqp }));
      expect(message.body).toEqual(expected.body);
      // rhea drops the types when it decodes, so their codes are looked for on the wire.
      const inBody = { map: ["610003"], stream: ["723f000000"] }[kind] ?? [];
      for (const value of [`81${long.toString(16)}`, "51ff", ...inBody])
        expect(Buffer.concat(chunks).toString("hex")).toContain(value);
    },
  },
  STOMP: {
    async send(name, kind) {
      const body = Buffer.from(bodies[kind].spelt);
      await (await connectStomp(broker)).ask(
        "SEND",
        { destination: name, "relais-body": kind, "content-length": body.length, ...inStomp },
        body,
      );
    },
    async check(name, kind) {
      const stomp = await connectStomp(broker);
      stomp.write("SUBSCRIBE", { id: 1, destination: name });
      const frame = await stomp.next();
      expect(frame.headers).toMatchObject({ ...inStomp, persistent: "true", "relais-body": kind });
      expect(frame.bytes).toEqual(Buffer.from(bodies[kind].spelt));
    },
  },
  REST: {
    async send(name, kind) {
      const { status } = await post(
        `/v1/queues/${name}/messages`,
        { ...inRest, "relais-kind": kind },
        bodies[kind].spelt,
      );
      expect(status).toBe(201);
    },
    async check(name, kind) {
      const answer = await post(`/v1/queues/${name}/receive`);
      expect(answer.headers).toMatchObject({ ...inRest, "relais-persistent": "true", "relais-kind": kind });
      expect(answer.bytes).toEqual(Buffer.from(bodies[kind].spelt));
    },
  },
  SOAP: {
    async send(name, kind) {
      const { body } = await callSoap("Send", `<address>${name}</address><message>${inSoap(kind).join("")}</message>`);
      expect(body).toContain("<stored>1</stored>");
    },
    async check(name, kind) {
      const { body } = await callSoap("Receive", `<address>${name}</address>`);
      for (const element of [...inSoap(kind), "<persistent>true</persistent>"])
        expect(body.replaceAll("&quot;", '"')).toContain(element);
    },
  },
};

describe.each(Object.keys(protocols))("a message that is sent over %s", (sender) => {
  test.each(Object.keys(protocols))("keeps its body, types and headers over %s", async (receiver) => {
    for (const kind of Object.keys(bodies)) {
      const name = freshName();
      await protocols[sender].send(name, kind);
      await protocols[receiver].check(name, kind);
    }
  });
});

test("a property that is a list is refused in plain words", async () => {
  const sender = (await connectRhea(broker)).open_sender(freshName());
  const { description } = await sendWith(sender, { body: "", application_properties: { sizes: [1, 2] } });
  expect(description).toContain("a property must be a single value, and not of the type list");
});
