import { hasTopicCapability, toAddress } from "../../../lib/amqp/addresses.js";
import { decodeMessage } from "../../../lib/amqp/decode-message.js";
import { type Attach, accepted, type Target } from "../../../lib/amqp/performatives.js";
import { InboundLink, type Incoming, messageBytesMax } from "./inbound-link.js";

export class ProducerLink extends InboundLink {
  /** Without one, each message names its own. */
  private address: string | undefined;

  protected async open(attach: Attach): Promise<Partial<Attach>> {
    const target: Target = attach.target?.type === "target" ? attach.target : { type: "target" };
    let name = target.address;
    if (target.dynamic) [this.address, name] = await this.createTemporary(target.capabilities);
    else if (name) {
      this.address = toAddress(name, hasTopicCapability(target.capabilities));
      await this.connection.conversation.prepareToSend(this.address);
    }
    return { target: { ...target, address: name }, maxMessageSize: BigInt(messageBytesMax) };
  }

  protected onMessage(incoming: Incoming, payload: Buffer): void {
    const { conversation, isJms, nowMs } = this.connection;
    const { transaction } = incoming;
    const dedupsById = isJms && transaction === undefined;
    const { address, message } = decodeMessage(payload, { address: this.address, nowMs, dedupsById });
    conversation.send(address, message, transaction?.open, (error) => {
      // Once a transaction has ended, its discharge tells all that there is to know.
      if (error === undefined || transaction?.isOpen === false)
        this.answer(incoming, transaction?.accepted ?? accepted);
      else this.refuse(incoming, error);
    });
  }
}
