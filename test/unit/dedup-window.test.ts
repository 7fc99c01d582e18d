import fc from "fast-check";
import { expect, test } from "vitest";
import { CheckpointBlock } from "../../gen/relais/internal/v1/checkpoint.js";
import { encodePieces } from "../../lib/wire/codec.js";
import { DedupWindow } from "../../services/shard/state/dedup-window.js";
import { dedupBlock } from "../../services/shard/storage/checkpoint-file.js";

const decoded = (images) =>
  images.flatMap((image) => CheckpointBlock.decode(Buffer.concat(encodePieces(dedupBlock, image()))).dedups);

test("a window answers as a plain map does, and a frozen one keeps what it had", () => {
  const anId = fc.oneof(fc.nat(40).map(String), fc.constantFrom("\uFEFF1", "é".repeat(150), "💌"));
  const step = fc.record({ id: anId, waitMs: fc.nat(3), isDormant: fc.boolean() });
  fc.assert(
    fc.property(fc.array(step, { size: "large" }), fc.nat(60), (steps, windowMs) => {
      const [window, model, frozen] = [new DedupWindow(), new Map(), []];
      let nowMs = 1000;
      for (const { id, waitMs, isDormant } of steps) {
        nowMs += waitMs;
        window.forget(nowMs - windowMs);
        for (const [known, { atMs }] of model) if (atMs <= nowMs - windowMs) model.delete(known);
        expect(window.has(id, 0)).toBe(model.get(id)?.isDormant === false);
        window.add(id, nowMs, isDormant);
        const before = model.get(id) ?? { atMs: nowMs, isDormant };
        model.set(id, { ...before, isDormant: before.isDormant && isDormant });
        if (frozen.length < 20) frozen.push([window.freeze("queue:a"), Array.from(model)]);
      }
      for (const [images, entries] of frozen) {
        const [{ ids, atMs, dormant }] = decoded(images);
        expect(ids.map((id, at) => [id, { atMs: atMs[at], isDormant: dormant.includes(at) }])).toEqual(entries);
      }
    }),
    { seed: 10, numRuns: 60 },
  );
});

test("a window keeps the last million ids, and hands them on in parts", () => {
  const window = new DedupWindow();
  for (let serial = 0; serial < 1_010_000; serial++) {
    window.forget(0);
    window.add(`id-${serial}`, 1);
  }
  window.forget(0);
  expect([9999, 10_000, 1_009_999, 1_010_000].map((serial) => window.has(`id-${serial}`, 0))).toEqual([
    false,
    true,
    true,
    false,
  ]);
  const { image, end } = window.imageAfter("queue:a", 0);
  expect([image.ids[0], image.ids.at(-1), end]).toEqual(["id-10000", "id-14095", 14_096]);
  expect(decoded(window.freeze("queue:a").slice(-1))[0].ids.at(-1)).toBe("id-1009999");
  window.forget(1);
  expect([window.footprint, window.oldestMs]).toEqual([0, Infinity]);
});
