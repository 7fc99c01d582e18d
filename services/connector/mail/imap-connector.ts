import type { Message } from "../../../gen/relais/v1/message.js";
import type { ImapSettings } from "../../../lib/connectors/mail-settings.js";
import { bodyBytesMax } from "../../../lib/message/limits.js";
import { Fault } from "../failures.js";
import { fingerprint, headersFor } from "../fingerprint.js";
import { Intake } from "../intake.js";
import type { Job, Run } from "../job.js";
import { mailType } from "./mail.js";
import { Mailbox } from "./mailbox.js";
import { parseMail } from "./parse.js";

const pollMsDefault = 30_000;
const propertyCharactersMax = 1000;

export const run: Run<ImapSettings> = async (job) => {
  let wake = (): void => {};
  const [mailbox, intake] = [await Mailbox.open(job, () => wake()), new Intake(job)];
  job.stopping.addEventListener("abort", () => wake());
  job.connected();
  while (!job.stopping.aborted) {
    // Made first, so that a mail that arrives during the round starts the next.
    const woken = new Promise<void>((resolve) => {
      wake = resolve;
    });
    for await (const uid of mailbox.news()) {
      if (job.stopping.aborted) return;
      await bringIn(job, mailbox, intake, uid);
    }
    const [withheld] = mailbox.withheld;
    job.hindrance = withheld === undefined ? "" : `The server does not give out the mail with the UID ${withheld}.`;
    const timer = job.clock.after(job.settings.poll ?? pollMsDefault, wake);
    await woken;
    timer.cancel();
  }
};

async function bringIn(job: Job<ImapSettings>, mailbox: Mailbox, intake: Intake, uid: number): Promise<void> {
  const { url, user, maxSize = bodyBytesMax } = job.settings;
  const fetched = await mailbox.fetch(uid, maxSize);
  if (fetched === undefined) return;
  const { size, source, isWhole } = fetched;
  const print = fingerprint([job.definition.name, url, user, mailbox.path, mailbox.uidValidity, uid]);
  const place = { mailbox: mailbox.path, uid, size };
  try {
    if (!isWhole) throw new Fault(`The mail is larger than ${maxSize} bytes. This is its beginning.`);
    const mail = await parseMail(source);
    const [subject, sender] = [mail.subject, mail.sender?.address].map((text) =>
      text?.slice(0, propertyCharactersMax).toWellFormed(),
    );
    const message: Message = {
      ...headersFor(print, job.clock.nowMs(), { ...place, subject, sender }),
      type: mailType,
      body: { $case: "json", value: JSON.stringify(mail) },
    };
    if (!intake.isSelected(message)) return;
    await intake.store(message);
  } catch (error) {
    if (!(error instanceof Fault)) throw error;
    const headers = headersFor(print, job.clock.nowMs(), place);
    await intake.putAside(
      { ...headers, contentType: "message/rfc822", body: { $case: "bytes", value: source } },
      error,
    );
    return mailbox.finish(uid, false);
  }
  await mailbox.finish(uid, true);
}
