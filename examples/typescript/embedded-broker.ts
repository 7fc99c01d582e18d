// A broker in the app's own process, as for tests, with free ports and a temporary directory.
import { connect } from "relais";
import { startBroker } from "relais/server";

const broker = await startBroker({ config: { queues: { greetings: { overrides: { priority: 9 } } } } });
const connection = await connect({ servers: broker.servers });

await connection.send("queue:greetings", "Hello");
const message = await (await connection.consume("queue:greetings")).receive();
console.log(message?.body, "with priority", message?.priority);

await connection.close();
await broker.close();
