import type { Command } from "commander";
import type { BackupOptions, BackupReport, RestoreOptions, RestoreReport } from "../../client/index.js";
import { type ClientFlags, clientCommand, reporting } from "./connected.js";
import { stopSignal } from "./stop-signal.js";

const progressMs = 1000;

export function addBackupCommands(program: Command): void {
  clientCommand(program, "backup", "Write all definitions and messages, as they are at one moment, to a file.")
    .argument("<file>", "it is replaced only once the backup is whole")
    .action((file: string, flags: ClientFlags) =>
      reporting(
        flags,
        ({ admin }) => admin.backup(file, watched("read")),
        (report) => printBackup(file, report),
      ),
    );
  clientCommand(program, "restore", "Check a backup, and load it. If it is repeated, it does only what is left.")
    .argument("<file>")
    .option("--append", "allow destinations that hold messages, and put the backup's behind them")
    .option("--run <name>", "restore it again, although this broker has had it before")
    .action((file: string, { append, run, ...flags }: ClientFlags & RestoreOptions) =>
      reporting(flags, ({ admin }) => admin.restore(file, { append, run, ...watched("restored") }), printRestore),
    );
}

/** Progress goes to standard error, which leaves the output to the report. An interrupt ends the job cleanly. */
function watched(verb: string): BackupOptions {
  const interrupt = new AbortController();
  void stopSignal().then(() => interrupt.abort());
  let shownAtMs = -Infinity;
  return {
    signal: interrupt.signal,
    onProgress({ messages, total }) {
      if (performance.now() - shownAtMs < progressMs) return;
      shownAtMs = performance.now();
      console.error(`${verb} ${messages} of ${total} messages (${Math.floor((100 * messages) / total)}%)`);
    },
  };
}

function printBackup(file: string, { messages, bytes, atMs, preparedXids }: BackupReport): string {
  const summary = `${file} has ${messages} messages in ${bytes} bytes, as of ${new Date(atMs).toISOString()}.`;
  return [summary, ...branchNotes(preparedXids)].join("\n");
}

function printRestore({ messages, skipped, atMs, preparedXids, notes }: RestoreReport): string {
  return [
    `Restored ${messages - skipped} messages, as of ${new Date(atMs).toISOString()}.`,
    ...(skipped > 0 ? [`${skipped} had been restored before. To restore them again, give --run a new name.`] : []),
    ...notes,
    ...branchNotes(preparedXids),
  ].join("\n");
}

function branchNotes(xids: readonly string[]): string[] {
  return xids.map(
    (xid) => `The XA branch ${JSON.stringify(xid)} was in doubt, and is in the backup as if rolled back.`,
  );
}
