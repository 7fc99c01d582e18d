import type { Gateway } from "../gateway.js";
import { jsonReply, type Route, readOnly } from "../http/route.js";
import { endpoints } from "./endpoints.js";

let operations: typeof import("./operations.js") | undefined;

/** Their code is loaded at the first request. */
export function restRoutes(gateway: Gateway): Route[] {
  const routes = endpoints.map((endpoint): Route => {
    const path = new RegExp(`^${endpoint.template.replace(/\{\w+\}/, "([^/]+)")}$`);
    return {
      path,
      methods: Object.keys(endpoint.methods),
      async handle(exchange) {
        operations ??= await import("./operations.js");
        return operations.serve(gateway, exchange, endpoint, path.exec(exchange.path)?.[1] ?? "");
      },
    };
  });
  return [
    ...routes,
    readOnly(/^\/v1\/openapi\.json$/, async () => jsonReply((await import("./openapi.js")).description)),
  ];
}
