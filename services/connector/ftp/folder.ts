import { once } from "node:events";
import { isIP } from "node:net";
import { Readable, type Writable } from "node:stream";
import { TLSSocket } from "node:tls";
import { Client, type FileInfo, FTPError, parseList } from "basic-ftp";
import type { FolderSettings } from "../../../lib/connectors/ftp-settings.js";
import { quote } from "../../../lib/errors/relais-error.js";
import { MiB } from "../../../lib/message/limits.js";
import type { Job } from "../job.js";
import { type Line, Lines } from "../lines.js";
import { accessTo, type ServerAccess } from "../server-access.js";
import { toWire } from "./names.js";

export interface Version {
  readonly size: number;
  readonly modifiedMs: number;
}

/** Whether the server has refused one file, and not the session. */
export function isRefusal(error: unknown): error is FTPError {
  return error instanceof FTPError && [450, 451, 550, 551, 553].includes(error.code);
}

export function unlessRefused(error: unknown): undefined {
  if (!isRefusal(error)) throw error;
}

/** The library judges a listing by its last line, which a line break in a file's name can spoil. */
function parseEachLine(listing: string): FileInfo[] {
  const lines = listing.split(/\r?\n/).filter((line) => !/^(total \d+)?$/.test(line));
  const entries = lines.map((line) => {
    try {
      return parseList(line);
    } catch {
      return undefined;
    }
  });
  if (lines.length > 0 && entries[0] === undefined) throw new Error("The server lists files in an unknown format.");
  return entries.flatMap((found) => found ?? []);
}

export async function linesTo(job: Job, settings: FolderSettings): Promise<Lines<Folder>> {
  const access = await accessTo(job, settings);
  return new Lines(
    job,
    () => new Folder(access),
    (folder) => folder.open(settings.folder),
  );
}

/** A connection that stays in one folder. Names are as on the wire, and "./" keeps a server from reading more into them. */
export class Folder implements Line {
  private readonly client: Client;

  constructor(private readonly access: ServerAccess) {
    this.client = new Client(access.timeoutMs, { allowSeparateTransferHost: false, maxListingBytes: 32 * MiB });
    this.client.ftp.encoding = "latin1";
    this.client.parseList = parseEachLine;
  }

  get closed(): boolean {
    return this.client.closed;
  }

  close(): void {
    this.client.close();
  }

  async open(path: string | undefined): Promise<void> {
    const { host, port, security, tls, user = "anonymous", password = "guest" } = this.access;
    await this.client.access({
      ...{ host, port, user: toWire(user), password: toWire(password) },
      secure: security === "implicit" ? security : security === "upgrade",
      secureOptions: { ...(isIP(host) === 0 && { servername: host }), ...tls },
    });
    // The library passes over a refusal of this.
    if (security !== "none") await this.client.send("PROT P");
    if (path !== undefined) await this.client.cd(toWire(path));
  }

  /** Makes the folder if it is missing, and checks that it is another. */
  async prepare(path: string): Promise<void> {
    const home = await this.location();
    await this.client.sendIgnoringError(`MKD ${path}`);
    await this.client.cd(path).catch((error) => {
      throw new Error(`The folder ${quote(path)} cannot be made or entered: ${error.message}`);
    });
    if ((await this.location()) === home) throw new Error("moveTo must be another folder.");
    await this.client.cd(home);
  }

  /** Without folders and links. */
  async names(): Promise<string[]> {
    return (await this.client.list()).filter(({ isFile }) => isFile).map(({ name }) => name);
  }

  /** Undefined if there is no such file. */
  sizeOf(name: string, folder = "."): Promise<number | undefined> {
    return this.client.size(`${folder}/${name}`).catch(unlessRefused);
  }

  async versionOf(name: string): Promise<Version | undefined> {
    const size = await this.sizeOf(name);
    const modified = size === undefined ? undefined : await this.client.lastMod(`./${name}`).catch(unlessRefused);
    return modified && { size: size as number, modifiedMs: modified.getTime() };
  }

  async read(name: string, into: Writable): Promise<void> {
    await this.client.downloadTo(into, `./${name}`);
  }

  async write(name: string, from: Readable): Promise<void> {
    const content = Readable.from(this.endingAfterHandshake(from), { objectMode: false });
    from.once("error", (error) => content.destroy(error));
    await this.client.uploadFrom(
      content.on("error", () => {}),
      `./${name}`,
    );
  }

  /** Gives a refusal of the new name, and throws any other. */
  async rename(name: string, to: string, folder = "."): Promise<FTPError | undefined> {
    await this.client.send(`RNFR ./${name}`);
    return this.client.send(`RNTO ${folder}/${to}`).then(
      () => undefined,
      (error) => (isRefusal(error) ? error : Promise.reject(error)),
    );
  }

  async remove(name: string): Promise<void> {
    await this.client.remove(`./${name}`);
  }

  /** The library takes a resumed TLS session for a finished handshake. An empty file would end it, and be refused. */
  private async *endingAfterHandshake(from: Readable): AsyncGenerator<Buffer> {
    yield* from;
    const socket = this.client.ftp.dataSocket;
    if (socket instanceof TLSSocket && !socket.authorized && !socket.authorizationError)
      await once(socket, "secureConnect");
  }

  private async location(): Promise<string> {
    return (await this.client.pwd()).replaceAll('""', '"');
  }
}
