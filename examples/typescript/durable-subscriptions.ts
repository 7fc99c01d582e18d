// A durable subscription collects messages while its consumer is away.
import { connect } from "relais";
import { servers } from "../addresses.js";

const connection = await connect({ servers });
const audit = { subscription: "audit", durable: true };
await (await connection.consume("topic:logins", audit)).close();

await connection.send("topic:logins", "a login at night");
console.log("waiting:", (await connection.show("subscription:audit")).ready);

const consumer = await connection.consume("topic:logins", audit);
const message = await consumer.receive();
console.log(message?.body);
await message?.ack();

await consumer.close();
await connection.unsubscribe("audit");
await connection.close();
