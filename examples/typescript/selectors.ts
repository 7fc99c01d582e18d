// A selector picks messages by their properties, and leaves the others in the queue.
import { connect } from "relais";
import { servers } from "../addresses.js";

const connection = await connect({ servers });
await connection.send("queue:sales", "small", { properties: { region: "eu", total: 20 } });
await connection.send("queue:sales", "far", { properties: { region: "us", total: 5000 } });
await connection.send("queue:sales", "large and near", { properties: { region: "eu", total: 5000 } });

const consumer = await connection.consume("queue:sales", { selector: "region = 'eu' AND total > 1000" });
const message = await consumer.receive();
console.log(message?.body);
await message?.ack();

console.log("left over:", await connection.admin.purge("queue:sales"));
await connection.close();
