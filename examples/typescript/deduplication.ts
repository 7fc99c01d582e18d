// A second message with the same dedupId is confirmed but not stored, so an app can safely send again.
import { connect } from "relais";
import { servers } from "../addresses.js";

const connection = await connect({ servers });
const dedupId = crypto.randomUUID();
await connection.send("queue:payments", "first try", { dedupId });
await connection.send("queue:payments", "second try", { dedupId });

for await (const { body } of connection.browse("queue:payments")) console.log(body);
await connection.admin.purge("queue:payments");
await connection.close();
