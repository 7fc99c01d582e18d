import type { Feed } from "../../client/conversation/feed.js";
import type { ReceivedMessage } from "../../client/message.js";
import type { Message } from "../../gen/relais/v1/message.js";
import type { RelaisError } from "../../lib/errors/relais-error.js";
import { asRelaisError } from "../../lib/errors/relais-error.js";
import { sleep } from "../../lib/host/clock.js";
import { isTemporary } from "../../lib/message/address.js";
import type { MessageBatch } from "../../lib/message/opaque.js";
import { promised } from "../../lib/wire/request-table.js";
import { notesAsProperties } from "./failures.js";
import type { Job } from "./job.js";

const retryMs = 500;

/** Acknowledges a message together with the send of what follows from it. Each gives false if the message is no longer held. */
export class Handover {
  constructor(
    private readonly job: Job,
    private readonly feed: Feed,
  ) {}

  /** It waits for room, since giving the message back would repeat its call. */
  async replace(held: ReceivedMessage, address: string, message: Message | MessageBatch): Promise<boolean> {
    for (const { job } = this; ; await sleep(job.clock, retryMs)) {
      const outcome = await this.tryOnce(held, address, message);
      if (typeof outcome === "boolean") return outcome;
      if (job.aborted.aborted) throw outcome;
      job.hindrance = outcome.message;
    }
  }

  /** The requester may be gone. Any other reply that cannot be stored is kept in the fault queue, so that it holds nothing up. */
  async reply(held: ReceivedMessage, address: string, reply: Message): Promise<boolean> {
    const outcome = await this.tryOnce(held, address, reply);
    if (typeof outcome === "boolean") return outcome;
    if (outcome.code === "NOT_FOUND" && isTemporary(address)) return this.feed.settle(held, "ack").then(() => true);
    const { name, queues } = this.job.definition;
    const properties = notesAsProperties(
      name,
      "fault",
      `This is a reply that ${address} did not take. ${outcome.message}`,
    );
    return this.replace(held, queues.fault, {
      identity: reply.identity,
      correlation: reply.correlation,
      body: reply.body,
      properties,
    });
  }

  private async tryOnce(
    held: ReceivedMessage,
    address: string,
    message: Message | MessageBatch,
  ): Promise<boolean | RelaisError> {
    const { conversation } = this.job;
    const transaction = conversation.begin();
    const refusal = await promised<void>((done) => conversation.send(address, message, transaction, done)).catch(
      asRelaisError,
    );
    if (refusal) return transaction.rollback(false).then(() => refusal);
    this.job.hindrance = "";
    transaction.settle(held, "ack");
    return transaction.commit().then(
      () => true,
      (error: RelaisError) => (error.code === "TRANSACTION_ROLLED_BACK" ? false : Promise.reject(error)),
    );
  }
}
