import { once } from "node:events";
import rhea, { type Connection, type Delivery, type EventContext } from "rhea";
import { parseEndpoint } from "../../lib/config/endpoint.js";
import type { Path, Reach } from "../contender.js";

const creditWindow = 2000;

/** AMQP 1.0 through rhea. Each send is unsettled and durable, and each delivery is accepted. */
export async function rheaPath({ address, destination, login }: Reach): Promise<Path> {
  const connections: Connection[] = [];
  const open = (): Connection => {
    const settings = {
      ...parseEndpoint(address),
      ...login,
      reconnect: false,
      tcp_no_delay: true,
      session_buffer_size: 16_384,
    };
    const connection = rhea.create_container().connect(settings);
    connections.push(connection.on("disconnected", () => {}));
    return connection;
  };
  const sender = open().open_sender(destination);
  await once(sender, "sendable");
  const confirms = new Map<Delivery | undefined, () => void>();
  sender.on("accepted", ({ delivery }: EventContext) => {
    confirms.get(delivery)?.();
    confirms.delete(delivery);
  });
  return {
    send: (body) =>
      new Promise<void>((resolve) =>
        confirms.set(sender.send({ durable: true, body: rhea.message.data_section(body) }), resolve),
      ),
    consume(onBody) {
      const receiver = open().open_receiver({ source: destination, credit_window: creditWindow });
      return once(
        receiver.on("message", ({ message }: EventContext) => onBody(message?.body.content)),
        "receiver_open",
      );
    },
    close: () =>
      Promise.all(
        connections.map((connection) => {
          connection.close();
          return once(connection, "connection_close");
        }),
      ),
  };
}
