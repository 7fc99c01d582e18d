import type { QueuedMessage } from "../../../client/message.js";
import { type Attach, type Source, settleMode } from "../../../lib/amqp/performatives.js";
import { asRelaisError } from "../../../lib/errors/relais-error.js";
import { OutboundLink } from "./outbound-link.js";
import { addressOf, filtersOf } from "./sources.js";

/** Shows a queue's messages once, and removes none. */
export class BrowserLink extends OutboundLink {
  private messages: AsyncGenerator<QueuedMessage> | undefined;
  /** It reads one ahead, so a drain is answered only when the end is certain. */
  private next: QueuedMessage | undefined;
  private isRunning = false;
  private isDrainDue = false;

  protected async open(attach: Attach): Promise<Partial<Attach>> {
    const source = attach.source as Source;
    const address = addressOf(source);
    const { selector, filter } = filtersOf(source, address);
    this.messages = this.connection.conversation.browse(address, selector);
    await this.readAhead().catch((error) => {
      // An app may look at a queue before its first message has made it.
      if (asRelaisError(error).code !== "NOT_FOUND" || !this.connection.conversation.isMadeOnUse(address)) throw error;
    });
    return { source: { ...source, filter }, sndSettleMode: settleMode.settled };
  }

  pump(): void {
    if (!this.isRunning && this.isLive) this.run().catch((error) => this.fail(asRelaisError(error)));
  }

  protected onCredit(): void {
    this.isDrainDue = this.isDraining;
    this.pump();
  }

  protected async close(): Promise<void> {
    const { messages } = this;
    this.messages = this.next = undefined;
    await messages?.return(undefined);
  }

  private async run(): Promise<void> {
    const { line } = this.connection;
    this.isRunning = true;
    while (this.next !== undefined && this.credit > 0 && this.hasRoom) {
      if (line.isWritable) {
        this.transmit(this.next, true);
        await this.readAhead();
      } else if (!(await line.whenWritable())) return;
    }
    this.isRunning = false;
    if (!this.isDrainDue || (this.next !== undefined && this.credit > 0)) return;
    this.isDrainDue = false;
    this.onDrained();
  }

  private async readAhead(): Promise<void> {
    this.next = (await this.messages?.next())?.value;
  }
}
