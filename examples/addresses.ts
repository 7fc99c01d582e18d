/** Where the broker is. The defaults are those of `npm start` and `npm run cluster`. */
export const servers = (process.env.RELAIS_SERVERS ?? "127.0.0.1:7600").split(",");
export const http = process.env.RELAIS_HTTP ?? "127.0.0.1:7680";
