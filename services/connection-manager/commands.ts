import type { TransactionId } from "../../gen/relais/internal/v1/journal.js";
import { Parting } from "../../gen/relais/internal/v1/requests.js";
import type {
  Command,
  Consume,
  Credit,
  Placement,
  Reply,
  Send,
  Sent,
  TransactionRef,
} from "../../gen/relais/v1/broker.js";
import { asRelaisError, quote, RelaisError } from "../../lib/errors/relais-error.js";
import { aKey, checkValue } from "../../lib/errors/settings.js";
import { type Address, parseSendAddress, rootOf, subscriptionAddress } from "../../lib/message/address.js";
import { joined } from "../../lib/message/opaque.js";
import type { Done } from "../../lib/wire/request-table.js";
import { callAdmin, isAdminCall } from "./admin/calls.js";
import type { Route } from "./catalog.js";
import { checkRuns, type Gateway } from "./gateway.js";
import type { Holdings } from "./leg.js";
import type { Outlet } from "./outlet.js";
import { place } from "./placements.js";
import { SessionConsumer } from "./session-consumer.js";
import { TransactionSends } from "./transaction-sends.js";
import { commit, rollback } from "./two-phase-commit.js";
import type { Visitor } from "./visitor.js";

const consumersMax = 4096;

export type Answer = Done<Reply["result"]>;

/** Carries out one session's commands. */
export class Commands {
  sentCount = 0;
  readonly consumers = new Map<number, SessionConsumer>();
  /** By lane or destination: sends that wait for a route, and so hold up those behind them. */
  private readonly chains = new Map<string, Promise<void>>();
  private readonly transactionSends = new TransactionSends();
  private closed = false;

  constructor(
    private readonly gateway: Gateway,
    private readonly outlet: Outlet,
    readonly visitor: Visitor,
  ) {}

  /** It may throw instead of answering. */
  execute(kind: Command["kind"], answer: Answer): void {
    const { gateway, visitor } = this;
    const { timeoutMs, pass } = visitor;
    if (kind?.$case !== "goodbye" && kind?.$case !== "renew" && !isAdminCall(kind?.$case ?? "")) pass.requireAnyRight();
    const plainly: Done<unknown> = (error) => answer(error);
    switch (kind?.$case) {
      case "send":
        this.send(kind.value, answer);
        break;
      case "ack":
      case "nack":
      case "begin":
        // The client drops a copy of what it has acknowledged only if the copy comes before this answer.
        gateway.settle(kind.$case, kind.value, visitor, (error) => this.outlet.afterWithheld(() => plainly(error)));
        break;
      case "consume":
        this.consume(kind.value, answer);
        break;
      case "closeConsumer":
        this.release(kind.value.consumerId, Parting.CLOSE, kind.value, plainly);
        break;
      case "restartConsumer":
        this.release(
          kind.value.consumerId,
          kind.value.retire ? Parting.RETIRE : kind.value.suspend ? Parting.SUSPEND : Parting.RESTART,
          kind.value,
          plainly,
        );
        break;
      case "flushConsumer": {
        const consumer = this.consumers.get(kind.value.consumerId);
        if (consumer === undefined) answer(undefined);
        else consumer.flush(() => answer(undefined));
        break;
      }
      case "openLane": {
        const { shard } = kind.value;
        gateway.openLane(shard, visitor, (error, id = 0) => answer(error, { $case: "lane", value: { shard, id } }));
        break;
      }
      case "closeLane":
        gateway
          .knownLink(kind.value.shard)
          .request({ $case: "closeLane", value: kind.value.id, guard: pass.guard }, timeoutMs, plainly);
        break;
      default:
        this.executeSlowly(kind).then(
          (result) => answer(undefined, result),
          (error) => answer(asRelaisError(error)),
        );
    }
  }

  payBack(credit: Credit): void {
    this.consumers.get(credit.consumerId)?.payBack(credit);
  }

  closeConsumers(parting: Parting): void {
    for (const consumer of this.consumers.values()) consumer.release(parting, {}, Infinity, () => {});
    this.consumers.clear();
  }

  close(parting: Parting): void {
    this.closed = true;
    this.closeConsumers(parting);
    void this.visitor.leave(this.visitor.canResume ? parting : Parting.CLOSE);
  }

