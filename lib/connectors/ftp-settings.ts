import type { z } from "zod";
import { duration, flag, section } from "../config/schema.js";
import { timerMsMax } from "../errors/settings.js";
import { checkSecurity, maxSize, oneOf, type ServerSettings, serverShape } from "./server-settings.js";
import { connectorSchema, line, paceShape, retrySettings, waitTime } from "./settings.js";

export type FolderSettings = ServerSettings & { folder?: string };

const folderShape = { ...serverShape("ftp"), folder: line };

const outShape = {
  ...paceShape,
  retry: retrySettings,
  tag: flag,
  source: section(folderShape)
    .refine(({ url, folder }) => url !== undefined && folder !== undefined, "it needs url and folder")
    .superRefine(checkSecurity) as z.ZodType<FolderSettings>,
};

const inShape = {
  afterwards: oneOf("move", "delete"),
  moveTo: line,
  marker: line.regex(/^\.[\w.-]+$/, "it must be an ending such as .ready"),
  // Servers tell a file's time in seconds.
  settle: duration(1000, timerMsMax),
  poll: waitTime,
  maxSize,
};

export const ftpSchema = connectorSchema({ ...folderShape, ...outShape, ...inShape }, "url")
  .superRefine(checkSecurity)
  .refine(
    ({ tag, concurrency = 1 }) => tag !== false || concurrency === 1,
    "without a tag, concurrency must be 1, or two files could get one name",
  )
  .superRefine((settings, context) => {
    const [foreign, way] = settings.from === undefined ? [outShape, "from"] : [inShape, "to"];
    for (const name of Object.keys(foreign).filter((each) => each in settings))
      context.addIssue({ code: "custom", path: [name], message: `only a connector with ${way} has it` });
  });

export type FtpSettings = z.infer<typeof ftpSchema>;
