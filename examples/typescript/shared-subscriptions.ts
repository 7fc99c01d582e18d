// The consumers of a shared subscription split one copy of a topic between them.
import { connect } from "relais";
import { servers } from "../addresses.js";

const connection = await connect({ servers });
const thumbnailers = { subscription: "thumbnailers", shared: true, prefetch: 1 };
const first = await connection.consume("topic:uploads", thumbnailers);
const second = await connection.consume("topic:uploads", thumbnailers);

await connection.send("topic:uploads", "cat.png");
await connection.send("topic:uploads", "dog.png");

const messages = await Promise.all([first.receive(), second.receive()]);
console.log("one each:", messages.map((message) => message?.body).sort());
for (const message of messages) await message?.ack();
await connection.close();
