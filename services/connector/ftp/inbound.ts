import { posix } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { FTPError } from "basic-ftp";
import type { Message } from "../../../gen/relais/v1/message.js";
import type { FtpSettings } from "../../../lib/connectors/ftp-settings.js";
import { quote } from "../../../lib/errors/relais-error.js";
import { bodyBytesMax } from "../../../lib/message/limits.js";
import { Fault } from "../failures.js";
import { fingerprint, headersFor } from "../fingerprint.js";
import { Intake } from "../intake.js";
import type { Job } from "../job.js";
import { type Folder, isRefusal, linesTo, unlessRefused, type Version } from "./folder.js";
import { fromWire, isPlainName, isTemporaryName, taggedName, toWire } from "./names.js";
import { measure, referenceType } from "./reference.js";

const defaults = { pollMs: 10_000, settleMs: 5000, moveTo: "done" };
/** Time for the file to get to where its reference says. */
const referenceDelayMs = 1000n;

/** A file, for as long as it does not change. */
interface Sighting {
  readonly name: string;
  /** Undefined if the server does not tell. */
  readonly version: Version | undefined;
  readonly sinceMs: number;
  /** Once its message is stored: the name that it is moved to, unless it is deleted. */
  stored?: { keptAs: string | undefined };
  isReported?: boolean;
}

/** Brings a folder's complete files in. */
export class Collector {
  private readonly intake: Intake;
  private readonly moveTo: string;
  private readonly settleMs: number;
  private sightings = new Map<string, Sighting>();

  constructor(private readonly job: Job<FtpSettings>) {
    this.intake = new Intake(job);
    this.moveTo = job.settings.moveTo ?? defaults.moveTo;
    this.settleMs = job.settings.settle ?? defaults.settleMs;
  }

  async run(): Promise<void> {
    const { job } = this;
    const lines = await linesTo(job, job.settings);
    await lines.use((folder) => folder.prepare(toWire(this.moveTo)));
    job.connected();
    while (!job.stopping.aborted) {
      const settled = await lines.use((folder) => this.look(folder));
      let hindrance = "";
      for (const file of settled) {
        if (job.stopping.aborted) return;
        await lines
          .use((folder) => this.collect(folder, file))
          .catch((error) => {
            if (!isRefusal(error)) throw error;
            hindrance = `${quote(fromWire(file.name))} is stuck: ${error.message}`;
          });
      }
      job.hindrance = hindrance;
      const isSettling = Array.from(this.sightings.values()).some((file) => !settled.has(file));
      await job.sleep(Math.min(job.settings.poll ?? defaults.pollMs, isSettling ? this.settleMs : Infinity));
    }
  }

  /** Gives the files that have been still for long enough, oldest first. */
  private async look(folder: Folder): Promise<Set<Sighting>> {
    const { marker } = this.job.settings;
    const [names, before, settled] = [new Set(await folder.names()), this.sightings, [] as Sighting[]];
    this.sightings = new Map();
    for (const name of names) {
      if (isTemporaryName(name) || (marker !== undefined && !names.has(name + marker))) continue;
      const version = isPlainName(name) ? await folder.versionOf(name) : undefined;
      if (version !== undefined && !(await this.isWanted(folder, name, version))) continue;
      const [known, nowMs] = [before.get(name), performance.now()];
      const file = known && isDeepStrictEqual(known.version, version) ? known : { name, version, sinceMs: nowMs };
      this.sightings.set(name, file);
      if (nowMs - file.sinceMs >= this.settleMs) settled.push(file);
    }
    return new Set(settled.sort((one, other) => (one.version?.modifiedMs ?? 0) - (other.version?.modifiedMs ?? 0)));
  }

  private async isWanted(folder: Folder, name: string, version: Version): Promise<boolean> {
    const { marker } = this.job.settings;
    if (!this.intake.isSelected(this.headers("any", name, version))) return false;
    // An older marker was left behind by an earlier file.
    return marker === undefined || ((await folder.versionOf(name + marker))?.modifiedMs ?? -1) >= version.modifiedMs;
  }

  private async collect(folder: Folder, file: Sighting): Promise<void> {
    const { name, version } = file;
    const { marker } = this.job.settings;
    if (version === undefined) return this.report(file, "The server does not tell its size and time.");
    try {
      file.stored ??= await this.store(folder, name, version);
    } catch (error) {
      if (isRefusal(error) && error.code >= 500) return this.report(file, error.message);
      throw error;
    }
    if (file.stored === undefined || !isDeepStrictEqual(await folder.versionOf(name), version)) return;
    const { keptAs } = file.stored;
    const refusal = await (keptAs ? folder.rename(name, toWire(keptAs), toWire(this.moveTo)) : folder.remove(name));
    if (refusal) throw refusal;
    this.sightings.delete(name);
    if (marker !== undefined) await folder.remove(name + marker).catch(unlessRefused);
  }

  /** Undefined if the file has changed. */
  private async store(folder: Folder, name: string, version: Version): Promise<Sighting["stored"]> {
    const { url, folder: path = "", afterwards, maxSize = bodyBytesMax } = this.job.settings;
    const isLarge = version.size > maxSize;
    const [{ size, sha256 }, content] = await measure(folder, name, isLarge ? 0 : version.size);
    if (!isDeepStrictEqual(await folder.versionOf(name), version)) return undefined;
    if (size !== version.size) throw new FTPError({ code: 451, message: `${size} of ${version.size} bytes came.` });
    let print = this.fingerprint(name, version, sha256);
    const keptName = (): string => taggedName(fromWire(name), print);
    // If its twin has been moved, this is a new file with the same time and content.
    while ((await folder.sizeOf(toWire(keptName()), toWire(this.moveTo))) !== undefined) print = fingerprint([print]);
    const headers = this.headers(print, name, version, sha256);
    const keptIn = posix.isAbsolute(this.moveTo) ? this.moveTo : posix.join(path, this.moveTo);
    const value = JSON.stringify({ url, folder: keptIn, name: keptName(), size, sha256 });
    await this.intake.store(
      isLarge
        ? { ...headers, type: referenceType, delayMs: referenceDelayMs, body: { $case: "json", value } }
        : { ...headers, body: { $case: "bytes", value: content } },
    );
    return { keptAs: isLarge || afterwards !== "delete" ? keptName() : undefined };
  }

  private async report(file: Sighting, cause: string): Promise<void> {
    const { name, version, isReported } = file;
    if (isReported) return;
    const fault = new Fault(`The file cannot be read, and stays where it is. ${cause}`);
    await this.intake.putAside(this.headers(this.fingerprint(name, version), name, version), fault);
    file.isReported = true;
  }

  private fingerprint(name: string, version: Version | undefined, sha256 = ""): string {
    const { definition, settings } = this.job;
    return fingerprint([definition.name, settings.url, settings.folder ?? "", name, version?.modifiedMs ?? 0, sha256]);
  }

  private headers(print: string, name: string, version: Version | undefined, sha256?: string): Message {
    const filename = fromWire(name.slice(0, 1024));
    return headersFor(print, this.job.clock.nowMs(), { filename, ...version, sha256 });
  }
}
