import { z } from "zod";
import { checkSecurity, maxSize, oneOf, serverShape } from "./server-settings.js";
import { connectorSchema, line, paceShape, retrySettings, waitTime } from "./settings.js";

const mailAddress = line.regex(
  /^[^\s<>()[\],;:"\\@]+@[^\s<>()[\],;:"\\@]+$/,
  "it must be an address such as a@b.example",
);
/** Every server must take this many for one mail. */
const recipients = "it must be a list of 1 to 100 addresses";

export const smtpSchema = connectorSchema(
  {
    ...serverShape("smtp"),
    ...paceShape,
    to: z.never("smtp only sends; a mail's addresses are its recipients"),
    sender: mailAddress,
    senderName: line,
    recipients: z.array(mailAddress, recipients).min(1, recipients).max(100, recipients),
    subject: line,
    retry: retrySettings,
  },
  "from",
  "url",
  "sender",
  "recipients",
).superRefine(checkSecurity);

export const imapSchema = connectorSchema(
  {
    ...serverShape("imap"),
    from: z.never("imap only brings mail in"),
    mailbox: line,
    afterwards: oneOf("mark", "move", "delete"),
    keyword: line.regex(/^[\w$-]+$/, 'it may have letters, digits, "_", "-" and "$"'),
    moveTo: line,
    poll: waitTime,
    maxSize,
  },
  "to",
  "url",
  "user",
  "password",
)
  .superRefine(checkSecurity)
  .refine(
    ({ afterwards, moveTo }) => (afterwards === "move") === (moveTo !== undefined),
    "it needs both afterwards: move and moveTo, or neither",
  )
  .refine(
    ({ mailbox = "INBOX", moveTo }) => mailbox.toUpperCase() !== moveTo?.toUpperCase(),
    "moveTo must be another mailbox",
  );

export type SmtpSettings = z.infer<typeof smtpSchema>;
export type ImapSettings = z.infer<typeof imapSchema>;
