// An app can pause a queue, and move or purge what waits in it.
import { connect } from "relais";
import { servers } from "../addresses.js";

const connection = await connect({ servers });
const { admin } = connection;
await admin.configure("queue:imports");
await admin.pause("queue:imports", { delivery: true });
for (const version of [1, 2, 2]) await connection.send("queue:imports", "a file", { properties: { version } });

console.log("moved:", await admin.move("queue:imports", "queue:old-imports", { selector: "version = 1" }));
console.log("purged:", await admin.purge("queue:imports"));
await admin.resume("queue:imports");
await admin.delete("queue:old-imports");
await connection.close();
