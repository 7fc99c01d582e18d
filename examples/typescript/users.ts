// On a broker with users, what is not granted is denied. This starts its own, so as not to lock you out of yours.
import { connect, type RelaisError } from "relais";
import { startBroker } from "relais/server";

const password = crypto.randomUUID();
const broker = await startBroker({
  config: { queues: { orders: {} }, users: { shop: { password, rights: { send: ["queue:orders"] } } } },
  logLevel: "error",
});
const connection = await connect({ servers: broker.servers, user: "shop", password });

await connection.send("queue:orders", "teapot");
console.log("send: allowed");
await connection.consume("queue:orders").catch((error: RelaisError) => console.log("consume:", error.code));

await connection.close();
await broker.close();
