import { Pool } from "undici";
import { namespace } from "../../services/connection-manager/soap/contract.js";
import type { Path, Reach } from "../contender.js";

type Post = (path: string, contentType: string, body: string | Buffer) => Promise<string>;

interface Calls {
  send(body: Buffer): Promise<unknown>;
  /** Gives each message's token and its body in Base64. */
  receive(): Promise<{ token: string; body: string }[]>;
  ack(tokens: string[]): Promise<unknown>;
}

/** One request for each send. Receives and acks take up to 100 messages. */
function httpPath(address: string, callsOf: (post: Post) => Calls): Path {
  const pool = new Pool(`http://${address}`);
  const { send, receive, ack } = callsOf(async (path, contentType, body) => {
    const answer = await pool.request({ method: "POST", path, headers: { "content-type": contentType }, body });
    const text = await answer.body.text();
    if (answer.statusCode >= 300) throw new Error(text);
    return text;
  });
  let isOpen = true;
  let receiving: Promise<void> | undefined;
  const keepReceiving = async (onBody: (body: Uint8Array) => void): Promise<void> => {
    while (isOpen) {
      const messages = await receive();
      for (const { body } of messages) onBody(Buffer.from(body, "base64"));
      if (messages.length > 0) void ack(messages.map(({ token }) => token));
    }
  };
  return {
    send,
    async consume(onBody) {
      receiving = keepReceiving(onBody);
    },
    async close() {
      isOpen = false;
      await receiving;
      await pool.close();
    },
  };
}

export async function restPath({ address, destination }: Reach): Promise<Path> {
  const [queue, json] = [`/v1/queues/${destination}`, "application/json"];
  return httpPath(address, (post) => ({
    send: (body) => post(`${queue}/messages`, "application/octet-stream", body),
    receive: async () => JSON.parse((await post(`${queue}/receive-batch?wait=500ms`, json, "")) || "{}").messages ?? [],
    ack: (tokens) => post("/v1/ack", json, JSON.stringify({ tokens })),
  }));
}

export async function soapPath({ address, destination }: Reach): Promise<Path> {
  const queue = `<address>${destination}</address>`;
  return httpPath(address, (post) => {
    const call = (operation: string, content: string): Promise<string> =>
      post(
        "/soap",
        "text/xml",
        `<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/"><s:Body><${operation} xmlns="${namespace}">${content}</${operation}></s:Body></s:Envelope>`,
      );
    const all = (xml: string, name: string): string[] =>
      Array.from(xml.matchAll(new RegExp(`<(?:\\w+:)?${name}>([^<]*)<`, "g")), ([, text = ""]) => text);
    return {
      send: (body) => call("Send", `${queue}<message><bytes>${body.toString("base64")}</bytes></message>`),
      async receive() {
        const xml = await call("Receive", `${queue}<maxMessages>100</maxMessages><waitMs>500</waitMs>`);
        const bodies = all(xml, "bytes");
        return all(xml, "token").map((token, index) => ({ token, body: bodies[index] as string }));
      },
      ack: (tokens) => call("Ack", tokens.map((token) => `<token>${token}</token>`).join("")),
    };
  });
}
