import { isUtf8 } from "node:buffer";
import { quote, RelaisError } from "../errors/relais-error.js";
import { bodyBytesMax, checkSizes, headerBytesMax } from "../message/limits.js";

export type Version = "1.0" | "1.1" | "1.2";

export interface Frame {
  readonly command: string;
  /** Of a header that is repeated, the first counts. */
  readonly headers: Map<string, string>;
  readonly body: Buffer;
}

const [nul, lineFeed, carriageReturn] = [0, 10, 13];
const noBytes = Buffer.alloc(0);
const escapes: Record<string, string> = { "\\n": "\n", "\\r": "\r", "\\c": ":", "\\\\": "\\" };

export const malformed = (cause: string): RelaisError => new RelaisError("MALFORMED_FRAME", cause);

/** Cuts a stream into frames. Each byte is looked at once, however the stream is split. */
export class FrameReader {
  /** It decides how headers are escaped. The first frame is never escaped, as in 1.0. */
  version: Version = "1.0";
  bodyBytesMax = bodyBytesMax;
  private input: Buffer = noBytes;
  private at = 0;
  /** The start of the head or the body that is being read. It is copied, so that tiny chunks cannot pin large buffers. */
  private gathered: Buffer = noBytes;
  private gatheredBytes = 0;
  /** Of the head's last line so far, not counting carriage returns. */
  private lineBytes = 0;
  private head: (Omit<Frame, "body"> & { readonly bodyBytes: number | undefined }) | undefined;

  /** A bridge must read past a message that is too large, to put it aside. */
  constructor(private readonly oversizeBytes = 0) {}

  get isMidFrame(): boolean {
    return this.gatheredBytes > 0 || this.head !== undefined;
  }

  get unfinishedBytes(): number {
    return this.gatheredBytes;
  }

  push(bytes: Buffer): void {
    if (bytes.length === 0) return;
    this.input = this.at < this.input.length ? Buffer.concat([this.input.subarray(this.at), bytes]) : bytes;
    this.at = 0;
  }

  next(): Frame | undefined {
    this.head ??= this.readHead();
    const body = this.head && this.readBody(this.head.bodyBytes);
    if (this.head === undefined || body === undefined) {
      [this.input, this.at] = [noBytes, 0];
      return undefined;
    }
    const { command, headers } = this.head;
    this.head = undefined;
    return { command, headers, body };
  }

  private readHead(): FrameReader["head"] {
    const { input } = this;
    // Heartbeats.
    while (this.gatheredBytes === 0 && (input[this.at] === lineFeed || input[this.at] === carriageReturn)) this.at++;
    const limit = Math.min(input.length, this.at + headerBytesMax + this.oversizeBytes - this.gatheredBytes);
    let { at, lineBytes } = this;
    while (at < limit) {
      const byte = input[at++];
      if (byte === lineFeed && lineBytes === 0) return this.parseHead(this.takeTo(at));
      if (byte === nul) throw malformed("A frame ends before the empty line that must follow its headers.");
      lineBytes = byte === lineFeed ? 0 : lineBytes + Number(byte !== carriageReturn);
    }
    if (limit < input.length)
      throw new RelaisError(
        "MESSAGE_TOO_LARGE",
        `A frame's headers take more than ${headerBytesMax + this.oversizeBytes} bytes.`,
      );
    this.lineBytes = lineBytes;
    this.gather(limit);
    return undefined;
  }

  private parseHead(bytes: Buffer): FrameReader["head"] {
    this.lineBytes = 0;
    if (!isUtf8(bytes)) throw malformed("A frame's headers are not UTF-8.");
    const text = bytes.toString();
    const lines = text.split(text.includes("\r") ? /\r?\n/ : "\n");
    const isEscaped = this.version !== "1.0" && text.includes("\\");
    const headers = new Map<string, string>();
    for (let index = 1; index < lines.length - 2; index++) {
      const line = lines[index] as string;
      const colon = line.indexOf(":");
      if (colon < 1) throw malformed(`The header ${quote(line)} is not written as name:value.`);
      let [name, value] = [line.slice(0, colon), line.slice(colon + 1)];
      if (isEscaped) [name, value] = [unescaped(name), unescaped(value)];
      // The examples of 1.0 have a space after the colon, and later versions forbid trimming.
      else if (this.version === "1.0" && name !== "passcode") value = value.trim();
      if (!headers.has(name)) headers.set(name, value);
    }
    const length = headers.get("content-length");
    if (length !== undefined && !/^\d+$/.test(length))
      throw malformed(`The content-length ${quote(length)} is no number.`);
    const bodyBytes = length === undefined ? undefined : Number(length);
    this.checkBody(bodyBytes ?? 0);
    return { command: lines[0] as string, headers, bodyBytes };
  }

  private readBody(bodyBytes: number | undefined): Buffer | undefined {
    const { input, at, gatheredBytes } = this;
    const end = bodyBytes === undefined ? input.indexOf(nul, at) : at + bodyBytes - gatheredBytes;
    const isWhole = end >= 0 && end < input.length;
    this.checkBody(gatheredBytes + (isWhole ? end : input.length) - at);
    if (!isWhole) {
      this.gather(input.length);
      return undefined;
    }
    if (input[end] !== nul)
      throw malformed(`No NUL follows the ${bodyBytes} bytes of a body. The content-length must count bytes.`);
    const body = this.takeTo(end);
    this.at++;
    return body;
  }

  private checkBody(bytes: number): void {
    if (bytes <= this.oversizeBytes) return;
    checkSizes(bytes, 0);
    if (bytes > this.bodyBytesMax) throw malformed("The first frame must be a CONNECT, which has no body.");
  }

  private gather(end: number): void {
    const bytes = this.gatheredBytes + end - this.at;
    if (bytes > this.gathered.length)
      this.gathered = Buffer.concat([this.gathered], Math.min(2 * bytes, bodyBytesMax + this.oversizeBytes));
    this.input.copy(this.gathered, this.gatheredBytes, this.at, end);
    [this.gatheredBytes, this.at] = [bytes, end];
  }

  private takeTo(end: number): Buffer {
    if (this.gatheredBytes === 0) {
      const start = this.at;
      this.at = end;
      return this.input.subarray(start, end);
    }
    this.gather(end);
    const whole = this.gathered.subarray(0, this.gatheredBytes);
    [this.gathered, this.gatheredBytes] = [noBytes, 0];
    return whole;
  }
}

function unescaped(text: string): string {
  return text.replace(/\\.?/gs, (sequence) => {
    const character = escapes[sequence];
    if (character === undefined) throw malformed(`A header has ${quote(sequence)}, which is no escape of STOMP's.`);
    return character;
  });
}
