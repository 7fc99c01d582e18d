// Browsing shows messages without taking them.
import { connect } from "relais";
import { servers } from "../addresses.js";

const connection = await connect({ servers });
await connection.send("queue:drafts", "today");
await connection.send("queue:drafts", "tomorrow", { delayMs: 24 * 60 * 60 * 1000 });

for await (const { body } of connection.browse("queue:drafts")) console.log("ready:", body);
for await (const { body } of connection.browse("queue:drafts", { all: true })) console.log("all:", body);
console.log("still there:", await connection.admin.purge("queue:drafts"));
await connection.close();
