import fc from "fast-check";
import { expect, test } from "vitest";
import { CheckpointBlock } from "../../gen/relais/internal/v1/checkpoint.js";
import { Records } from "../../gen/relais/internal/v1/journal.js";
import { Parting, Phase } from "../../gen/relais/internal/v1/requests.js";
import { MessageEncoder } from "../../lib/message/encode-message.js";
import { namedRun } from "../../lib/message/runs.js";
import { encodePieces } from "../../lib/wire/codec.js";
import { blankAttach } from "../../services/connection-manager/attach.js";
import { checkBatch } from "../../services/connection-manager/check-batch.js";
import { Engine } from "../../services/shard/engine/engine.js";
import { Step } from "../../services/shard/engine/step.js";
import { held, locked, rareColumns, ready, staged, waiting } from "../../services/shard/state/chunk.js";
import { ShardState } from "../../services/shard/state/shard-state.js";
import { imageOf, restore, Snapshot } from "../../services/shard/state/snapshot.js";
import { dedupBlock } from "../../services/shard/storage/checkpoint-file.js";

const addresses = ["queue:plain", "queue:latest", "topic:news"];
const small = fc.nat(3);
const sometimes = (...values) => fc.constantFrom(undefined, undefined, ...values);
const command = fc.oneof(
  {
    weight: 4,
    arbitrary: fc.record({
      send: fc.constantFrom(...addresses, addresses[0]),
      count: fc.constantFrom(1, 1, 3, 3, 270),
      slot: sometimes(0, 1),
      headers: fc.record({
        priority: sometimes(0, 9),
        ttlMs: sometimes(50),
        delayMs: sometimes(30),
        group: sometimes("a", "b"),
        dedupId: sometimes("x", "y"),
      }),
    }),
  },
  {
    weight: 2,
    arbitrary: fc.record({
      attach: small,
      address: fc.constantFrom(...addresses, addresses[0]),
      prefetch: fc.constantFrom(1, 5, 400),
      selector: fc.constantFrom("", "odd"),
      batching: fc.boolean(),
    }),
  },
  {
    weight: 3,
    arbitrary: fc.record({ settle: fc.constantFrom("ack", "nack"), consumer: small, every: fc.constantFrom(1, 2) }),
  },
  fc.record({
    release: small,
    parting: fc.constantFrom(Parting.CLOSE, Parting.CRASH, Parting.RESTART),
    unseen: fc.boolean(),
  }),
  fc.record({ end: fc.constantFrom("commit", "prepare", "rollback"), slot: fc.nat(1), consumer: small }),
  fc.record({ resolve: fc.boolean() }),
  fc.record({ wait: fc.constantFrom(1, 40) }),
  fc.record({ redrive: fc.constant(true) }),
  fc.record({ failover: fc.constant(true) }),
);

function slotsOf({ chunks }) {
  return chunks.all().flatMap((chunk) =>
    Array.from(chunk.sizes.keys())
      .filter((slot) => chunk.sizes[slot] > 0)
      .map((slot) => ({ chunk, slot })),
  );
}

function dedupBlocksOf(snapshot: Snapshot) {
  return snapshot.dedups.map((image) => Buffer.concat(encodePieces(dedupBlock, image())));
}

/** All that must be the same on every replica. */
function replicated(state: ShardState) {
  const columns = ["positions", "offsets", "sizes", "deliveryCounts", "priorities", ...Object.keys(rareColumns)];
  const line = ({ chunk, slot }) => {
    const { topic, group, key, deadLetter } = chunk.labels?.[slot] ?? {};
    return [
      chunk.firstSequence + slot,
      ...columns.map((name) => chunk[name]?.[slot] ?? 0),
      topic,
      group,
      key,
      deadLetter?.reason,
      deadLetter?.deliveryCount,
    ].join();
  };
  const snapshot = new Snapshot(state);
  snapshot.take(Infinity);
  const tables = CheckpointBlock.decode(
    CheckpointBlock.encode({ ...snapshot.tables, dedups: [], chunks: [], end: false }).finish(),
  );
  return {
    tables,
    dedups: dedupBlocksOf(snapshot).map((block) => CheckpointBlock.decode(block).dedups),
    liveBytes: state.liveBytes,
    messages: Array.from(state.queues.values(), (queue) => slotsOf(queue).map(line)),
  };
}

