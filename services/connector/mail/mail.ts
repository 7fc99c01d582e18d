import { z } from "zod";

/** A message of this type has a `Mail` as its JSON body. */
export const mailType = "relais.mail";

const attachment = z.object({
  filename: z.string().optional(),
  contentType: z.string().optional(),
  contentId: z.string().optional(),
  content: z.string().refine((text) => Buffer.from(text, "base64").toString("base64") === text, "it must be Base64"),
});

/** What goes out. All else is dropped, since it could address the mail. */
export const mailContent = z.object({
  subject: z.string().optional(),
  text: z.string().optional(),
  html: z.string().optional(),
  // Counted first, so that a huge list is refused quickly.
  attachments: z.array(z.unknown()).max(1000).pipe(z.array(attachment)).optional(),
});

export type MailContent = z.infer<typeof mailContent>;

export interface Person {
  name: string;
  address: string;
}

export interface Mail extends MailContent {
  sender: Person | undefined;
  recipients: Person[];
  cc: Person[];
  replyTo: Person[];
  date: string | undefined;
  messageId: string | undefined;
  inReplyTo: string | undefined;
}
