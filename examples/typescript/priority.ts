// Of the messages that wait, those with a higher priority go first.
import { connect } from "relais";
import { servers } from "../addresses.js";

const connection = await connect({ servers });
await connection.send("queue:tickets", "typo", { priority: 1 });
await connection.send("queue:tickets", "question"); // 4 by default
await connection.send("queue:tickets", "outage", { priority: 9 });

for await (const message of await connection.consume("queue:tickets")) {
  console.log(message.priority, message.body);
  await message.ack();
  if (message.body === "typo") break;
}
await connection.close();
