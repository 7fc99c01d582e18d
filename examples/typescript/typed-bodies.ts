// Each of JMS's body types arrives as it was sent, and so do the types of properties.
import { connect, jms, StreamBody } from "relais";
import { servers } from "../addresses.js";

const connection = await connect({ servers });
const consumer = await connection.consume("queue:samples");

for (const body of ["text", Uint8Array.of(1, 2), new Map([["id", 7n]]), new StreamBody([true, 1.5]), { id: 7 }]) {
  await connection.send("queue:samples", body);
  const message = await consumer.receive();
  console.log(message?.bodyKind, message?.body);
  await message?.ack();
}

await connection.send("queue:samples", undefined, { properties: { floor: jms.short(3) } });
const message = await consumer.receive();
console.log(message?.bodyKind, message?.typedProperties.floor);
await message?.ack();
await connection.close();
