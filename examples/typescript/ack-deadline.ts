// A message that is held past its ack deadline is taken back and delivered again.
import { connect } from "relais";
import { servers } from "../addresses.js";

const connection = await connect({ servers });
await connection.send("queue:renders", "scene 1");

const stuck = await connection.consume("queue:renders", { ackDeadlineMs: 500 });
console.log("stuck on", (await stuck.receive())?.body);

const message = await (await connection.consume("queue:renders")).receive();
console.log("taken over:", message?.body, "redelivered:", message?.redelivered);
await message?.ack();
await connection.close();
