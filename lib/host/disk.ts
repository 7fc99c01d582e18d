/** Nothing is durable before `sync`, and no change to a directory before `syncDirectory`. */
export interface Disk {
  /** Durably, with its parents. */
  makeDirectory(path: string): Promise<void>;
  list(directory: string): Promise<string[]>;
  syncDirectory(directory: string): Promise<void>;
  /** Undefined if there is no such file. */
  size(path: string): Promise<number | undefined>;
  /** Gives fewer bytes if the file ends first. */
  read(path: string, offset: number, length: number): Promise<Buffer>;
  /** Creates the file if need be, and keeps what it holds. */
  open(path: string): Promise<WritableFile>;
  rename(from: string, to: string): Promise<void>;
  /** A directory goes with all that it holds. A missing path is no error. */
  remove(path: string): Promise<void>;
  space(directory: string): Promise<{ freeBytes: number; totalBytes: number }>;
}

export interface WritableFile {
  write(pieces: readonly Uint8Array[], offset: number): Promise<void>;
  truncate(length: number): Promise<void>;
  sync(): Promise<void>;
  close(): Promise<void>;
}

export async function withFile<Result>(
  disk: Disk,
  path: string,
  use: (file: WritableFile) => Promise<Result>,
): Promise<Result> {
  const file = await disk.open(path);
  try {
    return await use(file);
  } finally {
    await file.close();
  }
}