/** An engine with a journal in memory, and a record of what an app would know. */
class Rig {
  state = new ShardState();
  nowMs = 1000;
  engine = new Engine(this.state, this.nowMs);
  readonly entries: Step[] = [];
  checkpoint = { snapshot: new Snapshot(this.state), entries: 0 };
  /** By handle: the delivery counts of what each consumer holds. */
  readonly consumers = new Map<number, { queueId: number; odd: boolean; holding: Map<number, number> }>();
  /** By the number in a message's body, for the plain queue. */
  readonly owed = new Map<number, { mayVanish: boolean }>();
  readonly transactions = [0, 1].map((slot) => ({
    id: { owner: "app", slot, number: 1 },
    sends: 0,
    numbers: [] as number[],
  }));
  readonly prepared: { id: object; numbers: number[]; acked: number[] }[] = [];
  sent = 0;
  private sends = 0;

  constructor() {
    const settings = { attempts: 2, retryDelayMs: 20, dedupWindowMs: 60 };
    for (const address of addresses) {
      const own = address === "queue:latest" ? { lastValueKey: "odd" } : {};
      this.request("define", {
        address,
        version: 1,
        generation: 0,
        deleted: false,
        owner: "",
        settings: { ...settings, ...own },
      });
    }
    this.request("openLane", {});
  }

  request($case: string, value: object, attachment = Buffer.alloc(0)) {
    let result: { $case: string; value } | undefined;
    const jobs = [(step: Step) => this.engine.handle(step, 1, { id: 1, kind: { $case, value } }, attachment)];
    for (const job of jobs) {
      const step = new Step(this.state, 0, this.entries.length, this.nowMs);
      this.entries.push(step);
      job(step);
      this.engine.finish(step, Infinity);
      for (const { extents, onRead } of step.reads) jobs.push((later) => onRead(later, this.read(extents)));
      for (const { frame } of step.outputs) {
        if (frame.$case === "delivery") this.onDelivery(frame.value);
        else result = frame.value.result;
        if (result?.$case === "id" && $case === "attach") this.consumers.get(value.handle).queueId = result.value;
      }
      if (this.engine.idleMs(this.nowMs, this.nowMs) <= 0) jobs.push(() => {});
    }
    expect(result?.$case === "failure" && result.value.message).toBe(false);
    return result?.value;
  }

  read(extents) {
    return Buffer.concat(
      extents.map(({ position, offset, length }) =>
        Buffer.concat(this.entries[position].bodies).subarray(offset - 44, offset - 44 + length),
      ),
    );
  }

  numberAt({ chunk, slot }) {
    const entry = this.entries[chunk.positions[slot]].bodies[0] as Buffer;
    const start = entry.indexOf("#<", chunk.offsets[slot] - 44) + 2;
    return Number.parseInt(entry.toString("latin1", start, start + 8), 10);
  }

  send({ send: address, count, slot, headers }) {
    const encoder = new MessageEncoder("ID:");
    const numbers = Array.from({ length: count }, () => ++this.sent);
    const bytes = numbers.map((number) => {
      encoder.encode(`#<${number}>`, { ...headers, properties: { odd: number % 2 === 1 } }, 1);
      return Buffer.from(encoder.slab.bytes.subarray(encoder.start, encoder.end));
    });
    const { bodies, sizes, terms } = checkBatch(Buffer.concat(bytes), undefined);
    const transaction = this.transactions[slot];
    const ticket = { lane: 1, number: ++this.sends, answeredThrough: 0 };
    const store = {
      target: targetOf(address),
      ticket,
      sizes,
      terms,
      transaction: transaction?.id,
      connectionId: "",
      clientId: "",
      routeVersion: 1,
    };
    expect(this.request("store", store, bodies[0])).toMatchObject({ stored: count });
    if (transaction) transaction.sends += count;
    if (address !== "queue:plain") return;
    for (const number of numbers) this.owed.set(number, { mayVanish: Boolean(headers.ttlMs || headers.dedupId) });
    transaction?.numbers.push(...numbers);
  }

