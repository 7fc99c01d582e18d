import { randomBytes } from "node:crypto";
import { readdirSync } from "node:fs";
import { expect, test } from "vitest";
import { Definition, Envelope, QueueCreated } from "../../gen/relais/internal/v1/journal.js";
import { systemClock } from "../../lib/host/clock.js";
import { nodeDisk } from "../../lib/host/node-disk.js";
import { ShardState } from "../../services/shard/state/shard-state.js";
import { Snapshot } from "../../services/shard/state/snapshot.js";
import { draftCheckpoint } from "../../services/shard/storage/checkpoint-file.js";
import { scratch } from "../support/scratch.js";

const blank = (type) => type.decode(new Uint8Array(0));

test("a checkpoint that is told to stop does so within a block, and lets go of its chunks", async () => {
  const state = new ShardState();
  state.define({ ...blank(Definition), address: "queue:a" });
  const queue = state.createQueue({ ...blank(QueueCreated), id: 1, address: "queue:a", destination: "queue:a" });
  const envelope = blank(Envelope);
  for (let offset = 0; offset < 100_000; offset++) queue.append(0, offset, 1, envelope, false);
  const snapshot = new Snapshot(state);
  const [host, written] = [{ disk: nodeDisk, clock: systemClock, randomBytes }, []];
  const head = { position: 1, epochs: [], ...snapshot.counters };
  const [directory, pace] = [scratch(), () => (written.length === 0 ? "gentle" : "stop")];
  expect(await draftCheckpoint(host, directory, head, snapshot, (chunk) => written.push(chunk), pace)).toBe(0);
  expect(readdirSync(directory)).toEqual([]);
  expect(written.length).toBeLessThan(queue.chunks.count / 4);
  expect(queue.chunks.all().filter(({ keepers }) => keepers !== undefined)).toEqual([]);
});
