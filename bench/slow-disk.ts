// Preloaded into a cluster's processes, it makes each sync of a file take 2 ms longer.
import fs from "node:fs";
import { syncBuiltinESMExports } from "node:module";

const { fdatasync } = fs;
fs.fdatasync = ((descriptor, done) => fdatasync(descriptor, (error) => setTimeout(done, 2, error))) as typeof fdatasync;
syncBuiltinESMExports();