  /** The commands that take several steps. */
  private async executeSlowly(kind: Command["kind"]): Promise<Reply["result"]> {
    const { gateway, visitor } = this;
    const { timeoutMs } = visitor;
    switch (kind?.$case) {
      case "renew":
        await gateway.gatekeeper.renew(visitor.pass, kind.value.token);
        return undefined;
      case "route":
        visitor.pass.requireTouch(parseSendAddress(kind.value.address), "send");
        return {
          $case: "placement",
          value: await place(gateway, parseSendAddress(kind.value.address), kind.value.previous, visitor),
        };
      case "createTemporary":
        return { $case: "address", value: await visitor.createTemporary(kind.value) };
      case "commit": {
        const { transaction, parts } = kind.value;
        const id = this.idOf(transaction);
        if (this.chains.size > 0) await Promise.all(this.chains.values());
        await this.transactionSends.commit(id, parts.length === 1, (early) =>
          commit(gateway, id, kind.value, early, visitor),
        );
        return undefined;
      }
      case "rollback":
        this.transactionSends.forget(this.idOf(kind.value.transaction));
        await rollback(gateway, this.idOf(kind.value.transaction), kind.value.shards, timeoutMs);
        return undefined;
      case "unsubscribe": {
        checkValue("A subscription's name", kind.value.name, aKey);
        await visitor.claimed;
        const address = subscriptionAddress(kind.value.global ? "" : visitor.clientId, kind.value.name);
        if (await gateway.unsubscribe({ address }, visitor)) return undefined;
        throw new RelaisError(
          "NOT_FOUND",
          `There is no durable subscription ${quote(kind.value.name)} with this connection's client id.`,
        );
      }
      case "goodbye":
        await visitor.leave(Parting.CLOSE);
        return undefined;
    }
    if (kind !== undefined && isAdminCall(kind.$case)) {
      return {
        $case: kind.$case,
        value: await callAdmin(kind.$case, gateway, kind.value, visitor),
      } as Reply["result"];
    }
    throw new RelaisError("UNSUPPORTED", "The command is empty, or of a kind that this broker does not know.");
  }

  private idOf(ref: TransactionRef | undefined): TransactionId {
    if (ref === undefined || ref.number === 0)
      throw new RelaisError("INVALID_ARGUMENT", "A transaction needs a number from 1.");
    return { owner: this.visitor.connectionId, slot: ref.slot, number: ref.number };
  }

  private send({ address, batch = [], ticket, transaction, placement }: Send, answer: Answer): void {
    const { gateway, visitor } = this;
    if (placement !== undefined) gateway.knownLink(placement.shard);
    else if (ticket !== undefined || transaction !== undefined)
      throw new RelaisError(
        "INVALID_ARGUMENT",
        "A send with a ticket or a transaction needs the placement that `route` gives.",
      );
    const parsed = parseSendAddress(address);
    visitor.pass.require("send", parsed);
    const outgoing = {
      batch: gateway.check(joined(batch), visitor.pass),
      sender: visitor,
      transaction: transaction && this.idOf(transaction),
    };
    this.sentCount += outgoing.batch.sizes.length;
    const chain = (): string => (ticket === undefined ? rootOf(parsed) : `${placement?.shard} ${ticket.lane}`);
    this.withRoute(parsed, placement?.version ?? 0, chain, answer, (route) => {
      let done: Done<Sent> = (error, sent) => answer(error, sent && { $case: "sent", value: sent });
      if (transaction !== undefined && placement !== undefined) {
        if (!this.closed) visitor.appearOn(gateway.linkTo(placement.shard));
        done = this.transactionSends.track(transaction, done);
      }
      if (ticket === undefined) gateway.send(route, outgoing, placement, visitor.timeoutMs, done);
      else
        gateway.store(
          route,
          outgoing,
          placement as Placement,
          ticket,
          { timeoutMs: visitor.timeoutMs, user: visitor.pass.user },
          done,
        );
    });
  }

  private consume(consume: Consume, answer: Answer): void {
    const { consumerId } = consume;
    if (this.consumers.has(consumerId))
      throw new RelaisError("INVALID_ARGUMENT", `Consumer ${consumerId} is already open.`);
    if (this.consumers.size >= consumersMax) {
      throw new RelaisError("LIMIT_REACHED", `A connection may have at most ${consumersMax} consumers.`);
    }
    const onGone = (): boolean => this.consumers.get(consumerId) === consumer && this.consumers.delete(consumerId);
    const consumer: SessionConsumer = new SessionConsumer(this.gateway, this.outlet, this.visitor, consume, onGone);
    this.consumers.set(consumerId, consumer);
    void consumer.start((error, queue) =>
      answer(error && asRelaisError(error), queue && { $case: "queue", value: queue }),
    );
  }

  private release(consumerId: number, parting: Parting, holdings: Holdings, done: Done<void>): void {
    for (const named of [holdings.seen, holdings.kept]) checkRuns(named?.messages.flatMap(({ runs }) => runs) ?? []);
    const consumer = this.consumers.get(consumerId);
    if (parting === Parting.CLOSE) this.consumers.delete(consumerId);
    if (consumer === undefined) done(undefined);
    else consumer.release(parting, holdings, this.visitor.timeoutMs, done);
  }

  private withRoute(
    address: Address,
    version: number,
    chainOf: () => string,
    fail: Done<never>,
    use: (route: Route) => void,
  ): void {
    const { catalog } = this.gateway;
    const known = catalog.known(address);
    const before = this.chains.size === 0 ? undefined : this.chains.get(chainOf());
    if (known !== undefined && known.target.version >= version && before === undefined) {
      use(known);
      return;
    }
    const chain = chainOf();
    const tail = Promise.allSettled([catalog.findSince(address, version, this.visitor), before]).then(([route]) => {
      if (this.chains.get(chain) === tail) this.chains.delete(chain);
      if (route.status === "fulfilled") use(route.value);
      else fail(asRelaisError(route.reason));
    });
    this.chains.set(chain, tail);
  }
}
