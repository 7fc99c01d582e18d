import { randomUUID } from "node:crypto";
import { Readable } from "node:stream";
import { FTPError } from "basic-ftp";
import type { QueuedMessage } from "../../../client/message.js";
import type { FtpSettings } from "../../../lib/connectors/ftp-settings.js";
import { quote } from "../../../lib/errors/relais-error.js";
import { bodyToBytes } from "../../../lib/message/text-body.js";
import { Courier, type Position } from "../courier.js";
import { Fault, Setback } from "../failures.js";
import { fingerprintOf } from "../fingerprint.js";
import type { Job } from "../job.js";
import { readJsonBody } from "../json-body.js";
import type { Lines } from "../lines.js";
import { type Folder, isRefusal, linesTo, unlessRefused } from "./folder.js";
import { isPortableName, taggedName, toWire } from "./names.js";
import { Gauge, measure, type Reference, reference, referenceType } from "./reference.js";

const retriesDefault = 10;
const endings: Record<string, string> = { text: "txt", bytes: "bin", none: "bin" };

export async function sendFiles(job: Job<FtpSettings>): Promise<void> {
  const { settings } = job;
  const [targets, sources] = [await linesTo(job, settings), settings.source && (await linesTo(job, settings.source))];
  const prefix = `.relais.${job.definition.name}.`;
  const deliver = async (message: QueuedMessage, position: Position): Promise<void> => {
    const body = bodyToBytes(message.content.body);
    const file = message.type === referenceType ? readJsonBody(referenceType, reference, body) : undefined;
    const [wish, size] = [message.properties.filename ?? file?.name, file?.size ?? body.length];
    const fallback = `message.${endings[message.bodyKind] ?? "json"}`;
    const isExact = settings.tag === false && wish !== undefined;
    if (isExact && !isPortableName(String(wish)))
      throw new Fault(`${quote(String(wish))} is not safe as a file's name.`);
    const name = toWire(
      isExact ? String(wish) : taggedName(String(wish ?? fallback), fingerprintOf(message, position, body)),
    );
    const present = await targets.use((target) => target.sizeOf(name));
    // Without a tag, even a file with the same content may be another message's.
    if (present !== undefined && isExact) throw nameTaken();
    if (present === size) return;
    if (present !== undefined) throw new Fault("Another file has its name.");
    // Each attempt has its own, so that an owner that was frozen cannot write into its successor's.
    const draft = `${prefix}${randomUUID()}.part`;
    const put = (write: (target: Folder) => Promise<void>): Promise<void> =>
      targets.use((target) => write(target).then(() => publish(target, draft, name, size, isExact), blameSize));
    try {
      if (file === undefined) return await put((target) => target.write(draft, Readable.from([body])));
      if (sources === undefined) throw new Fault("It refers to a file, but the connector has no source.");
      await verify(sources, file);
      await put((target) => sources.use((source) => copy(source, file, target, draft)));
    } catch (error) {
      if (error instanceof Fault || error instanceof Setback)
        await targets.use((target) => target.remove(draft).catch(unlessRefused));
      throw error;
    }
  };
  await targets.use(async (target) => {
    // A drop box may allow neither.
    for (const name of (await target.names().catch(unlessRefused)) ?? [])
      if (name.startsWith(prefix) && /^[\w.-]+\.part$/.test(name)) await target.remove(name).catch(unlessRefused);
  });
  const retry = { retries: retriesDefault, ...settings.retry };
  await Courier.run(job, { concurrency: settings.concurrency ?? 1, rate: settings.rate, retry, deliver });
}

/** A smaller file may still fit. Any other refusal of a draft would hit every message. */
function blameSize(error: unknown): never {
  if (!(error instanceof FTPError && [452, 552].includes(error.code))) throw error;
  throw new Setback("error", `The server has no room for it: ${error.message}`, { notes: { status: error.code } });
}

function nameTaken(): Setback {
  return new Setback("error", "A file of its name is still there.");
}

async function publish(target: Folder, draft: string, name: string, size: number, isExact: boolean): Promise<void> {
  const stored = await target.sizeOf(draft);
  if ((stored ?? size) !== size) throw new Setback("error", `The server has stored ${stored} of ${size} bytes.`);
  if (isExact && stored === undefined)
    throw new Fault("The server does not tell which files it has, so a name without a tag could overwrite one.");
  // A rename overwrites, and the upload has taken time.
  if (isExact && (await target.sizeOf(name)) !== undefined) throw nameTaken();
  const refusal = await target.rename(draft, name);
  if (refusal === undefined) return;
  const [cause, notes] = [`The server has refused its name: ${refusal.message}`, { status: refusal.code }];
  throw refusal.code < 500 ? new Setback("error", cause, { notes }) : new Fault(cause, notes);
}

/** Done before copying, so that not a byte of a file gets to the target for a sender who does not know its checksum. */
function verify(sources: Lines<Folder>, file: Reference): Promise<void> {
  return sources.use(async (source) => {
    const [gauge] = await measure(source, toWire(file.name)).catch((error) => {
      // The connector that has made the reference may not have moved the file there yet.
      throw isRefusal(error) ? new Setback("error", `The source does not give out ${quote(file.name)}.`) : error;
    });
    compare(gauge, file);
  });
}

async function copy(source: Folder, file: Reference, target: Folder, draft: string): Promise<void> {
  const gauge = new Gauge(file.size);
  await Promise.all([source.read(toWire(file.name), gauge), target.write(draft, gauge)]);
  compare(gauge, file);
}

function compare({ size, sha256 }: Gauge, file: Reference): void {
  if (size !== file.size || sha256 !== file.sha256)
    throw new Fault(`${quote(file.name)} does not have the size and checksum of the reference.`);
}
