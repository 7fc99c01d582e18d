// Drives transactions over their shards. It keeps no state, so any connection manager can repeat any of this.

import type { TransactionId } from "../../gen/relais/internal/v1/journal.js";
import { Phase, type Verdict } from "../../gen/relais/internal/v1/requests.js";
import type { ResolveRequest } from "../../gen/relais/v1/admin.js";
import type { Commit, TransactionPart } from "../../gen/relais/v1/broker.js";
import { denied } from "../../lib/access/rights.js";
import { quote, RelaisError } from "../../lib/errors/relais-error.js";
import { aKey, checkValue } from "../../lib/errors/settings.js";
import type { ShardLink } from "../../lib/routing/shard-link.js";
import type { Asker } from "./catalog.js";
import { checkRuns, type Gateway } from "./gateway.js";

/** Returns false if it was `early`, and has done nothing because a send is missing. */
export async function commit(
  gateway: Gateway,
  id: TransactionId,
  { parts, xid }: Commit,
  early: boolean,
  { pass: { guard }, timeoutMs }: Asker,
): Promise<boolean> {
  checkParts(gateway, parts);
  if (xid !== "") checkValue("An xid", xid, aKey);
  const [own, ...others] = parts as [TransactionPart, ...TransactionPart[]];
  const participants = others.map(({ shard }) => shard);
  const decider = gateway.linkTo(own.shard);
  const prepare = (part: TransactionPart): Promise<Verdict> => {
    const roles = part === own ? { participants } : { decider: own.shard, participants: [] };
    return gateway
      .linkTo(part.shard)
      .ask({ $case: "prepare", value: { id, part, xid, early, ...roles }, guard }, "verdict", timeoutMs);
  };

  const unanswered = ({ message }: RelaisError): Verdict => ({
    phase: Phase.UNSPECIFIED,
    reason: message.replace(/\.$/, ""),
  });
  // With nothing to wait for, the request leaves in one write with the sends before it, and shares their sync.
  const votes = others.length === 0 ? [] : await Promise.all(others.map((part) => prepare(part).catch(unanswered)));
  const against = votes.find(({ phase }) => phase !== Phase.PREPARED && phase !== Phase.COMMITTED);
  // Even a rollback is the decider's to declare, since an earlier attempt at this commit may have got further.
  const verdict = await (against ? conclude(decider, id, Phase.UNSPECIFIED, timeoutMs) : prepare(own)).catch(asUnknown);
  if (verdict.phase === Phase.PREPARED || verdict.phase === Phase.OPEN) return verdict.phase === Phase.PREPARED;
  await finish(gateway, decider, id, participants, verdict.phase, false, timeoutMs);
  if (verdict.phase === Phase.COMMITTED) return true;
  if (verdict.phase === Phase.UNSPECIFIED)
    throw new RelaisError("ILLEGAL_STATE", "The transaction's outcome is forgotten.", "unknown");
  throw new RelaisError("TRANSACTION_ROLLED_BACK", `The transaction was rolled back: ${(against ?? verdict).reason}.`);
}

export async function rollback(
  gateway: Gateway,
  id: TransactionId,
  shards: number[],
  timeoutMs: number,
): Promise<void> {
  const links = Array.from(new Set(shards), (shard) => gateway.knownLink(shard));
  await Promise.all(links.map((link) => conclude(link, id, Phase.UNSPECIFIED, timeoutMs)));
}

export async function resolveBranch(gateway: Gateway, request: ResolveRequest, asker: Asker): Promise<void> {
  const { pass, timeoutMs } = asker;
  const { xid, commit: committing, blameless } = request;
  const blame = !committing && !blameless;
  checkValue("An xid", xid, aKey);
  const wanted = committing ? Phase.COMMITTED : Phase.ROLLED_BACK;
  let outcome = Phase.UNSPECIFIED;
  const found = await gateway
    .search(async (link) => {
      const branches = await link.ask({ $case: "findBranches", value: xid }, "branches", timeoutMs);
      if (outcome !== wanted) outcome = branches.outcome || outcome;
      if (branches.prepared[0] !== undefined) return { link, ...branches.prepared[0] };
      throw new RelaisError("NOT_FOUND", `No branch with the xid ${quote(xid)} is prepared.`);
    })
    .catch((error: RelaisError) => {
      if (error.code !== "NOT_FOUND" || outcome === Phase.UNSPECIFIED) throw error;
    });
  if (found !== undefined) {
    const id = found.id as TransactionId;
    if (!pass.owns(id.owner)) throw denied(pass.user, `resolve the branch ${quote(xid)}, which is another user's`);
    ({ phase: outcome } = await conclude(found.link, id, wanted, timeoutMs, blame).catch(asUnknown));
    // Another has resolved it meanwhile, and the slot has moved on. The outcome is then kept under the xid.
    if (outcome === Phase.UNSPECIFIED) return resolveBranch(gateway, request, asker);
    await finish(gateway, found.link, id, found.participants, outcome, blame, timeoutMs);
  }
  if (outcome === wanted) return;
  if (committing) throw new RelaisError("TRANSACTION_ROLLED_BACK", `The branch ${quote(xid)} has been rolled back.`);
  throw new RelaisError("ILLEGAL_STATE", `The branch ${quote(xid)} has been committed.`);
}

/** The decision stands whatever happens here. A participant that misses it is told by the decider, or asks. */
async function finish(
  gateway: Gateway,
  decider: ShardLink,
  id: TransactionId,
  participants: number[],
  decision: Phase,
  blame: boolean,
  timeoutMs: number,
): Promise<void> {
  if (participants.length === 0) return;
  const phase = decision === Phase.COMMITTED ? decision : Phase.ROLLED_BACK;
  // Half the time, so that the client hears of the decision before it gives up.
  const told = await Promise.allSettled(
    participants.map((shard) => conclude(gateway.linkTo(shard), id, phase, timeoutMs / 2, blame)),
  );
  if (phase === Phase.COMMITTED && told.every(({ status }) => status === "fulfilled"))
    decider.notify({ $case: "forget", value: id });
}

function conclude(
  link: ShardLink,
  id: TransactionId,
  phase: Phase,
  timeoutMs: number,
  blame = false,
): Promise<Verdict> {
  return link.ask(
    { $case: "conclude", value: { id, phase, blame: blame && phase === Phase.ROLLED_BACK } },
    "verdict",
    timeoutMs,
  );
}

function asUnknown({ code, message }: RelaisError): never {
  throw new RelaisError(code, message, code === "PERMISSION_DENIED" ? "refused" : "unknown");
}

function checkParts(gateway: Gateway, parts: readonly TransactionPart[]): void {
  const misplaced = parts.some(({ shard, acks }) => acks.some(({ queue }) => queue?.shard !== shard));
  const repeated = parts.some(({ acks }) => new Set(acks.map(({ queue }) => queue?.id)).size < acks.length);
  if (
    parts.length === 0 ||
    misplaced ||
    repeated ||
    new Set(parts.map(({ shard }) => gateway.knownLink(shard))).size < parts.length
  ) {
    throw new RelaisError(
      "INVALID_ARGUMENT",
      "A commit needs one part for each of its shards, with one ack for each queue of that shard.",
    );
  }
  checkRuns(parts.flatMap(({ acks }) => acks.flatMap(({ runs }) => runs)));
}
