import { byPodName } from "../../lib/coordination/cluster-view.js";
import type { Copy, VolumeReport } from "../shard/recovery/volume-report.js";
import { isAhead, isRepaired } from "../shard/replication/log-match.js";

export interface PodCopy extends Copy {
  readonly pod: string;
}

export function copiesOf(reports: readonly VolumeReport[], shard: number): PodCopy[] {
  return reports.flatMap(({ pod, copies }) => copies.flatMap((copy) => (copy.shard === shard ? { ...copy, pod } : [])));
}

/** A repaired copy has holes, so it ranks below any that is whole, and above only those that are empty. */
export function bestFirst(left: PodCopy, right: PodCopy): number {
  const rank = (copy: Copy): number => (copy.end === 0 ? 0 : isRepaired(copy) ? 1 : 2);
  const byLog = Number(isAhead(right, left)) - Number(isAhead(left, right));
  // Pods answer in any order, and a preview must name the copy that the real run will take.
  return rank(right) - rank(left) || byLog || byPodName(left.pod, right.pod);
}
