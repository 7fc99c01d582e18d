import fc from "fast-check";
import { expect, test } from "vitest";
import { defineConnector } from "../../lib/connectors/definition.js";
import { compose } from "../../services/connector/mail/compose.js";
import { parseMail } from "../../services/connector/mail/parse.js";
import { accessTo } from "../../services/connector/server-access.js";

const smtp = {
  type: "smtp",
  from: "q",
  url: "smtp://mail.example",
  sender: "a@a.example",
  recipients: ["b@b.example"],
};
const imap = { type: "imap", to: "q", url: "imaps://mail.example", user: "a", password: { env: "P" } };

function mailOf(body: unknown, more = {}, sequence = 1) {
  const content = { body: { $case: "json", value: JSON.stringify(body) } };
  return compose(
    { id: "ID:1", timestampMs: 1, type: "relais.mail", content, ...more } as never,
    { origin: { queue: { shard: 0, id: 1 } }, sequence } as never,
    smtp,
  );
}

test("a mail in old character sets comes in, and can go out again", async () => {
  const source = `Subject: =?iso-2022-jp?B?GyRCQEE1YT1xGyhC?=\nContent-Type: multipart/mixed; boundary=b\n
--b\nContent-Type: multipart/alternative; boundary=c\n
--c\nContent-Type: text/plain; charset=windows-1252\n\n\x80 caf\xe9
--c\nContent-Type: text/html; charset=koi8-r\n\n<p>\xc4\xc1</p>\n--c--
--b\nContent-Type: text/csv; charset=iso-8859-1\nContent-Disposition: attachment; filename*=iso-8859-1''%E9.csv\n\n\xe9
--b\nContent-Type: image/png; name=a.png\nContent-ID: <logo@a>\nContent-Transfer-Encoding: base64\n\nAAEC\n--b--\n`;
  const mail = await parseMail(Buffer.from(source, "latin1"));
  const content = { subject: "請求書", text: "€ café", html: "<p>да</p>" };
  const attachments = [
    { filename: "é.csv", contentType: "text/csv; charset=iso-8859-1", content: "6Q==" },
    { filename: "a.png", contentType: "image/png", contentId: "logo@a", content: "AAEC" },
  ];
  expect(mail).toMatchObject({ ...content, attachments });
  const again = await parseMail(await mailOf(mail));
  expect(again).toMatchObject(content);
  expect(again.attachments?.reverse()).toEqual(attachments);
});

test("no text of a message becomes a header", async () => {
  const text = fc.string({
    unit: fc.constantFrom("\r", "\n", "\r\n", "\0", "é", '"', ";", "a/b", "\u2028", "Bcc: x@x"),
  });
  await fc.assert(
    fc.asyncProperty(text, text, text, text, async (subject, filename, contentType, contentId) => {
      const mail = await mailOf({ subject, attachments: [{ filename, contentType, contentId, content: "AAEC" }] });
      expect(String(mail)).not.toMatch(/^Bcc/im);
      expect((await parseMail(mail)).attachments).toMatchObject([{ content: "AAEC" }]);
    }),
  );
});

test("messages without ids get different Message-IDs", async () => {
  const idAt = async (sequence) => (await parseMail(await mailOf({}, { id: "" }, sequence))).messageId;
  expect(await idAt(1)).toBe(await idAt(1));
  expect(await idAt(1)).not.toBe(await idAt(2));
});

test.each([
  [{ url: "smtp://mail.example" }, "upgrade", 587],
  [{ url: "ftp://127.0.0.1.example" }, "upgrade", 21],
  [{ url: "imap://mail.example", plaintext: true }, "none", 143],
  [{ url: "imap://[::1]:1" }, "none", 1],
  [{ url: "ftps://localhost" }, "implicit", 990],
])("TLS is required beyond loopback: %j", async (settings, security, port) => {
  const job = { tls: async () => ({}), secret: async () => undefined };
  expect(await accessTo(job, settings)).toMatchObject({ security, port });
});

test.each([
  [{ ...smtp, recipients: ["a@a, b@b"] }, /must be an address/],
  [{ ...smtp, to: "b@b.example" }, /its recipients/],
  [{ ...imap, plaintext: true }, /both TLS and plaintext/],
  [{ ...imap, afterwards: "move" }, /moveTo/],
  [{ ...imap, afterwards: "move", moveTo: "inbox" }, /another mailbox/],
])("bad settings are refused: %j", (config, cause) => {
  expect(() => defineConnector("c", { section: "connectors", config })).toThrow(cause);
});
