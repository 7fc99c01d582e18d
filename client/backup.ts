// Moves a backup between the broker and a file, a page at a time.
import type { BackupDefinitions, BackupHead, RestoreRequest } from "../gen/relais/v1/backup.js";
import { asRelaisError, RelaisError } from "../lib/errors/relais-error.js";
import { aBoolean, aFunction, aLabel, aSignal, aText, checkSettings, checkValue } from "../lib/errors/settings.js";
import { abortError } from "./abort.js";
import { BackupFile, type Block, countOf, writeBackupFile } from "./backup-file.js";
import type { Channel } from "./channel.js";

export interface BackupProgress {
  messages: number;
  /** During a backup it is an estimate, which may be too high. */
  total: number;
}

export interface BackupOptions {
  /** Called after each page. The next waits for a promise that it returns. */
  onProgress?: (progress: BackupProgress) => unknown;
  signal?: AbortSignal;
}

export interface RestoreOptions extends BackupOptions {
  /** Allows destinations that hold messages. The backup's go behind them. */
  append?: boolean;
  /** A backup is restored only once under each name, so a new name restores it again. */
  run?: string;
}

export interface BackupReport {
  /** The moment that it holds. */
  atMs: number;
  messages: number;
  bytes: number;
  /** XA branches that were in doubt. The backup has them as if they were rolled back. */
  preparedXids: string[];
}

export interface RestoreReport extends Omit<BackupReport, "bytes"> {
  /** How many of `messages` an earlier restore had stored. */
  skipped: number;
  /** What was not restored as it was. */
  notes: string[];
}

const commonRules = { onProgress: aFunction, signal: aSignal };

export async function backUp(channel: Channel, path: string, options: BackupOptions): Promise<BackupReport> {
  checkValue("A backup's file", path, aText);
  checkSettings("backup", options, commonRules);
  const report: BackupReport = { atMs: 0, messages: 0, bytes: 0, preparedXids: [] };
  async function* blocks(): AsyncGenerator<Block> {
    const begun = await channel.call({ $case: "beginBackup", value: {} }, "beginBackup");
    const head = begun.head as BackupHead;
    Object.assign(report, { atMs: head.atMs, preparedXids: head.preparedXids });
    try {
      yield { $case: "head", value: head };
      for (let cursor of begun.cursors) {
        while (cursor.length > 0) {
          if (options.signal?.aborted) throw abortError("The backup", "refused");
          const { messages, next } = await channel.call({ $case: "readBackup", value: { cursor } }, "readBackup");
          cursor = next;
          if (!messages?.runs.length) continue;
          yield { $case: "messages", value: messages };
          report.messages += countOf(messages);
          await options.onProgress?.({ messages: report.messages, total: begun.estimate });
        }
      }
      yield { $case: "end", value: report.messages };
    } finally {
      // The shards end it by themselves if this does not reach them.
      channel.tell({ $case: "endBackup", value: { id: head.id } }).catch(() => {});
    }
  }
  report.bytes = await writeBackupFile(path, blocks());
  return report;
}

export async function restore(channel: Channel, path: string, options: RestoreOptions): Promise<RestoreReport> {
  checkValue("A backup's file", path, aText);
  checkSettings("restore", options, { ...commonRules, append: aBoolean, run: aLabel });
  const file = await BackupFile.open(path);
  try {
    let [head, total]: [BackupHead | undefined, number] = [undefined, 0];
    for await (const block of file.blocks()) {
      if (options.signal?.aborted) throw abortError("The restore", "refused");
      if (block.$case === "head") head = block.value;
      else if (block.$case === "end") total = block.value;
    }
    return await load(channel, file, head as BackupHead, total, options);
  } finally {
    await file.close();
  }
}

async function load(
  channel: Channel,
  file: BackupFile,
  head: BackupHead,
  total: number,
  options: RestoreOptions,
): Promise<RestoreReport> {
  const { append = false, run: name = "", signal, onProgress } = options;
  const report: RestoreReport = {
    atMs: head.atMs,
    messages: 0,
    skipped: 0,
    preparedXids: head.preparedXids,
    notes: [],
  };
  const run = `${head.id} ${name}`.trim();
  let [step, nextStep] = [0, 0];
  try {
    for await (const block of file.blocks()) {
      if (signal?.aborted) throw abortError("The restore", "refused");
      const count = block.$case === "messages" ? countOf(block.value) : 0;
      if (step < nextStep) report.skipped += count;
      else {
        const done = await channel.call(
          { $case: "restore", value: { run, step, append, content: contentOf(block, head) } },
          "restore",
        );
        nextStep = done.nextStep;
        report.notes.push(...done.notes);
      }
      step++;
      report.messages += count;
      if (count > 0) await onProgress?.({ messages: report.messages, total });
    }
  } catch (error) {
    if (step === 0) throw error;
    const { code, message } = asRelaisError(error);
    throw new RelaisError(
      code,
      `${message} ${report.messages} of ${total} messages are restored. Repeat the restore to do the rest.`,
      "unknown",
    );
  }
  return report;
}

/** Users come last, since the first user ends all connections that have no login, and lets the apps in. */
function contentOf(block: Block, { definitions, accessJson }: BackupHead): RestoreRequest["content"] {
  if (block.$case === "head") return { $case: "definitions", value: definitions as BackupDefinitions };
  return block.$case === "messages" ? block : { $case: "accessJson", value: accessJson };
}
