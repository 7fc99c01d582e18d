// The first exclusive consumer gets all messages, and the next takes over when it goes.
import { connect } from "relais";
import { servers } from "../addresses.js";

const connection = await connect({ servers });
const active = await connection.consume("queue:postings", { exclusive: true });
const standby = await connection.consume("queue:postings", { exclusive: true });

for (const body of ["first", "second"]) await connection.send("queue:postings", body);
for (const message of [await active.receive(), await active.receive()]) {
  console.log("active got", message?.body);
  await message?.ack();
}

await active.close();
await connection.send("queue:postings", "third");
const message = await standby.receive();
console.log("standby got", message?.body);
await message?.ack();
await connection.close();
