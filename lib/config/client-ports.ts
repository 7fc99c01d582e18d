/** Where clients connect, with each port's default. */
export const defaultPorts = { grpc: 7600, http: 7680, stomp: 61613, amqp: 5672 };

export type PortName = keyof typeof defaultPorts;
export const portNames = Object.keys(defaultPorts) as PortName[];

/** In place of an address, for STOMP and AMQP. */
export const portOff = "off";

/** Each is "host:port". */
export type ClientAddresses = Record<PortName, string>;

export async function eachPort(choose: (name: PortName) => string | Promise<string>): Promise<ClientAddresses> {
  const addresses: Partial<ClientAddresses> = {};
  for (const name of portNames) addresses[name] = await choose(name);
  return addresses as ClientAddresses;
}
