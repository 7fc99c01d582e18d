import { Readable } from "node:stream";
import SMTPConnection from "nodemailer/lib/smtp-connection";
import type { Line } from "../lines.js";
import type { ServerAccess } from "../server-access.js";

export interface SmtpError extends Error {
  code?: string | undefined;
  command?: string | undefined;
  response?: string | undefined;
  responseCode?: number | undefined;
  recipient?: string | undefined;
}

/** One connection to a mail server. */
export class SmtpLine implements Line {
  closed = false;
  private readonly connection: SMTPConnection;
  private onBroken = (_: Error): void => {};

  constructor(private readonly access: ServerAccess) {
    const { host, port, security, tls, timeoutMs } = access;
    this.connection = new SMTPConnection({
      ...{ host, port, tls, servername: tls.servername, allowInternalNetworkInterfaces: true },
      ...{ secure: security === "implicit", requireTLS: security === "upgrade", ignoreTLS: security === "none" },
      ...{ connectionTimeout: timeoutMs, greetingTimeout: timeoutMs, socketTimeout: timeoutMs, socketCloseTimeout: 0 },
    });
    const end = (error: Error = new Error("The mail server has closed the connection.")): void => {
      this.closed = true;
      this.onBroken(error);
    };
    this.connection.on("error", end).on("end", end);
  }

  async open(): Promise<void> {
    const { user, password: pass } = this.access;
    await this.call((done) => this.connection.connect(done));
    if (user !== undefined) await this.call((done) => this.connection.login({ user, pass }, done));
  }

  /**
   * Gives the refusals of the recipients who did not get it. `vet` sees them before the mail is sent, and can
   * throw so that nobody gets it.
   */
  async send(from: string, to: string[], mail: Buffer, vet: (refusals: SmtpError[]) => void): Promise<SmtpError[]> {
    // The library notes refusals in the envelope, and reads the mail only once the server asks for it.
    const envelope = { from, to, size: mail.length, use8BitMime: true, rejectedErrors: [] as SmtpError[] };
    const content = Readable.from(
      (function* () {
        vet(envelope.rejectedErrors);
        yield mail;
      })(),
    );
    await this.call((done) => this.connection.send(envelope, content, done));
    return envelope.rejectedErrors;
  }

  close(): void {
    this.connection.close();
  }

  private call(start: (done: (error?: Error | null) => void) => void): Promise<void> {
    return new Promise((resolve, reject) => {
      this.onBroken = reject;
      start((error) => (error ? reject(error) : resolve()));
    });
  }
}
