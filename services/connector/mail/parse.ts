import { type AddressObject, type Attachment, type StructuredHeader, simpleParser } from "mailparser";
import { describe } from "../../../lib/errors/relais-error.js";
import { Fault } from "../failures.js";
import type { Mail, Person } from "./mail.js";

const asItIs = { skipHtmlToText: true, skipTextToHtml: true, skipTextLinks: true, keepCidLinks: true };

export async function parseMail(source: Buffer): Promise<Mail> {
  const mail = await simpleParser(source, asItIs).catch((error) => {
    throw new Fault(`The mail cannot be parsed: ${describe(error)}`);
  });
  if (!mail.text && !mail.html && mail.attachments.length === 0 && isMultipart(mail.headers.get("content-type")))
    throw new Fault("The mail cannot be parsed: none of its parts has any content.");
  return {
    sender: people(mail.from)[0],
    recipients: people(mail.to),
    cc: people(mail.cc),
    replyTo: people(mail.replyTo),
    date: mail.date?.toJSON() ?? undefined,
    messageId: mail.messageId,
    inReplyTo: mail.inReplyTo,
    subject: mail.subject,
    text: mail.text || undefined,
    html: mail.html || undefined,
    attachments: mail.attachments.map((attachment) => ({
      filename: attachment.filename,
      contentType: typeOf(attachment),
      contentId: attachment.cid,
      content: attachment.content.toString("base64"),
    })),
  };
}

function isMultipart(header: unknown): boolean {
  return /^multipart\//i.test((header as StructuredHeader | undefined)?.value ?? "");
}

/** An attachment keeps its bytes, so it needs its character set. */
function typeOf({ contentType, headers }: Attachment): string {
  const charset = (headers.get("content-type") as StructuredHeader | undefined)?.params?.charset;
  return `${contentType || "application/octet-stream"}${charset ? `; charset=${charset}` : ""}`;
}

function people(headers: AddressObject | AddressObject[] = []): Person[] {
  return [headers]
    .flat()
    .flatMap(({ value }) => value)
    .flatMap((entry) => entry.group ?? entry)
    .map(({ name, address = "" }) => ({ name, address }));
}
