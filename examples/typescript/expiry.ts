// A message that outlives its ttlMs is dropped, or goes to the expiry queue if there is one.
import { connect } from "relais";
import { servers } from "../addresses.js";

const connection = await connect({ servers });
await connection.admin.configure("queue:offers", { expiryQueue: "queue:lapsed" });
await connection.send("queue:offers", "half price", { ttlMs: 100 });

const message = await (await connection.consume("queue:lapsed")).receive();
console.log(message?.body, message?.deadLetter?.reason, "in", message?.deadLetter?.origin);
await message?.ack();
await connection.close();
