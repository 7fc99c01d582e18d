// The directory gives destinations names, as JNDI does, so that an operator can change them.
import { connect } from "relais";
import { servers } from "../addresses.js";

const connection = await connect({ servers });
await connection.admin.apply({ directory: { "jms/returns": { destination: "queue:returns.eu" } } }, { merge: true });
console.log(await connection.lookup("jms/returns"));
await connection.close();
