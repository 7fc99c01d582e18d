import { createHash } from "node:crypto";
import { Transform, type TransformCallback } from "node:stream";
import { finished } from "node:stream/promises";
import { z } from "zod";
import type { Folder } from "./folder.js";
import { isPlainName } from "./names.js";

/** A message of this type has a `Reference` as its JSON body. */
export const referenceType = "relais.file";

/** Its `url` and `folder` are for other readers: a connector looks only where its configuration says. */
export const reference = z.object({
  name: z.string().max(255).refine(isPlainName, "it must be a file's name, without a folder"),
  size: z.int().min(0),
  sha256: z.string().regex(/^[0-9a-f]{64}$/),
});

export type Reference = z.infer<typeof reference>;

/** Measures what passes through. It passes on no more than it expects. */
export class Gauge extends Transform {
  size = 0;
  private readonly hash = createHash("sha256");

  constructor(private readonly bytesMax: number) {
    super();
    // The transfers at its ends report failures.
    this.on("error", () => {});
  }

  get sha256(): string {
    return this.hash.copy().digest("hex");
  }

  override _transform(chunk: Buffer, _: string, done: TransformCallback): void {
    this.size += chunk.length;
    this.hash.update(chunk);
    done(null, this.size <= this.bytesMax ? chunk : undefined);
  }
}

/** Reads a file through, and keeps up to so many bytes of it. */
export async function measure(folder: Folder, name: string, keptBytesMax = 0): Promise<[Gauge, Buffer]> {
  const [gauge, chunks] = [new Gauge(keptBytesMax), [] as Buffer[]];
  gauge.on("data", (chunk) => chunks.push(chunk));
  await folder.read(name, gauge);
  await finished(gauge);
  return [gauge, Buffer.concat(chunks)];
}
