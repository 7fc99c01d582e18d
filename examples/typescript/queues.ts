// A queue keeps a message until it is acknowledged. A nack brings it again.
import { connect } from "relais";
import { servers } from "../addresses.js";

const connection = await connect({ servers });
await connection.send("queue:parcels", { id: 1 });

for await (const message of await connection.consume("queue:parcels")) {
  console.log(message.body, "delivery", message.deliveryCount);
  if (message.redelivered) {
    await message.ack();
    break;
  }
  await message.nack();
}
await connection.close();
