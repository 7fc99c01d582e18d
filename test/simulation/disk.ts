import { basename, dirname } from "node:path";
import type { Disk } from "../../lib/host/disk.js";
import type { SimProcess, World } from "./world.js";

const sectorBytes = 512;

let slab = Buffer.alloc(0);

/** Each write copies its file, and a buffer of its own for each copy would cost more than the copying. */
function resized(bytes: Buffer, length: number) {
  if (slab.length < length) slab = Buffer.alloc(Math.max(length, 2 ** 18));
  const copy = slab.subarray(0, length);
  slab = slab.subarray(length);
  bytes.copy(copy);
  return copy;
}

class Inode {
  bytes = Buffer.alloc(0);
  durable = Buffer.alloc(0);
}

class Directory {
  entries = new Map<string, Inode | Directory>();
  /** What it held after each change, from the last that was synced. */
  versions = [new Map(this.entries)];

  changed() {
    this.versions.push(new Map(this.entries));
  }

  /** A file's buffers are never changed in place, so the copy shares them. */
  copy() {
    const copy = new Directory();
    for (const [name, node] of this.entries)
      copy.entries.set(name, node instanceof Directory ? node.copy() : Object.assign(new Inode(), node));
    copy.versions = [new Map(copy.entries)];
    return copy;
  }
}

/** A volume that, when its power fails, keeps only what was synced and any sectors of the rest. */
export class SimVolume {
  private root = new Directory();
  /** Operations do not end before this time. */
  stalledUntilMs = 0;
  failNextSync = false;
  /** A write that makes a file longer stops part of the way, and fails. */
  outOfSpace = false;
  /** Each is called before every sync, rename, truncation and removal, and may end the process. */
  readonly tripwires = new Set<(operation: string, path: string) => void>();
  freeBytes = 2 ** 40;
  totalBytes = 2 ** 41;

  constructor(private readonly world: World) {}

  wipe() {
    this.root = new Directory();
  }

  /** Returns what puts the volume back to how it is now. */
  snapshot() {
    const root = this.root.copy();
    return () => {
      this.root = root;
      this.losePower();
    };
  }

  losePower(directory = this.root) {
    const { world } = this;
    directory.entries = new Map(world.pick(directory.versions));
    directory.versions = [new Map(directory.entries)];
    for (const node of directory.entries.values()) {
      if (node instanceof Directory) {
        this.losePower(node);
        continue;
      }
      const kept = resized(node.durable, world.pick([node.durable, node.bytes]).length);
      const share = world.pick([0, 0.5, 0.9]);
      for (let at = 0; at < Math.min(kept.length, node.bytes.length); at += sectorBytes) {
        if (world.chance(share)) node.bytes.copy(kept, at, at, at + sectorBytes);
      }
      node.bytes = node.durable = kept;
    }
  }

  /** Flips a bit of a file that has been synced. */
  damage(path: string, offset: number) {
    const inode = this.find(path) as Inode;
    inode.bytes = inode.durable = Buffer.from(inode.bytes);
    inode.bytes[offset] ^= 0x10;
  }

  contents(path: string) {
    return (this.find(path) as Inode).bytes;
  }

  names(path: string) {
    return Array.from((this.find(path) as Directory | undefined)?.entries.keys() ?? []).sort();
  }

  mount(process: SimProcess): Disk {
    const io = async <Result>(typicalMs: number, action: () => Result) => {
      await process.sleep(this.world.delay(typicalMs) + Math.max(this.stalledUntilMs - this.world.nowMs, 0));
      return action();
    };
    const change = (operation: string, path: string, typicalMs: number, action: () => void) =>
      io(typicalMs, () => {
        for (const tripwire of this.tripwires) if (process.alive) tripwire(operation, path);
        return process.alive ? action() : new Promise<void>(() => {});
      });
    const parent = (path: string) => this.find(dirname(path)) as Directory;
    const existing = (path: string) => {
      const node = this.find(path);
      if (node === undefined) throw new Error(`ENOENT: ${path}`);
      return node;
    };
    return {
      makeDirectory: (path) =>
        io(0.3, () => {
          let directory = this.root;
          for (const name of path.split("/").slice(1)) {
            if (!directory.entries.has(name)) {
              directory.entries.set(name, new Directory());
              directory.versions = [new Map(directory.entries)];
            }
            directory = directory.entries.get(name) as Directory;
          }
        }),
      list: (path) => io(0.05, () => this.names(path)),
      syncDirectory: (path) =>
        change(
          "syncDirectory",
          path,
          0.5,
          () =>
            void (existing(path) as Directory).versions.splice(0, (existing(path) as Directory).versions.length - 1),
        ),
      size: (path) => io(0.05, () => (this.find(path) as Inode | undefined)?.bytes.length),
      read: (path, offset, length) =>
        io(0.2, () => Buffer.from((existing(path) as Inode).bytes.subarray(offset, offset + length))),
      rename: (from, to) =>
        change("rename", to, 0.1, () => {
          parent(to).entries.set(basename(to), existing(from));
          parent(from).entries.delete(basename(from));
          parent(from).changed();
        }),
      remove: (path) =>
        change("remove", path, 0.1, () => {
          if (parent(path).entries.delete(basename(path))) parent(path).changed();
        }),
      space: () => io(0.05, () => ({ freeBytes: this.freeBytes, totalBytes: this.totalBytes })),
      open: (path) =>
        io(0.1, () => {
          if (this.find(path) === undefined) {
            parent(path).entries.set(basename(path), new Inode());
            parent(path).changed();
          }
          const inode = existing(path) as Inode;
          return {
            write: async (pieces, offset) => {
              if (!process.alive) return;
              const whole = Buffer.concat(pieces);
              const fails = this.outOfSpace && whole.length > 0 && offset + whole.length > inode.bytes.length;
              const bytes = fails ? whole.subarray(0, this.world.below(whole.length)) : whole;
              inode.bytes = resized(inode.bytes, Math.max(inode.bytes.length, offset + bytes.length));
              bytes.copy(inode.bytes, offset);
              if (!fails) return;
              this.world.note("HIT a write without space");
              throw new Error("ENOSPC: no space left on device");
            },
            truncate: (length) =>
              change("truncate", path, 0.1, () => {
                inode.bytes = resized(inode.bytes, length);
              }),
            sync: () =>
              change("sync", path, 1, () => {
                const failing = this.failNextSync;
                this.failNextSync = false;
                // As on Linux, a failed sync drops the pages that it could not write.
                if (failing) inode.bytes = inode.durable;
                if (failing) throw new Error("EIO: the disk failed");
                inode.durable = inode.bytes;
              }),
            close: () => io(0.05, () => {}),
          };
        }),
    };
  }

  private find(path: string) {
    let node: Inode | Directory | undefined = this.root;
    for (const name of path.split("/")) if (name !== "") node = (node as Directory | undefined)?.entries.get(name);
    return node;
  }
}
