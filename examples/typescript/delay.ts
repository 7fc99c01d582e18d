// A delayed message is stored at once, and delivered when it is due.
import { connect } from "relais";
import { servers } from "../addresses.js";

const connection = await connect({ servers });
const consumer = await connection.consume("queue:reminders");
await Promise.all([
  connection.send("queue:reminders", "sent first, with a delay", { delayMs: 500 }),
  connection.send("queue:reminders", "sent second"),
]);

for (const message of [await consumer.receive(), await consumer.receive()]) {
  console.log(message?.body);
  await message?.ack();
}
await connection.close();
