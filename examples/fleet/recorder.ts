// Appends every position to a file. Its durable subscription keeps those that arrive while it is down.
import { open } from "node:fs/promises";
import { connect } from "relais";
import { servers } from "../addresses.js";

const path = process.env.FLEET_RECORD ?? "positions.jsonl";
const file = await open(path, "a");
const connection = await connect({ servers });
const consumer = await connection.consume("topic:fleet.positions.*", { subscription: "recorder", durable: true });
console.log(`Recording to ${path}`);
// Tells main.ts that the trucks may start.
process.send?.("subscribed");

// A crash between the write and the ack repeats a line, and never loses one.
for await (const message of consumer) {
  await file.appendFile(`${JSON.stringify(message.body)}\n`);
  await file.datasync();
  await message.ack();
}
