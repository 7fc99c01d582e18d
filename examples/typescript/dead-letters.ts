// A message whose handler keeps failing becomes a dead letter. A redrive gives it fresh attempts.
import { connect } from "relais";
import { servers } from "../addresses.js";

const connection = await connect({ servers });
await connection.admin.configure("queue:mails", { redelivery: { attempts: 3, delay: "10ms" } });
await connection.send("queue:mails", "Welcome!");

const broken = await connection.consume("queue:mails", {
  onMessage(message) {
    throw new Error(`attempt ${message.deliveryCount} failed`);
  },
  onError: (error) => console.log(String(error)),
});

const inspector = await connection.consume("queue:mails.dlq");
const deadLetter = (await inspector.receive())?.deadLetter;
console.log("dead after", deadLetter?.deliveryCount, "deliveries in", deadLetter?.origin);
// Closing without an ack leaves the dead letter where it is.
await inspector.close();
await broken.close();

console.log("redriven:", await connection.admin.redrive("queue:mails.dlq"));
const message = await (await connection.consume("queue:mails")).receive();
console.log(message?.body);
await message?.ack();
await connection.close();
