// What a transacted session receives and sends takes effect together, or not at all.
import { connect } from "relais";
import { servers } from "../addresses.js";

const connection = await connect({ servers });
await connection.send("queue:orders", "teapot");

const session = await connection.session({ mode: "transacted" });
for await (const order of await session.consume("queue:orders")) {
  await session.send("queue:invoices", `${order.text}, from attempt ${order.deliveryCount}`);
  if (order.redelivered) {
    await session.commit();
    break;
  }
  await session.rollback();
}

for await (const { body } of connection.browse("queue:invoices")) console.log(body);
await connection.admin.purge("queue:invoices");
await connection.close();
