// Each subscriber of a topic gets its own copy. "*" matches one word, and ">" the rest.
import { connect } from "relais";
import { servers } from "../addresses.js";

const connection = await connect({ servers });
const gold = await connection.consume("topic:prices.*.gold");
const europe = await connection.consume("topic:prices.eu.>");

await connection.send("topic:prices.eu.gold", 61);
await connection.send("topic:prices.us.gold", 66);
await connection.send("topic:prices.eu.oil.brent", 80);

for (const [name, subscriber] of Object.entries({ gold, europe })) {
  for (const message of [await subscriber.receive(), await subscriber.receive()]) {
    console.log(name, "got", message?.address, message?.body);
    await message?.ack();
  }
}
await connection.close();
