// A full queue refuses a send, with a code that an app can act on.
import { connect, RelaisError } from "relais";
import { servers } from "../addresses.js";

const connection = await connect({ servers });
await connection.admin.configure("queue:inbox", { limits: { messages: 1, whenFull: "refuse" } });
await connection.send("queue:inbox", "fits");
try {
  await connection.send("queue:inbox", "one too many");
} catch (error) {
  if (!(error instanceof RelaisError)) throw error;
  console.log(error.code, error.outcome);
}
await connection.admin.purge("queue:inbox");
await connection.close();
