// A clustered queue or topic lives on several shards, and messages travel to where their consumers are.
import { connect } from "relais";
import { servers } from "../addresses.js";

const connection = await connect({ servers, zone: "zone-0" });
// A standalone broker has one shard, and so gives one member. `npm run cluster` has three, each in its own zone.
const faraway = await connect({ servers, zone: "zone-2" });

for (const address of ["queue:work", "topic:news"]) {
  await connection.admin.configure(address, { members: 3 });
  const consumer = await faraway.consume(address);
  await connection.send(address, "from zone-0");

  const message = await consumer.receive();
  console.log(address, "members:", (await connection.show(address)).members.length, message?.body);
  await message?.ack();
}
await faraway.close();
await connection.close();
