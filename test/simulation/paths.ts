import { Forwarder } from "../../services/shard/engine/members/forwarder.js";
import { Publisher } from "../../services/shard/engine/publisher.js";
import { Transactions } from "../../services/shard/engine/transactions.js";
import { Journal } from "../../services/shard/journal/journal.js";
import { Membership } from "../../services/shard/replication/membership.js";
import { RefillReceiver } from "../../services/shard/replication/refill-receiver.js";
import { Replica } from "../../services/shard/replication/replica.js";
import { ReplicaStorage } from "../../services/shard/storage/replica-storage.js";
import { World } from "./world.js";

/** What a line of a history shows to have happened. */
const notes = {
  "takeover: the process is gone": /taking the shard over.*process is gone/,
  "takeover: the lease is gone": /taking the shard over.*lease is gone/,
  "takeover: silence": /taking the shard over.*is silent/,
  "takeover: the primary does not lead": /taking the shard over.*does not lead/,
  handover: /taking the shard over.*asked for it/,
  "stepping down": /no longer leading/,
  "a refill begun": /refilling a replica/,
  "damaged files set aside": /files are set aside/,
  "a replica stopped by a failed sync": /a replica has stopped.*EIO/,
  "a replica stopped by a full disk": /a replica has stopped.*ENOSPC/,
  "a send refused for a full disk": /^HIT a send refused/,
  "a wiped copy": /^HIT a copy wiped/,
  "a damaged copy": /^HIT a copy damaged/,
  "a rolled-back copy": /^HIT a copy rolled back/,
  "a shard forced by its operator": /^HIT a shard forced/,
  "a change of members": /changing a destination's members/,
};

/** Counts the faults and the recovery paths of every simulation from now on, by wrapping the product's methods. */
export function watchPaths() {
  const [faults, paths] = [new Map<string, number>(), new Map<string, number>()];
  const count = (counts: Map<string, number>, name: string) => counts.set(name, (counts.get(name) ?? 0) + 1);
  const before = (owner, method: string, observe: (self, ...args) => unknown) => {
    const original = owner[method];
    if (typeof original !== "function") throw new Error(`There is no method ${method} to watch.`);
    owner[method] = function (...args) {
      observe(this, ...args);
      return original.apply(this, args);
    };
  };
  const path = (name: string, { prototype }, method: string, isTaken: (self, ...args) => unknown = () => true) => {
    paths.set(name, 0);
    before(prototype, method, (...args) => isTaken(...args) && count(paths, name));
  };

  const patterns = Object.entries(notes);
  for (const [name] of patterns) paths.set(name, 0);
  before(World.prototype, "note", (_, text) => {
    for (const [name, pattern] of patterns) if (pattern.test(text)) count(paths, name);
    const fault = /^(?:FAULT|HIT(?= a (?:crash|clock|write))) ([^(]+)/.exec(text);
    if (fault) count(faults, fault[1].trim());
  });
  const lacksAny = (set, others) => others.some(({ id }) => !set.some((member) => member.id === id));
  path("a backup dropped", Membership, "swap", ({ row }, next) => lacksAny(next, row.inSync));
  path("a backup added", Membership, "swap", ({ row }, next) => row.inSync.length > 0 && lacksAny(row.inSync, next));
  path("giving way to a longer log", Replica, "stepDown", ({ primary }) => primary && !primary.serving);
  path("a log truncated", Journal, "truncate", ({ end }, position) => position < end);
  path("dead segments dropped", Journal, "drop");
  path("a refill from a checkpoint finished", RefillReceiver, "finish");
  path("a transaction in doubt asks its decider", Transactions, "askDecider");
  path("a decider finishes a transaction", Transactions, "tellParticipants");
  path("a link goes back to resend", Forwarder, "goBack", (_, { outbox, next }, state) => {
    return state === "doubting" && next > outbox.nextSequence - outbox.size;
  });
  path("a link finds a gap", Forwarder, "onReceipt", (_, _step, _peer, { gap }) => gap);
  path("a link's messages diverted", Forwarder, "divert");
  path("a lane's repeat", Publisher, "store", (_, step, { ticket }) => {
    return ticket?.number < step.state.lanes.get(ticket?.lane)?.nextNumber;
  });

  // What is cut is a torn write, or what a reused file held before. Zeros do not count.
  paths.set("a tail cut at a restart", 0);
  const { open } = ReplicaStorage;
  ReplicaStorage.open = async (host, directory, segmentBytes) => {
    const tails = new Map<string, Buffer>();
    const read = async (file: string, offset: number, length: number) => {
      const bytes = await host.disk.read(file, offset, length);
      if (offset === 0) tails.set(file, bytes);
      return bytes;
    };
    const openFile = async (file: string) => {
      const opened = await host.disk.open(file);
      const tail = tails.get(file);
      tails.delete(file);
      if (tail !== undefined && file.endsWith(".segment"))
        before(
          opened,
          "truncate",
          (_, length) => tail.subarray(length).some(Boolean) && count(paths, "a tail cut at a restart"),
        );
      return opened;
    };
    const disk = { ...host.disk, read, open: openFile };
    const storage = await open({ ...host, disk }, directory, segmentBytes);
    Object.assign(disk, host.disk);
    return storage;
  };
  return { faults, paths };
}