  /** Takes some of what a consumer holds out of its hands. */
  settleOf(handle: number, every = 1) {
    const { queueId = 0, holding = new Map() } = this.consumers.get(handle) ?? {};
    const runs = Array.from(holding, ([sequence, count]) => namedRun(sequence, count)).filter(
      (_, index) => index % every === 0,
    );
    const numbers = runs.map(({ firstSequence }) => {
      holding.delete(firstSequence);
      return this.numberAt({ chunk: this.state.queue(queueId).chunkOf(firstSequence), slot: firstSequence % 256 });
    });
    return { settle: { queue: { shard: 0, id: queueId }, runs, rollback: false }, numbers };
  }

  /** What a backup makes of the checkpoint and the entries after it, all passed through their encodings. */
  replay() {
    const { snapshot, entries } = this.checkpoint;
    const head = { position: 0, epochs: [], ...snapshot.counters };
    this.checkpoint.block ??= CheckpointBlock.encode({
      head,
      ...snapshot.tables,
      dedups: dedupBlocksOf(snapshot).flatMap((block) => CheckpointBlock.decode(block).dedups),
      chunks: snapshot.take(Infinity).map(imageOf),
      end: true,
    }).finish();
    const replica = new ShardState();
    restore(replica, CheckpointBlock.decode(this.checkpoint.block));
    for (const { records, position } of this.entries.slice(entries)) {
      for (const record of Records.decode(Records.encode({ records }).finish()).records)
        replica.apply(record, position);
    }
    expect(replicated(replica)).toEqual(replicated(this.state));
    return replica;
  }

  private onDelivery({ handle, runs }) {
    const { holding, queueId } = this.consumers.get(handle);
    for (const { firstSequence, count, deliveryCount, expiresAtMs, dueAtMs } of runs) {
      expect((expiresAtMs || Infinity) > this.nowMs && dueAtMs <= this.nowMs).toBe(true);
      for (let sequence = firstSequence; sequence < firstSequence + count; sequence++) {
        for (const other of this.consumers.values())
          if (other.queueId === queueId && other.holding.has(sequence)) throw new Error(`${sequence} is held twice`);
        holding.set(sequence, deliveryCount);
      }
    }
  }
}

const targetOf = (address: string) => ({
  address,
  root: address.replace(".dlq", ""),
  version: 0,
  definition: new Uint8Array(0),
});

function obey(rig: Rig, next) {
  const forget = (numbers: number[]) => numbers.map((number) => rig.owed.delete(number));
  if ("send" in next) rig.send(next);
  else if ("attach" in next && !rig.consumers.has(next.attach)) {
    const { attach: handle, address, prefetch, selector, batching } = next;
    const interest = { pattern: address, selector, noLocal: "", durable: true, shared: true };
    const source = address.startsWith("topic")
      ? { subscribe: { address: `subscription:s${selector}`, interest, create: true } }
      : { selector };
    rig.consumers.set(handle, { queueId: 0, odd: selector !== "", holding: new Map() });
    rig.request("attach", {
      ...blankAttach,
      ...source,
      handle,
      key: `${handle}`,
      target: targetOf(address),
      prefetch,
      creditBytes: 1e9,
      batching,
    });
  } else if ("settle" in next && rig.consumers.has(next.consumer)) {
    const { settle, numbers } = rig.settleOf(next.consumer, next.every);
    if (next.settle === "ack") forget(numbers);
    rig.request(next.settle, settle);
  } else if ("release" in next) {
    rig.consumers.get(next.release)?.holding.clear();
    if (next.parting !== Parting.RESTART) rig.consumers.delete(next.release);
    rig.request("release", {
      handle: next.release,
      parting: next.parting,
      seen: next.unseen ? { runs: [] } : undefined,
    });
  } else if ("end" in next) {
    const { id, sends, numbers } = rig.transactions[next.slot];
    rig.transactions[next.slot] = { id: { ...id, number: id.number + 1 }, sends: 0, numbers: [] };
    if (next.end === "rollback") return forget(numbers) && rig.request("conclude", { id, phase: Phase.UNSPECIFIED });
    const { settle, numbers: acked } = rig.settleOf(next.consumer);
    const xid = next.end === "prepare" ? `${id.slot}-${id.number}` : "";
    const { phase } = rig.request("prepare", {
      id,
      part: { sends, acks: settle.runs.length > 0 ? [settle] : [] },
      participants: [],
      xid,
    });
    expect(phase).toBe(xid ? Phase.PREPARED : Phase.COMMITTED);
    if (xid) rig.prepared.push({ id, numbers, acked });
    else forget(acked);
  } else if ("resolve" in next && rig.prepared.length > 0) {
    const { id, numbers, acked } = rig.prepared.shift();
    forget(next.resolve ? acked : numbers);
    rig.request("conclude", { id, phase: next.resolve ? Phase.COMMITTED : Phase.ROLLED_BACK, blame: !next.resolve });
  } else if ("redrive" in next) {
    rig.request("sift", {
      target: targetOf("queue:plain.dlq"),
      request: { selector: "odd", action: { $case: "redrive" } },
      sought: [],
      found: [],
    });
  } else if ("failover" in next) {
    rig.state = rig.replay();
    rig.engine = new Engine(rig.state, rig.nowMs);
    rig.consumers.clear();
  } else if ("wait" in next) rig.nowMs += next.wait;
  rig.request("closeLane", 99);
}

