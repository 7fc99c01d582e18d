import type { Finding } from "../../../gen/relais/v1/operations.js";
import { quote } from "../../../lib/errors/relais-error.js";
import { deadLetterSuffix } from "../../../lib/message/address.js";
import { counted, finding, managedAs, shellWord } from "./finding.js";
import type { Watched, WatchedConsumer } from "./watched.js";

const namedMax = 3;

type Say = (cause: Parameters<typeof finding>[0], text: string, advice?: string) => void;

export function queueFindings(queue: Watched, nowMs: number): Finding[] {
  const { address, staged, locked, delayed, deadLetters } = queue;
  const findings: Finding[] = [];
  const say: Say = (cause, text, advice) => findings.push(finding(cause, address, text, advice));
  const managed = managedAs(address, queue.topic);

  if (queue.deliveryPaused) say("paused", "Delivery is paused.", `Run: relais resume ${managed} --delivery`);
  else aboutConsumers(queue, say);
  aboutGroups(queue, nowMs, say);
  if (queue.full !== "")
    say(
      "full",
      `Sends are refused. ${queue.full}`,
      `Consume or purge, or run: relais set ${managed} limits.bytes=SIZE limits.messages=COUNT`,
    );
  const isFlowing = queue.acked > 0;
  if (queue.discarded > 0 && queue.discarded > queue.acked)
    say(
      "discarding",
      `${counted(queue.discarded, "message")} went unconsumed in the last second: expired, replaced by a newer value, dropped at a limit or purged.`,
      `If that is not meant, see their time to live, and the settings in: relais show ${managed}`,
    );
  if (staged > 0 && !isFlowing)
    say(
      "in-transaction",
      `${counted(staged, "message")} will appear when the producer's transaction commits.`,
      "Commit it. It is rolled back when its connection ends. See also: relais xa list",
    );
  if (locked > 0 && !isFlowing)
    say(
      "in-transaction",
      `A prepared transaction holds ${counted(locked, "message")}.`,
      "Its transaction manager should resolve it. See: relais xa list",
    );
  if (delayed > 0) {
    const due = `${counted(delayed, "message")} cannot be delivered yet. The next is due ${after(queue.nextDueMs - nowMs)}`;
    if (queue.nextIsRetry)
      say(
        "delayed",
        `${due}, as a retry after a consumer failed on it.`,
        `See the consumer's log, and: relais browse ${shellWord(address)} --all --json`,
      );
    else say("delayed", `${due}, as its producer asked.`, "Wait, or remove them with relais purge.");
  }
  if (findings.length === 0) {
    const size = queue.ready + queue.held + queue.waiting;
    if (isFlowing || size > 0)
      say("flowing", `Nothing holds it up: ${rates(queue)}, and ${size.toLocaleString("en")} are left.`);
    else say("empty", `It is empty, and has ${counted(queue.consumers.length, "consumer")}.`);
  }
  if (deadLetters > 0) {
    const letters = shellWord(address + deadLetterSuffix);
    say(
      "dead-letters",
      `It has ${counted(deadLetters, "dead letter")}.`,
      `See why with: relais browse ${letters} --json. Once that is mended, run: relais redrive ${letters}`,
    );
  }
  return findings;
}

