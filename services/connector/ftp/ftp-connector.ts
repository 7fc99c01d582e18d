import type { FtpSettings } from "../../../lib/connectors/ftp-settings.js";
import type { Run } from "../job.js";
import { Collector } from "./inbound.js";
import { sendFiles } from "./outbound.js";

export const run: Run<FtpSettings> = (job) =>
  job.settings.from === undefined ? new Collector(job).run() : sendFiles(job);
