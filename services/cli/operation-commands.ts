import type { Command } from "commander";
import type { ConnectionMatch, ExplainResponse, ListConnectionsResponse } from "../../client/index.js";
import { parseSize } from "../../lib/config/size.js";
import { RelaisError } from "../../lib/errors/relais-error.js";
import { timerMsMax } from "../../lib/errors/settings.js";
import { duration, explained, integer } from "./arguments.js";
import type { BenchFlags } from "./bench.js";
import { type ClientFlags, clientCommand, reporting } from "./connected.js";
import { printable, table } from "./table.js";
import type { TopFlags } from "./top.js";

export function addOperationCommands(program: Command): void {
  const command = (name: string, description: string): Command => clientCommand(program, name, description);

  command("explain", "Say why a destination's messages are not moving, and what to do.")
    .argument("<address>", "such as queue:orders")
    .action((address: string, flags: ClientFlags) =>
      reporting(flags, ({ admin }) => admin.explain(address), printExplanation),
    );
  command("top", "Watch the deepest and busiest queues. Without a terminal it prints one table.")
    .argument("[address]", "only this queue or topic")
    .option("--interval <duration>", "between tables (default: 1s)", duration(timerMsMax))
    .option("--count <tables>", "stop after this many", integer(1, Number.MAX_SAFE_INTEGER))
    .action(async (address: string | undefined, flags: TopFlags) => (await import("./top.js")).runTop(address, flags));
  command("connections", "List the connections of all connection managers.").action((flags: ClientFlags) =>
    reporting(flags, ({ admin }) => admin.connections(), printConnections),
  );
  command("disconnect", "End connections for good, and take back their messages.")
    .argument("[id]", "as in relais connections or relais explain")
    .option("--of-user <name>", "all of this user's")
    .option("--of-client-id <id>", "the one with this client id")
    .action((id: string | undefined, flags: ClientFlags & { ofUser?: string; ofClientId?: string }) =>
      reporting(
        flags,
        async ({ admin }) => {
          const count = await admin.disconnect({
            id,
            user: flags.ofUser,
            clientId: flags.ofClientId,
          } as ConnectionMatch);
          if (count === 0) throw new RelaisError("NOT_FOUND", "No connection matches. See: relais connections");
          return { count };
        },
        ({ count }) => `disconnected ${count}`,
      ),
    );
  command("bench", "Measure throughput and latency through a queue of its own, which it deletes afterwards.")
    .option("--size <size>", "of each body (default: 1KiB)", explained(parseSize))
    .option("--window <count>", "sends that are unconfirmed at once (default: 1000)", integer(1, 100_000))
    .option(
      "--duration <duration>",
      "how long to measure, after a fifth of that to warm up (default: 5s)",
      duration(timerMsMax),
    )
    .option("--members <count>", "how many shards hold the queue (default: 1)", integer(1, 256))
    .action(async (flags: BenchFlags) => (await import("./bench.js")).runBench(flags));
}

function printExplanation({ address, findings, consumers }: ExplainResponse): string {
  const paragraphs = findings.map((finding) => {
    const subject = finding.address === address ? "" : `${finding.address}: `;
    return [subject + finding.text, ...(finding.advice ? [`  ${finding.advice}`] : [])].map(printable).join("\n");
  });
  const rows = consumers.map((each) => [
    each.connection || "-",
    each.address,
    each.state,
    each.held,
    each.prefetch || "-",
    each.selector,
  ]);
  if (rows.length > 0)
    paragraphs.push(table([["CONNECTION", "ADDRESS", "STATE", "HELD", "PREFETCH", "SELECTOR"], ...rows]));
  return paragraphs.join("\n\n");
}

function printConnections({ connections, total }: ListConnectionsResponse): string {
  const rows = connections.map((each) => {
    const since = new Date(each.sinceMs).toISOString();
    const { id, user, clientId, protocol, from, manager, consumers, sent } = each;
    return [id, user || "-", clientId || "-", protocol, from, manager, since, consumers, sent];
  });
  const more = total > rows.length ? `\nand ${total - rows.length} more` : "";
  return (
    table([["ID", "USER", "CLIENT ID", "PROTOCOL", "FROM", "MANAGER", "SINCE", "CONSUMERS", "SENT"], ...rows]) + more
  );
}
