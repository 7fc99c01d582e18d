import type { Command } from "commander";
import type { ConnectorStatus } from "../../gen/relais/v1/operations.js";
import { putAsideOf } from "../../lib/connectors/counts.js";
import { type ClientFlags, clientCommand, reporting } from "./connected.js";
import { printable, table } from "./table.js";

interface SwitchFlags extends ClientFlags {
  readonly accepting?: boolean;
  readonly sending?: boolean;
}

export function addConnectorCommands(program: Command): void {
  const connectors = program.command("connectors").description("List, stop and start routes and connectors.");
  clientCommand(connectors, "list", "Show what each is doing. This is the default.", { isDefault: true }).action(
    (flags: ClientFlags) => reporting(flags, ({ admin }) => admin.connectors(), printConnectors),
  );
  const verbs = { stop: "Stop one, and wait for its calls in progress.", start: "Start one that was stopped." };
  for (const verb of ["stop", "start"] as const)
    clientCommand(connectors, verb, verbs[verb])
      .argument("<name>", "as in the configuration")
      .option("--accepting", "its queue's taking of sends")
      .option("--sending", "its carrying of messages (the default)")
      .action((name: string, flags: SwitchFlags) =>
        reporting(
          flags,
          ({ admin }) => admin[`${verb}Connector`](name, { accepting: flags.accepting, sending: flags.sending }),
          () => "",
        ),
      );
}

function printConnectors(connectors: ConnectorStatus[]): string {
  const rows = connectors.map(({ name, type, from, to, state, accepting, owner, inProgress, counts }) => [
    ...[name, type, from, to, accepting === false ? `${state}, not accepting` : state, owner || "-"],
    ...[inProgress, counts?.delivered ?? 0, counts?.retried ?? 0, putAsideOf(counts)],
  ]);
  const headings = ["NAME", "TYPE", "FROM", "TO", "STATE", "OWNER", "IN PROGRESS", "DELIVERED", "RETRIED", "PUT ASIDE"];
  const faults = connectors.filter(({ fault }) => fault).map(({ name, fault }) => printable(`${name}: ${fault}`));
  return [table([headings, ...rows]), ...faults].join("\n\n");
}
