import type { Follow } from "../../../gen/relais/internal/v1/pods.js";
import type { Disk } from "../../../lib/host/disk.js";
import { type FrameKind, type Link, silence } from "../../../lib/wire/link.js";
import { type Entry, parseEntry } from "../journal/entry.js";
import type { Files } from "../storage/open-files.js";
import { RefillReceiver } from "./refill-receiver.js";
import { primarySilentMsMax, tickMs } from "./timing.js";

/** The replica, as its backup role sees it. */
export interface BackupOwner {
  readonly files: Files;
  /** Runs after all earlier such jobs have ended. */
  inTurn(job: () => Promise<void>): void;
  reopen(): Promise<void>;
  takeOver(): void;
}

/** A backup's side of the link from one primary. It is made once that primary's epoch is durably noted. */
export class Backup {
  /** True from the start of a refill until the files are whole again. */
  refill: RefillReceiver | undefined;
  private following = false;
  private provenAt = Infinity;

  constructor(
    private readonly disk: Disk,
    private readonly owner: BackupOwner,
    readonly link: Link,
    readonly epoch: number,
  ) {
    link.onFrame = (frame, attachment) => this.receive(frame, attachment);
    this.sendStanding();
  }

  tick(): void {
    const { link } = this;
    link.silentMs += tickMs;
    if (link.silentMs > primarySilentMsMax) link.fail(silence);
    else link.send({ $case: "heartbeat", value: { committed: 0, diskFull: this.owner.files.housekeeper.isFull } });
  }

  private sendStanding(): void {
    const { identity, proven, epochs, journal } = this.owner.files.storage;
    this.link.send({ $case: "standing", value: { replicaId: identity.id, proven, epochs, end: journal.end } });
  }

  private receive(frame: FrameKind, attachment: Buffer): void {
    const { storage } = this.owner.files;
    const { refill, following } = this;
    if (frame.$case === "append" && following) {
      for (const entry of this.parse(attachment)) {
        if (entry.position !== storage.journal.end) this.link.reject("an entry does not continue the log");
        if (this.link.open) storage.accept(entry);
      }
    } else if (frame.$case === "heartbeat") {
      if (following) storage.commit(Math.min(frame.value.committed, storage.journal.end));
    } else if (frame.$case === "rollCall") {
      this.link.send(frame);
    } else if (frame.$case === "takeOver") {
      this.owner.takeOver();
    } else if (frame.$case === "follow" && !following && refill === undefined) {
      this.inTurn(() => this.follow(frame.value));
    } else if (frame.$case === "refill" && !following && refill === undefined) {
      this.refillStep(() => {
        this.refill = new RefillReceiver(this.disk, this.owner.files);
        return this.refill.begin(frame.value);
      });
    } else if (frame.$case === "checkpointPart" && refill !== undefined) {
      this.refillStep(() => refill.addToCheckpoint(attachment));
    } else if (frame.$case === "append" && refill !== undefined) {
      this.refillStep(() => refill.addEntries(this.parse(attachment)));
    } else if (frame.$case === "refillEnd" && refill !== undefined) {
      this.inTurn(async () => {
        await refill.finish();
        await this.owner.reopen();
        this.refill = undefined;
        this.sendStanding();
      });
    } else {
      this.link.reject(`a ${frame.$case} frame is out of place`);
    }
  }

  private parse(attachment: Buffer): Entry[] {
    const entries: Entry[] = [];
    for (let offset = 0; offset < attachment.length; ) {
      const entry = parseEntry(attachment, offset);
      if (entry === undefined) {
        this.link.reject("an entry fails its checksum");
        return [];
      }
      entries.push(entry);
      offset += entry.bytes.length;
    }
    return entries;
  }

  private async follow({ from, provenAt }: Follow): Promise<void> {
    const { storage, housekeeper } = this.owner.files;
    await housekeeper.pause();
    await storage.truncate(from);
    housekeeper.resume();
    this.provenAt = provenAt;
    this.following = true;
    storage.journal.onSynced = () => this.reportSynced();
    this.reportSynced();
  }

  private reportSynced(): void {
    const { storage } = this.owner.files;
    if (!this.link.open) return;
    if (storage.journal.synced >= this.provenAt) storage.proven = true;
    this.link.send({ $case: "synced", value: storage.journal.synced });
  }

  private refillStep(job: () => Promise<void>): void {
    this.inTurn(async () => {
      await job();
      this.link.send({ $case: "refillStep", value: {} });
    });
  }

  /** A closed link may have been replaced by that of a later epoch, so its jobs must not run. */
  private inTurn(job: () => Promise<void>): void {
    this.owner.inTurn(async () => {
      if (this.link.open) await job();
    });
  }
}
