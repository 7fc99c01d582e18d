import type { RouteSettings } from "../../../lib/connectors/ferry-settings.js";
import type { Run } from "../job.js";
import { sourceOf } from "../source.js";
import { Ferry } from "./ferry.js";

export const run: Run<RouteSettings> = (job) => {
  const { conversation, settings } = job;
  return Ferry.run(job, {
    ...sourceOf(job),
    source: conversation,
    target: conversation,
    to: settings.to,
    properties: settings.properties && new Map(Object.entries(settings.properties)),
    commit: (transaction) => transaction.commit(),
  });
};
