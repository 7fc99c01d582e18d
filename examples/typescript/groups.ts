// A group's messages come in order, each after the last one's ack. Other groups do not wait.
import { connect } from "relais";
import { servers } from "../addresses.js";

const connection = await connect({ servers });
await connection.send("queue:accounts", "open A", { group: "A" });
await connection.send("queue:accounts", "close A", { group: "A" });
await connection.send("queue:accounts", "open B", { group: "B" });

const consumer = await connection.consume("queue:accounts");
const together = [await consumer.receive(), await consumer.receive()];
console.log(
  "together:",
  together.map((message) => message?.body),
);
for (const message of together) await message?.ack();

const last = await consumer.receive();
console.log("after the ack:", last?.body);
await last?.ack();
await connection.close();
