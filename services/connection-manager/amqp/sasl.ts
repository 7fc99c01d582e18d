import { quote, RelaisError } from "../../../lib/errors/relais-error.js";
import type { Line } from "../conversation/line.js";

export const saslCode = { ok: 0, refused: 1, unavailable: 4 } as const;

/** Clients choose EXTERNAL whenever it is offered, even if they have a password and no certificate. */
export function mechanismsFor(line: Line): string[] {
  return [...(line.hasCertificate ? ["EXTERNAL"] : []), "PLAIN", "ANONYMOUS", "XOAUTH2"];
}

export function needsResponse(mechanism: string): boolean {
  return mechanism === "PLAIN" || mechanism === "XOAUTH2";
}

export async function logInBy(line: Line, mechanism: string, response: Uint8Array = new Uint8Array(0)): Promise<void> {
  const refusal = (cause: string): RelaisError => new RelaisError("UNAUTHENTICATED", cause);
  if (!mechanismsFor(line).includes(mechanism)) throw refusal(`The mechanism ${quote(mechanism)} was not offered.`);
  if (!needsResponse(mechanism)) return line.logIn();
  const text = Buffer.from(response).toString();
  if (mechanism === "XOAUTH2") {
    const bearer = text.split("\x01").find((part) => part.startsWith("auth=Bearer "));
    if (bearer === undefined) throw refusal("The response has no bearer token.");
    return line.logIn("", bearer.slice("auth=Bearer ".length));
  }
  const [actingAs, user, secret, excess] = text.split("\0");
  if (secret === undefined || excess !== undefined) throw refusal("The response is not that of PLAIN.");
  if (actingAs !== "" && actingAs !== user) throw refusal("A user cannot act as another.");
  return line.logIn(user, secret);
}
