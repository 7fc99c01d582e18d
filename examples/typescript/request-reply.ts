// A request's reply comes back through a temporary queue.
import { connect } from "relais";
import { servers } from "../addresses.js";

const connection = await connect({ servers });
await connection.consume("queue:quotes", {
  async onMessage(request) {
    await request.reply({ item: request.body, price: 25 });
  },
});

const reply = await connection.request("queue:quotes", "teapot", { timeoutMs: 30_000 });
console.log(reply.body);
await connection.close();
