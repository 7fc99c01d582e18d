import { domainToASCII } from "node:url";
import MailComposer from "nodemailer/lib/mail-composer";
import type { QueuedMessage } from "../../../client/message.js";
import type { SmtpSettings } from "../../../lib/connectors/mail-settings.js";
import { describe } from "../../../lib/errors/relais-error.js";
import { bodyToBytes } from "../../../lib/message/text-body.js";
import type { Position } from "../courier.js";
import { Fault } from "../failures.js";
import { fingerprintOf } from "../fingerprint.js";
import { readJsonBody } from "../json-body.js";
import { type MailContent, mailContent, mailType } from "./mail.js";

/** A header's line may have 998 characters, and a word cannot be folded. */
const headerCharactersMax = 900;

/** Only the content is the message's. */
export async function compose(message: QueuedMessage, position: Position, settings: SmtpSettings): Promise<Buffer> {
  const body = bodyToBytes(message.content.body);
  const { subject, text, html, attachments = [] } = contentOf(message, body);
  const { sender, senderName = "", recipients } = settings;
  const composer = new MailComposer({
    from: { name: senderName, address: sender },
    to: recipients.map((address) => ({ name: "", address })),
    messageId: `<${fingerprintOf(message, position, body)}@${domainToASCII(sender.split("@")[1] as string)}>`,
    // Keeps absence notices from answering it.
    headers: { "Auto-Submitted": "auto-generated" },
    subject: oneLine(subject ?? settings.subject ?? ""),
    ...{ text, html, disableFileAccess: true, disableUrlAccess: true },
    attachments: attachments.map(({ filename, contentType = "", contentId, content }) => ({
      filename: filename && oneLine(filename),
      contentType: safeType(contentType),
      cid: contentId?.replace(/[^!-;=?-~]/g, "").slice(0, headerCharactersMax),
      content: Buffer.from(content, "base64"),
    })),
  });
  try {
    return await composer.compile().build();
  } catch (error) {
    throw new Fault(`No mail can be made of it: ${describe(error)}`);
  }
}

function contentOf(message: QueuedMessage, bytes: Uint8Array): MailContent {
  if (message.type === mailType) return readJsonBody(mailType, mailContent, bytes);
  const { contentType, properties } = message;
  const [subject, filename] = [properties.subject?.toString(), properties.filename?.toString()];
  const body = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
  if (message.bodyKind === "bytes" || filename !== undefined)
    return { subject, attachments: [{ filename, contentType, content: body.toString("base64") }] };
  return { subject, [/^text\/html\b/i.test(contentType ?? "") ? "html" : "text"]: body.toString() };
}

function oneLine(text: string): string {
  return text
    .slice(0, headerCharactersMax)
    .replace(/\p{Cc}+/gu, " ")
    .toWellFormed();
}

/** A multipart's content would be taken for parts with headers of their own. */
function safeType(contentType: string): string {
  const [, type] = /^(?!multipart\/)([\w.+-]{1,127}\/[\w.+-]{1,127})\s*(;|$)/i.exec(contentType) ?? [];
  const [, charset] = /;\s{0,9}charset="?([\w.-]{1,40})/i.exec(contentType) ?? [];
  return `${type ?? "application/octet-stream"}${charset ? `; charset=${charset}` : ""}`;
}
