/** A change of the source that breaks one safety rule. `from` occurs once in `file`. */
export interface Mutation {
  readonly name: string;
  readonly file: string;
  readonly from: string;
  readonly to: string;
  /** The tests that must then fail. They must run the broker in their own process. */
  readonly suite: string;
}

export const mutations: readonly Mutation[] = [
  {
    name: "confirm before the sync",
    file: "services/shard/journal/segment-writer.ts",
    from: "await this.file.write(pieces, offset);\n    await this.file.sync();",
    to: "await this.file.write(pieces, offset);",
    suite: "test/simulation/random-faults.test.ts",
  },
  {
    name: "answer before the commit",
    file: "services/shard/serving/serving.ts",
    from: "end > this.log.storage.committed || bodies === undefined",
    to: "bodies === undefined",
    suite: "test/simulation/random-faults.test.ts",
  },
  {
    name: "commit without the backups",
    file: "services/shard/replication/membership.ts",
    from: "if (!this.isSelf(member)) position = Math.min(position, this.followerOf(member)?.synced ?? 0);",
    to: "",
    suite: "test/simulation/random-faults.test.ts",
  },
  {
    name: "go on with one copy",
    file: "services/shard/replication/membership.ts",
    from: "Math.min(2, this.row.replicas.length)",
    to: "1",
    suite: "test/simulation/random-faults.test.ts",
  },
  {
    name: "stop waiting for a backup before etcd has dropped it",
    file: "services/shard/replication/membership.ts",
    from: "this.swapping = true;",
    to: "this.swapping = true;\n    this.awaited = inSync;",
    suite: "test/simulation/random-faults.test.ts",
  },
  {
    name: "count a backup as in sync before it has caught up",
    file: "services/shard/replication/membership.ts",
    from: "joining.filter(({ synced }) => synced >= Math.max(committed, adoptedEnd))",
    to: "joining",
    suite: "test/simulation/random-faults.test.ts",
  },
  {
    name: "follow a primary of an older epoch",
    file: "services/shard/replication/replica.ts",
    from: "if (epoch < noted)",
    to: "if (false)",
    suite: "test/simulation/random-faults.test.ts",
  },
  {
    name: "promote a replica that is out of sync",
    file: "services/shard/replication/replica.ts",
    from: " || (row.inSync.length > 0 && !includes(row.inSync, id))) return;",
    to: ") return;",
    suite: "test/simulation/random-faults.test.ts",
  },
  {
    name: "lead after a restart without comparing logs",
    file: "services/shard/replication/primary.ts",
    from: "if (!storage.proven && inSync.length > 1)",
    to: "if (false)",
    suite: "test/simulation/stories.test.ts",
  },
  {
    name: "keep a log that has diverged",
    file: "services/shard/replication/log-match.ts",
    from: "  return matched;",
    to: "  return Math.min(left.end, right.end);",
    suite: "test/simulation/random-faults.test.ts",
  },
  {
    name: "trust an entry without its checksum",
    file: "services/shard/journal/entry.ts",
    from: "if (crc32(bytes.subarray(at.length)) !== bytes.readUInt32LE(at.crc)) return undefined;",
    to: "",
    suite: "test/simulation/random-faults.test.ts",
  },
  {
    name: "store a repeated send again",
    file: "services/shard/engine/lanes.ts",
    from: "ticket.number === lane.nextNumber",
    to: "ticket.number <= lane.nextNumber",
    suite: "test/simulation/random-faults.test.ts",
  },
  {
    name: "store a send that overtook another",
    file: "services/shard/engine/lanes.ts",
    from: "ticket.number === lane.nextNumber",
    to: "ticket.number >= lane.nextNumber",
    suite: "test/broker/grpc.test.ts",
  },
  {
    name: "never flag a redelivery",
    file: "services/shard/engine/delivery.ts",
    from: "Math.min((chunk.deliveryCounts[slot] as number) + deliveries, 0xffff_ffff)",
    to: "deliveries",
    suite: "test/simulation/random-faults.test.ts",
  },
  {
    name: "store a repeated parcel again",
    file: "services/shard/engine/members/inlets.ts",
    from: "const seen = inlet.nextSequence - firstSequence;",
    to: "const seen = Math.min(inlet.nextSequence - firstSequence, 0);",
    suite: "test/simulation/members-faults.test.ts",
  },
  {
    name: "store a parcel that follows a lost one",
    file: "services/shard/engine/members/inlets.ts",
    from: "const seen = inlet.nextSequence - firstSequence;",
    to: "const seen = Math.max(inlet.nextSequence - firstSequence, 0);",
    suite: "test/simulation/members-faults.test.ts",
  },
  {
    name: "roll back in doubt, whatever the decider says",
    file: "services/shard/engine/transactions.ts",
    from: "result.value.phase === Phase.COMMITTED ? Phase.COMMITTED : Phase.ROLLED_BACK",
    to: "Phase.ROLLED_BACK",
    suite: "test/simulation/link-stories.test.ts",
  },
  {
    name: "commit in doubt, whatever the decider says",
    file: "services/shard/engine/transactions.ts",
    from: "result.value.phase === Phase.COMMITTED ? Phase.COMMITTED : Phase.ROLLED_BACK",
    to: "Phase.COMMITTED",
    suite: "test/simulation/link-stories.test.ts",
  },
  {
    name: "commit an ack of a message that was taken back",
    file: "services/shard/engine/transactions.ts",
    from: "if (found < runs.reduce((sum, { count }) => sum + count, 0))",
    to: "if (false)",
    suite: "test/simulation/jms-faults.test.ts",
  },
  {
    name: "call a service without recording the intent",
    file: "services/shard/engine/dispatcher.ts",
    from: 'step.record({ $case: "begun", value: { queueId: queue.id, spans } });',
    to: "",
    suite: "test/simulation/connectors-faults.test.ts",
  },
];