function aboutConsumers(queue: Watched, say: Say): void {
  const { address, consumers, ready, waiting } = queue;
  const backlog = counted(ready + waiting, "message");
  const inState = (wanted: string): WatchedConsumer[] => consumers.filter(({ status }) => status.state === wanted);
  const [open, stopped] = [inState("ready"), inState("stopped")];
  const hasBacklog = ready > 0 && queue.readyBefore > 0;

  // Consumers that poll are attached for a moment only.
  if (consumers.length === 0 && ready + waiting > 0 && queue.acked === 0) {
    const advice = address.endsWith(deadLetterSuffix)
      ? `Look at them, and then run: relais redrive ${shellWord(address)}`
      : "Start a consumer, or check the address, login and rights of the one that should be there.";
    say("no-consumer", `It has ${backlog} waiting, and no consumer.`, advice);
    return;
  }
  if (hasBacklog && stopped.length > 0 && stopped.length + inState("standby").length === consumers.length) {
    say(
      "consumer-stopped",
      `It has ${backlog} waiting, and its consumers' connections are stopped.`,
      "The app must call start() on its connection.",
    );
    return;
  }
  const isBehindGroup = ({ status }: WatchedConsumer): boolean =>
    status.state !== "full" && queue.groups.some(({ retryAtMs }) => retryAtMs === 0);
  const stuck = consumers.filter((each) => each.status.held > 0 && each.settled === 0 && !isBehindGroup(each));
  // Among consumers that work, one that is busy with a message for a second is no fault.
  for (const { status } of stuck
    .filter(({ status }) => queue.acked === 0 || (status.state === "full" && status.held > 1))
    .slice(0, namedMax)) {
    const credit = status.state === "full" ? ", which is all its credit," : "";
    say(
      "consumer-stuck",
      `${nameOf(status.connection)} holds ${counted(status.held, "message")}${credit} and has acknowledged none in the last second.`,
      `Check that the app acks or commits, and is not hung. ${howToFree(status.connection)}`,
    );
  }
  if (queue.redelivered > 0 && queue.acked === 0 && consumers.some(({ settled }) => settled > 0))
    say(
      "failing",
      `Its consumers give everything back: ${counted(queue.redelivered, "message")} came again in the last second, and none was acknowledged.`,
      "See the consumer's log. With redelivery.attempts set, such messages become dead letters.",
    );
  if (hasBacklog && open.length > 0 && open.every(({ status }) => status.selector !== "")) {
    const selectors = Array.from(new Set(open.map(({ status }) => quote(status.selector))))
      .slice(0, namedMax)
      .join(", ");
    if (open.some(({ scanning }) => scanning))
      say(
        "searching",
        `The backlog of ${backlog} is still being searched for ${selectors}.`,
        "Ask again in a few seconds.",
      );
    else if (inState("full").length === 0)
      say(
        "no-match",
        `No consumer's selector matches the ${backlog} waiting. They have ${selectors}.`,
        `Compare the properties and their types with: relais browse ${shellWord(address)} --json`,
      );
  }
  const hasIdleHands = open.some(({ status }) => status.selector === "");
  if (hasBacklog && queue.acked > 0 && queue.entered > queue.left && !hasIdleHands && inState("full").length > 0) {
    say(
      "falling-behind",
      `Its consumers are too slow: ${rates(queue)}, and it has ${backlog} waiting.`,
      "Add consumers, or raise their concurrency or prefetch.",
    );
  }
}

function aboutGroups({ groups, address }: Watched, nowMs: number, say: Say): void {
  for (const { name, size, connection, retryAtMs, attempts, isLocked } of groups.slice(0, namedMax)) {
    const start = `The group ${quote(name)} has ${counted(size - 1, "message")} behind one that`;
    if (retryAtMs > 0)
      say(
        "group-blocked",
        `${start} has failed ${counted(attempts, "time")}, and is tried again ${after(retryAtMs - nowMs)}.`,
        `Mend the consumer, or set it aside with: relais move ${shellWord(address)} OTHER_QUEUE --selector "JMSMessageID = 'ID'"`,
      );
    else if (isLocked) say("group-blocked", `${start} a prepared transaction holds.`, "See: relais xa list");
    else say("group-blocked", `${start} is not acknowledged. ${nameOf(connection)} holds it.`, howToFree(connection));
  }
}

function nameOf(connection: string): string {
  return connection === "" ? "A consumer" : `The consumer on connection ${shellWord(connection)}`;
}

function howToFree(connection: string): string {
  const now =
    connection === ""
      ? ""
      : ` To take them back now, run: relais disconnect ${connection.startsWith("-") ? "-- " : ""}${shellWord(connection)}`;
  return `The setting ackDeadline takes such messages back in time.${now}`;
}

function rates({ entered, acked }: Watched): string {
  return `${entered.toLocaleString("en")} came and ${acked.toLocaleString("en")} were acknowledged in the last second`;
}

function after(ms: number): string {
  const seconds = Math.max(Math.ceil(ms / 1000), 1);
  if (seconds < 120) return `in ${seconds} s`;
  return seconds < 7200 ? `in ${Math.round(seconds / 60)} minutes` : `in ${Math.round(seconds / 3600)} hours`;
}