function audit(rig: Rig) {
  const found: number[] = [];
  for (const queue of rig.state.queues.values()) {
    const slots = slotsOf(queue).map((place) => ({
      ...place,
      state: place.chunk.states[place.slot],
      sequence: place.chunk.firstSequence + place.slot,
      label: place.chunk.labels?.[place.slot],
    }));
    const inState = (state: number) => slots.filter((each) => each.state === state);
    expect([queue.size, ...queue.counts.slice(1)]).toEqual([
      slots.length,
      ...[1, 2, 3, 4, 5, 6].map((state) => inState(state).length),
    ]);
    const consumers = Array.from(rig.consumers.values()).filter(({ queueId }) => queueId === queue.id);
    expect(inState(held).map(({ sequence }) => sequence)).toEqual(
      consumers.flatMap(({ holding }) => Array.from(holding.keys())).sort((left, right) => left - right),
    );
    for (const { odd, holding } of consumers)
      expect(odd && slots.some((each) => holding.has(each.sequence) && rig.numberAt(each) % 2 === 0)).toBe(false);
    if (queue.address.startsWith("queue:plain")) found.push(...slots.map((each) => rig.numberAt(each)));

    for (const name of queue.holdsDeadLetters ? [] : ["a", "b"]) {
      const members = slots.filter(
        ({ label, state, chunk, slot }) =>
          label?.group === name && state !== staged && (state !== 3 || chunk.attempts?.[slot]),
      );
      const out = members.filter(({ state }) => state === held || state === locked);
      expect(
        new Set(out.filter(({ state }) => state === held).map(({ chunk, slot }) => chunk.holders[slot])).size,
      ).toBeLessThan(2);
      const readies = members.filter(({ state }) => state === ready).map(({ sequence }) => sequence);
      if (out.length === 0 && members.length > 0) expect(members[0].state).not.toBe(waiting);
      if (out.length === 0) expect(readies).toEqual(members[0]?.state === ready ? [members[0].sequence] : []);
    }
    const keys = slots
      .filter(({ label, chunk, slot }) => label?.key && chunk.isFree(slot))
      .map(({ label }) => label.key);
    expect(new Set(keys).size).toBe(keys.length);
    // No consumer with empty hands is left waiting beside a message that it could have.
    for (const consumer of rig.engine.dispatcher.audienceOf(queue).consumers) {
      const wanted = inState(ready).filter((each) => consumer.terms.selector === "" || rig.numberAt(each) % 2 === 1);
      expect(consumer.room > 0 && consumer.heldCount === 0 && wanted.length > 0).toBe(false);
    }
  }
  const present = new Set(found);
  expect(present.size).toBe(found.length);
  expect(found.filter((number) => !rig.owed.has(number))).toEqual([]);
  expect(Array.from(rig.owed).filter(([number, { mayVanish }]) => !mayVanish && !present.has(number))).toEqual([]);
}

test("every message is accounted for after every command, and a checkpoint with the records after it gives the same state", () => {
  fc.assert(
    fc.property(fc.array(command, { minLength: 30, maxLength: 60 }), fc.nat(29), (commands, checkpointAt) => {
      const rig = new Rig();
      for (const [index, next] of commands.entries()) {
        if (index === checkpointAt) rig.checkpoint = { snapshot: new Snapshot(rig.state), entries: rig.entries.length };
        obey(rig, next);
        audit(rig);
      }
      rig.replay();
    }),
    { numRuns: Number(process.env.SEEDS ?? 100) },
  );
});
