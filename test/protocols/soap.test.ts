import fc from "fast-check";
import { SaxesParser } from "saxes";
import { expect, test } from "vitest";
import { freshName, take, useBroker } from "../support/broker.js";
import { askHttp, awkwardBodies, awkwardHeaders, essenceOf, queueWith } from "../support/http.js";
import { basic, guardedBroker } from "../support/logins.js";

const broker = useBroker();
const envelope = (content: string, header = "") =>
  `<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/">${header}<s:Body>${content}</s:Body></s:Envelope>`;
const request = (operation: string, content: string) =>
  envelope(`<${operation} xmlns="urn:relais:v1">${content}</${operation}>`);
const sending = (name: string, content: string) =>
  request("Send", `<address>${name}</address><message>${content}</message>`);
const field = (xml: string, name: string) => new RegExp(`<${name}>(.*?)</${name}>`, "s").exec(xml)?.[1];

/** Every answer must be well-formed. */
async function post(xml: string | Buffer, headers = {}, { http } = broker) {
  const { status, body } = await askHttp(
    http,
    "/soap",
    { method: "POST", headers: { "content-type": "text/xml", ...headers } },
    xml,
  );
  new SaxesParser({ xmlns: true }).write(body).close();
  return { status, body, code: field(body, "code"), fault: field(body, "faultcode") };
}

test.each(Object.entries(awkwardBodies))("%s arrives intact when it is sent on as it came", async (_, body) => {
  const { name, native } = await queueWith(broker);
  for (const headers of [awkwardHeaders, { type: "%\0", properties: { "\x01": "\uFFFE %41", n: -0.5 } }]) {
    const [direct, copy] = [freshName(), freshName()];
    for (const address of [name, direct]) await native.send(address, body, headers);
    const message = field((await post(request("Receive", `<address>${name}</address>`))).body, "message");
    expect((await post(sending(copy, message))).body).toContain("<stored>1</stored>");
    const [expected, got] = await Promise.all(
      [direct, copy].map(async (each) => essenceOf((await take(await native.consume(each), 1))[0])),
    );
    expect(got).toEqual({
      ...expected,
      id: decodeURIComponent(field(message, "id")),
      timestampMs: Number(field(message, "timestampMs")),
    });
  }
});

test("text is read as XML defines it", async () => {
  const { name, native } = await queueWith(broker);
  const text = ' <![CDATA[<?xml version="1.0"?><a/>]]> <!-- c --> <![CDATA[ ]]>\r\n&#13;&lt;&#x1F600;';
  const nil = '<type xmlns:i="http://www.w3.org/2001/XMLSchema-instance" i:nil="true"/>';
  await post(
    `\uFEFF${sending(name, `\n <text id="__proto__">${text}</text>\n <priority> 7 </priority><persistent>0</persistent>${nil}`)}`,
  );
  const [message] = await take(await native.consume(name), 1);
  expect([message.body, message.priority, message.persistent, message.type]).toEqual([
    ' <?xml version="1.0"?><a/>   \n\r<😀',
    7,
    false,
    undefined,
  ]);
  expect(Object.keys(Object.prototype)).toEqual([]);
});

test("Nack gives back or rejects, and Ack removes", async () => {
  const { name, settlesAt } = await queueWith(broker, ["a"]);
  const tokenFrom = async (address: string) =>
    `<token>${field((await post(request("Receive", `<address>${address}</address><waitMs>30000</waitMs>`))).body, "token")}</token>`;
  await post(request("Nack", await tokenFrom(name)));
  await post(request("Nack", `${await tokenFrom(name)}<reject>true</reject>`));
  expect((await post(request("Ack", await tokenFrom(`${name}.dlq`)))).status).toBe(200);
  for (const address of [name, `${name}.dlq`]) await settlesAt({ ready: 0, inFlight: 0 }, address);
});

