// A session in client mode acknowledges all that it has received at once, or has it delivered again.
import { connect } from "relais";
import { servers } from "../addresses.js";

const connection = await connect({ servers });
for (const body of ["row 1", "row 2"]) await connection.send("queue:rows", body);

const session = await connection.session({ mode: "client" });
const consumer = await session.consume("queue:rows");
async function readBatch(): Promise<void> {
  for (const message of [await consumer.receive(), await consumer.receive()])
    console.log(message?.body, "redelivered:", message?.redelivered);
}

await readBatch();
await session.recover();
await readBatch();
await session.acknowledge();
await connection.close();
