import type { Gateway } from "../gateway.js";
import type { Route } from "../http/route.js";

let service: typeof import("./soap-service.js") | undefined;

/** Its code and its libraries are loaded at the first request. */
export function soapRoute(gateway: Gateway): Route {
  return {
    path: /^\/soap$/,
    methods: ["GET", "HEAD", "POST"],
    async handle(exchange) {
      service ??= await import("./soap-service.js");
      return exchange.request.method === "POST" ? service.serveCall(gateway, exchange) : service.serveWsdl(exchange);
    },
  };
}
