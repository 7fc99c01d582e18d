import type { Conversation } from "../../../client/conversation/conversation.js";
import { quote, RelaisError } from "../../../lib/errors/relais-error.js";

const form = /^\/(?:remote-temp-)?(queue|topic|subscription)\/(.*)$/s;
const temporaryForm = /^\/temp-(queue|topic)\/./;

/** Translates between STOMP's destinations and addresses. "/temp-queue/NAME" is one connection's own name for a temporary queue. */
export class Destinations {
  private readonly addresses = new Map<string, string>();
  private readonly ownNames = new Map<string, string>();

  constructor(private readonly conversation: Conversation) {}

  /** Whether it names a temporary destination that has yet to be created. */
  isNew(destination: string | undefined): destination is string {
    return destination !== undefined && temporaryForm.test(destination) && !this.addresses.has(destination);
  }

  async create(destination: string): Promise<void> {
    const address = await this.conversation.createTemporary(destination.startsWith("/temp-topic/"));
    this.addresses.set(destination, address);
    this.ownNames.set(address, destination);
  }

  toAddress(destination: string): string {
    if (!destination.startsWith("/")) return destination;
    const [, kind, name] = form.exec(destination) ?? [];
    const address = kind === undefined ? this.addresses.get(destination) : `${kind}:${name}`;
    if (address !== undefined) return address;
    throw new RelaisError(
      "INVALID_ADDRESS",
      `${quote(destination)} must start with /queue/, /topic/, /subscription/, /temp-queue/ or /temp-topic/.`,
    );
  }

  fromAddress(address: string): string {
    return this.ownNames.get(address) ?? `/${address.includes(":") ? address.replace(":", "/") : `queue/${address}`}`;
  }
}
