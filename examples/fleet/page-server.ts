// Serves the page's files. The positions reach the page straight from the broker.
import { readFileSync } from "node:fs";
import type { RequestListener } from "node:http";
import { createRequire } from "node:module";

const read = (path: string): Buffer => readFileSync(new URL(path, import.meta.url));

export function servePage(stompUrl: string): RequestListener {
  const files = new Map<string | undefined, [type: string, content: Buffer | string]>([
    ["/", ["text/html", read("../../../examples/fleet/page/index.html")]],
    ["/style.css", ["text/css", read("../../../examples/fleet/page/style.css")]],
    ["/page.js", ["text/javascript", read("page/page.js")]],
    ["/stomp.js", ["text/javascript", readFileSync(createRequire(import.meta.url).resolve("@stomp/stompjs"))]],
    ["/settings.json", ["application/json", JSON.stringify({ stompUrl })]],
  ]);
  return (request, response) => {
    const [type, content] = files.get(request.url) ?? ["text/plain"];
    response.writeHead(content === undefined ? 404 : 200, {
      "content-type": `${type}; charset=utf-8`,
      "content-security-policy": `default-src 'self'; connect-src 'self' ${stompUrl}`,
    });
    response.end(content ?? "Not found");
  };
}
