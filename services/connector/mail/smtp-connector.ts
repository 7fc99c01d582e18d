import type { QueuedMessage } from "../../../client/message.js";
import type { SmtpSettings } from "../../../lib/connectors/mail-settings.js";
import { Courier, type Position } from "../courier.js";
import { Fault, Setback } from "../failures.js";
import type { Run } from "../job.js";
import { Lines } from "../lines.js";
import { accessTo } from "../server-access.js";
import { compose } from "./compose.js";
import { type SmtpError, SmtpLine } from "./smtp-line.js";

/** About four days, as mail servers try. */
const retriesDefault = 100;
/** About twenty minutes, which outlasts greylisting. */
const retriesForAllMax = 5;

export const run: Run<SmtpSettings> = async (job) => {
  const { settings } = job;
  const { sender, recipients, concurrency = 1, rate } = settings;
  const retry = { retries: retriesDefault, ...settings.retry };
  const access = await accessTo(job, settings);
  const lines = new Lines(
    job,
    () => new SmtpLine(access),
    (line) => line.open(),
  );
  const deliver = async (message: QueuedMessage, position: Position): Promise<void> => {
    const mail = await compose(message, position, settings);
    const canWait = (message.origin.run.attempts ?? 0) < Math.min(retry.retries, retriesForAllMax);
    // A retry goes to all recipients, so none may have got the mail before.
    const vet = (refusals: SmtpError[]): void => {
      const deferral = refusals.find(({ responseCode = 0 }) => responseCode < 500);
      if (deferral !== undefined && canWait) throw judged(deferral);
    };
    const refusals = await lines.use((line) =>
      line.send(sender, recipients, mail, vet).catch((error) => Promise.reject(judged(error))),
    );
    if (refusals.length === 0) return;
    throw new Fault("Some recipients were refused. The others have got the mail.", {
      refused: refusals.map(({ recipient }) => recipient).join(", "),
      reply: refusals.map(({ response }) => response).join("\n"),
    });
  };
  await lines.use(async () => {});
  await Courier.run(job, { concurrency, rate, retry, deliver });
};

/** What is about the connection, the login or the sender would hit every message, and so is blamed on none. */
function judged(error: SmtpError): Error {
  const { code, command, message, response: reply = "", responseCode: status } = error;
  if (status === undefined) return code === "EMESSAGE" ? new Fault(message) : error;
  const isAboutSize = status === 452 || status === 552;
  const isAboutAccess = status === 530 || (command === "RCPT TO" && /^\d+[ -]5\.7\./.test(reply));
  const isAboutMail = command === "DATA" || command === "RCPT TO" || (command === "MAIL FROM" && isAboutSize);
  if (status === 421 || isAboutAccess || !isAboutMail) return error;
  const notes = { status, reply };
  return status < 500 ? new Setback("error", message, { notes }) : new Fault(message, notes);
}
