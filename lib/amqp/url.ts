import { quote, RelaisError } from "../errors/relais-error.js";

export function checkAmqpUrl(text: string): string {
  if (/^amqps?:\/\/([\w.-]+|\[[\da-fA-F:.]+\]):\d+$/.test(text) && URL.canParse(text)) return text;
  throw new RelaisError("INVALID_ARGUMENT", `${quote(text)} must be like amqp://HOST:PORT or amqps://HOST:PORT.`);
}
