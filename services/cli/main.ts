#!/usr/bin/env node
import { Command } from "commander";
import { packageVersion } from "../../lib/config/package-root.js";
import { RelaisError } from "../../lib/errors/relais-error.js";
import { addAdminCommands } from "./admin-commands.js";
import { addChartCommands } from "./chart-commands.js";
import { addConnectorCommands } from "./connector-commands.js";
import { addJndiCommand } from "./jndi.js";
import { addMessageCommands } from "./message-commands.js";
import { addOperationCommands } from "./operation-commands.js";
import { addRecoveryCommands } from "./recovery-commands.js";
import { addServerCommands } from "./server-commands.js";

const program = new Command("relais")
  .description("A clustered, highly available message broker.")
  .version(packageVersion())
  .showHelpAfterError("Add --help to see how it is used.");
addServerCommands(program);
addMessageCommands(program);
addAdminCommands(program);
addJndiCommand(program);
addOperationCommands(program);
addConnectorCommands(program);
addRecoveryCommands(program);
addChartCommands(program);

// A reader that has seen enough, such as `head`, is no fault. Those who write learn of it from their callbacks.
process.stdout.on("error", () => {});

let json = false;
program.hook("preAction", (_, command) => {
  json = command.opts().json === true;
});

try {
  await program.parseAsync();
} catch (error) {
  if (!(error instanceof RelaisError)) throw error;
  const { code, message, outcome } = error;
  const doubt = outcome === "unknown" ? ", outcome unknown" : "";
  console.error(json ? JSON.stringify({ error: { code, message, outcome } }) : `relais: ${message} (${code}${doubt})`);
  process.exit(1);
}
