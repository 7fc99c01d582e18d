import type { LaneTicket, Sent } from "../../../gen/relais/v1/broker.js";
import { RelaisError } from "../../../lib/errors/relais-error.js";
import { checkFairShare } from "./fair-share.js";
import type { Step } from "./step.js";

const lanesMax = 200_000;
const idleMsMax = 24 * 3_600_000;
/** Clients that crash leave their lanes open. If those pile up, they are forgotten sooner. */
const crowdedIdleMsMax = 10 * 60_000;

export function openLane(step: Step, user: string): number {
  if (step.state.lanes.size >= lanesMax) {
    throw new RelaisError(
      "LIMIT_REACHED",
      `The shard has ${lanesMax} open lanes. Close connections that you do not use.`,
    );
  }
  checkFairShare(user, "open lanes", lanesMax, step.state.lanes, (lane) => lane.user === user);
  const id = step.state.nextLane;
  step.record({ $case: "laneOpened", value: { id, user } });
  return id;
}

export function closeLane(step: Step, id: number): void {
  if (step.state.lanes.has(id)) step.record({ $case: "laneClosed", value: id });
}

export function forgetIdleLanes(step: Step): void {
  const limitMs = step.state.lanes.size >= lanesMax / 2 ? crowdedIdleMsMax : idleMsMax;
  for (const [id, lane] of step.state.lanes) {
    lane.usedAtMs ??= step.steadyMs;
    if (step.steadyMs - lane.usedAtMs > limitMs) closeLane(step, id);
  }
}

/** The first answer to a send that is a repeat, or undefined if it is the lane's next. Throws if it is neither. */
export function earlierAnswer(step: Step, ticket: LaneTicket, count: number): Sent | undefined {
  const lane = step.state.lanes.get(ticket.lane);
  if (lane === undefined) throw new RelaisError("LANE_BROKEN", `Lane ${ticket.lane} is closed or forgotten.`);
  lane.usedAtMs = step.steadyMs;
  if (ticket.number === lane.nextNumber) return undefined;
  if (ticket.number > lane.nextNumber) {
    throw new RelaisError("LANE_BROKEN", `Lane ${ticket.lane} expects send ${lane.nextNumber}, not ${ticket.number}.`);
  }
  if (ticket.number <= lane.answeredThrough) {
    throw new RelaisError("LANE_BROKEN", `The answer to send ${ticket.number} is forgotten.`, "unknown");
  }
  return lane.refusals.get(ticket.number) ?? { stored: count, refusal: undefined };
}
