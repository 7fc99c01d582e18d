import { createHash } from "node:crypto";
import { readdir, readFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { extname, join } from "node:path";
import { packageRoot } from "../../../lib/config/package-root.js";
import { quote, RelaisError } from "../../../lib/errors/relais-error.js";
import type { Reply } from "./route.js";

const folder = "services/console";
const libraries = ["preact", "preact/hooks", "preact/jsx-runtime"];
const contentTypes: Record<string, string> = { ".css": "text/css", ".svg": "image/svg+xml" };

// Addresses are relative, so that a proxy can put the console under a path.
const importMap = JSON.stringify({
  imports: Object.fromEntries(libraries.map((name) => [name, `./assets/${name}.js`])),
});

const page: Reply = {
  status: 200,
  contentType: "text/html; charset=utf-8",
  headers: {
    "content-security-policy": [
      "default-src 'none'",
      `script-src 'self' 'sha256-${createHash("sha256").update(importMap).digest("base64")}'`,
      ...["style-src", "img-src", "connect-src"].map((kind) => `${kind} 'self'`),
      ...["base-uri", "form-action", "frame-ancestors", "trusted-types"].map((kind) => `${kind} 'none'`),
      // With no policy allowed, the browser refuses to turn any text into markup.
      "require-trusted-types-for 'script'",
    ].join("; "),
  },
  body: `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Relais</title>
<link rel="icon" href="assets/${folder}/logo.svg">
<link rel="stylesheet" href="assets/${folder}/style.css">
<script type="importmap">${importMap}</script>
<script type="module" src="assets/${folder}/main.js"></script>
<body><noscript>The Relais console needs JavaScript.</noscript></body>
</html>
`,
};

let files: Map<string, string> | undefined;

/** Only listed files are served, so no part of a request's path reaches the file system. */
export async function serveAsset(path: string): Promise<Reply> {
  if (path === "/") return page;
  files ??= await listFiles();
  const file = files.get(path);
  if (file === undefined) throw new RelaisError("NOT_FOUND", `The console has no file ${quote(path)}.`);
  const contentType = `${contentTypes[extname(file)] ?? "text/javascript"}; charset=utf-8`;
  return { status: 200, body: await readFile(file), contentType };
}

async function listFiles(): Promise<Map<string, string>> {
  const { resolve } = createRequire(import.meta.url);
  const built = join(packageRoot, "dist");
  const own = (await readdir(join(built, folder))).filter((name) => /\.(js|css|svg)$/.test(name));
  const paths = [...own.map((name) => `${folder}/${name}`), "lib/telemetry/rates.js", "lib/connectors/counts.js"];
  return new Map([
    ...paths.map((path) => [`/assets/${path}`, join(built, path)] as const),
    ...libraries.map((name) => [`/assets/${name}.js`, resolve(name)] as const),
  ]);
}
