// A last-value queue keeps only the newest message for each value of a property.
import { connect } from "relais";
import { servers } from "../addresses.js";

const connection = await connect({ servers });
await connection.admin.configure("queue:rates", { lastValueKey: "currency" });
await connection.send("queue:rates", 1.07, { properties: { currency: "USD" } });
await connection.send("queue:rates", 0.85, { properties: { currency: "GBP" } });
await connection.send("queue:rates", 1.09, { properties: { currency: "USD" } });

for await (const { properties, body } of connection.browse("queue:rates")) console.log(properties.currency, body);
await connection.close();
