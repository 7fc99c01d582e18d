import { BinaryWriter } from "@bufbuild/protobuf/wire";

/** The library's `finish` makes an `ArrayBuffer` for each result, which costs more than encoding a small message. */
export class PooledWriter extends BinaryWriter {
  override finish(): Buffer<ArrayBuffer> {
    const inner = this as unknown as { buffer: Uint8Array; pos: number };
    const written = inner.buffer.subarray(0, inner.pos);
    inner.pos = 0;
    const result = Buffer.allocUnsafe(written.length);
    result.set(written);
    return result;
  }
}
