// The checks that a connection manager cannot make, since it does not know what an id names or who owns it.

import type { Interest } from "../../../gen/relais/internal/v1/journal.js";
import type { Guard, ShardRequest, Target } from "../../../gen/relais/internal/v1/requests.js";
import { covers, denied, ownerPrefix } from "../../../lib/access/rights.js";
import { RelaisError } from "../../../lib/errors/relais-error.js";
import { withoutDeadLetterSuffix } from "../../../lib/message/address.js";
import { targetOf } from "../../../lib/routing/definition.js";
import type { Destination } from "../state/destination.js";
import type { Queue } from "../state/queue.js";
import { checkFairShare } from "./fair-share.js";
import type { Step } from "./step.js";

const temporariesMax = 100_000;

export function authorize({ state }: Step, { kind, guard }: ShardRequest): void {
  if (guard === undefined) return;
  const at = (address = ""): Queue | undefined =>
    state.queuesByAddress.get(address) ?? state.queuesByAddress.get(withoutDeadLetterSuffix(address));
  const checkUse = (queue: Queue | undefined): void => queue && checkQueue(guard, queue, state.interestOf(queue));
  const checkTarget = (target: Target | undefined): void => {
    const destination = state.destinations.get(target?.root ?? "");
    if (destination !== undefined) checkTemporary(guard, destination);
    else if (target?.root === "") checkUse(at(target.address));
  };
  const checkLane = (id = 0): void => {
    if ((state.lanes.get(id)?.user ?? guard.user) !== guard.user)
      throw new RelaisError("LANE_BROKEN", `Lane ${id} is not this user's.`);
  };
  switch (kind?.$case) {
    case "store":
      checkLane(kind.value.ticket?.lane);
      break;
    case "closeLane":
      checkLane(kind.value);
      break;
    case "ack":
    case "nack":
    case "begin":
      checkUse(state.queues.get(kind.value.queue?.id ?? 0));
      break;
    case "prepare":
      for (const { queue } of kind.value.part?.acks ?? []) checkUse(state.queues.get(queue?.id ?? 0));
      break;
    case "attach":
      checkUse(state.queues.get(kind.value.queueId));
      checkOwner(guard, at(kind.value.subscribe?.address));
      if (kind.value.queueId === 0) checkTarget(kind.value.target);
      break;
    case "unsubscribe":
      checkOwner(guard, at(kind.value.address));
      break;
    case "show":
    case "examine":
      checkTarget(kind.value);
      break;
    case "browse":
    case "sift":
      checkTarget(kind.value.target);
      break;
    case "define":
      checkTarget(targetOf(kind.value));
      if (kind.value.owner !== "" && !state.destinations.has(kind.value.address))
        checkFairShare(guard.user, "temporary destinations", temporariesMax, state.destinations, ({ definition }) =>
          definition.owner.startsWith(ownerPrefix(guard.user)),
        );
      break;
  }
}

function checkQueue(guard: Guard, queue: Queue, interest: Interest | undefined): void {
  const address = interest?.pattern ?? queue.address;
  if (covers(guard.administer, address)) return;
  if (queue.destination.definition.owner !== "") checkTemporary(guard, queue.destination);
  else if (!isOwner(guard, interest) || !covers(guard.consume, address))
    throw denied(guard.user, "use that queue or subscription");
}

function checkOwner(guard: Guard, subscription: Queue | undefined): void {
  const interest = subscription?.interest;
  if (interest === undefined || covers(guard.administer, interest.pattern)) return;
  // One from before there were users belongs to those who may consume it.
  if (interest.user === guard.user || (interest.user === "" && covers(guard.consume, interest.pattern))) return;
  throw denied(guard.user, `touch ${subscription?.address}, which is another user's`);
}

function checkTemporary(guard: Guard, { definition: { address, owner } }: Destination): void {
  if (owner !== "" && !owner.startsWith(ownerPrefix(guard.user)) && !covers(guard.administer, address))
    throw denied(guard.user, `touch ${address}, which is another user's`);
}

function isOwner({ user }: Guard, interest: Interest | undefined): boolean {
  return !interest?.user || interest.user === user;
}