const inHeader = (content: string) => envelope("", `<s:Header>${content}</s:Header>`);
test.each([
  ["a DOCTYPE", `<!DOCTYPE a [<!ENTITY e "x">]>${sending("bad", "<text>&e;</text>")}`, /DOCTYPE/],
  ["an entity of HTML", sending("bad", "<text>&nbsp;</text>"), /entity/],
  ["a control character", sending("bad", "<text>&#1;</text>"), /well-formed/],
  ["a cut envelope", sending("bad", "").slice(0, -5), /well-formed/],
  ["nothing", "", /well-formed/],
  ["another encoding", `<?xml version="1.0" encoding="latin1"?>${sending("bad", "")}`, /UTF-8/],
  ["bytes that are not UTF-8", Buffer.from(sending("bad", "<text>ü</text>"), "latin1"), /UTF-8/],
  ["deep nesting", inHeader("<a>".repeat(100_000)), /nest/],
  ["too many elements", inHeader("<a/>".repeat(100_001)), /at most 100000/],
  ["too many references", sending("bad", `<text>${"&lt;".repeat(1_000_001)}</text>`), /as bytes/],
  ["too many bytes", " ".repeat(33 << 20), /MESSAGE_TOO_LARGE/],
  ["markup for text", sending("bad", "<text><a/></text>"), /must be escaped/],
  ["an unknown element", sending("bad", "<constructor/>"), /no element/],
  ["an element twice", sending("bad", "<text/><text/>"), /twice/],
  ["a missing element", request("Send", "<message/>"), /lacks the element address/],
  ["no namespace", envelope("<Send/>"), /namespace/],
  ["an unknown operation", request("Failure", ""), /one of Send/],
  ["a bad number", sending("bad", "<priority>1x</priority>"), /whole number/],
  ["a bad boolean", sending("bad", "<persistent>yes</persistent>"), /true or false/],
  ["bad Base64", sending("bad", "<bytes>a!</bytes>"), /Base64/],
  ["a bad selector", request("Receive", "<address>bad</address><selector>&lt;</selector>"), /INVALID_SELECTOR/],
  ["another version", '<Envelope xmlns="http://www.w3.org/2003/05/soap-envelope"/>', /soap:VersionMismatch/],
  ["a header that it must understand", inHeader('<a s:mustUnderstand="1"/>'), /soap:MustUnderstand/],
])("%s gets a fault with its cause", async (_, xml, cause) => {
  const { status, body, fault } = await post(xml);
  expect([status, body, field(body, "outcome")]).toEqual([500, expect.stringMatching(cause), "refused"]);
  expect(fault).not.toBe("soap:Server");
});

test("a damaged request gets an answer or a client's fault", async () => {
  const xml = sending(
    "fuzz",
    "<kind>map</kind><text>{}</text><ttlMs>1</ttlMs><property><name>a</name><type>int</type><value>1</value></property>",
  );
  const pieces = xml.split(/(?=<)|(?<=>)/);
  const check = fc.asyncProperty(
    fc.nat(pieces.length),
    fc.nat(3),
    fc.constantFrom("", " ", "x", "<message/>", "<bytes/>", "<property/>", "<escaped/>", ...pieces),
    async (at, count, piece) => {
      expect((await post(pieces.toSpliced(at, count, piece).join(""))).fault ?? "soap:Client").toBe("soap:Client");
    },
  );
  await fc.assert(check, { seed: 7, numRuns: 500 });
});

test("each operation needs a login and its right, and the WSDL does not", async () => {
  const { broker } = await guardedBroker({ other: { rights: { send: ["queue:own"], consume: ["queue:own"] } } });
  const as = (user: string, xml: string) => post(xml, { authorization: basic(user) }, broker);
  const [send, receive] = [sending("secret", ""), request("Receive", "<address>secret</address>")];
  await as("admin", send);
  const token = `<token>${field((await as("admin", receive)).body, "token")}</token>`;
  for (const xml of [send, receive, request("Ack", token), request("Nack", token)]) {
    expect(await post(xml, {}, broker)).toMatchObject({ status: 401, code: "UNAUTHENTICATED" });
    expect(await as("other", xml)).toMatchObject({ status: 500, code: "PERMISSION_DENIED", fault: "soap:Client" });
  }
  expect((await askHttp(broker.http, "/soap?WSDL")).status).toBe(200);
});

test("the WSDL names the address that it was asked for at, and nothing else of the request", async () => {
  const wsdl = (headers: object) => askHttp(broker.http, "/soap?wsdl", { headers: { ...headers } });
  expect((await wsdl({})).body).toContain(`location="http://${broker.http}/soap"`);
  expect((await wsdl({ host: "localhost", "x-forwarded-proto": "https" })).body).toContain(
    'location="https://localhost/soap"',
  );
  for (const host of ['127.0.0.1"><x y="', "[localhost"]) {
    const { status, body } = await wsdl({ host });
    expect([status >= 400, JSON.stringify(body).includes(host)]).toEqual([true, false]);
  }
});
