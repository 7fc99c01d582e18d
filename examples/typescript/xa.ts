// A prepared XA branch outlives its connection, and any other can finish it.
import { connect } from "relais";
import { servers } from "../addresses.js";

const connection = await connect({ servers });
const xid = `transfer-${crypto.randomUUID()}`;
const session = await connection.session({ mode: "xa" });
session.start(xid);
await session.send("queue:ledger", { amount: 100 });
session.end();
await connection.xa.prepare(xid);
await connection.close();

const recovery = await connect({ servers });
console.log(
  "in doubt:",
  (await recovery.xa.recover()).some((branch) => branch.xid === xid),
);
console.log("ready before the commit:", (await recovery.show("queue:ledger")).ready);
await recovery.xa.commit(xid);

const message = await (await recovery.consume("queue:ledger")).receive();
console.log(message?.body);
await message?.ack();
await recovery.close();
